import gzip
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyreadstat
import pytest

from dataset.tables import read, write
from plb_engine.dataset.formats import statistical
from plb_engine.documents import parse_document
from plb_engine.guidance.drafting import draft_dataset

ROWS = pd.DataFrame(
    {
        "id": [1, 2, 3, 4, 5],
        "smokes": [None, None, 1, 2, 9],
        "age": [30.5, 99, None, 40, 50],
        "day": [None, None, date(2026, 1, 5), None, None],
    }
)
LABELS = {"smokes": {1: "Yes", 2: "No", 9: "Qzx"}, "age": {99: "Refused"}, "id": {1: "Ann", 2: "Ann"}}


@pytest.fixture(params=["t.dta", "t.sav"])
def labelled(request, tmp_path, monkeypatch):
    monkeypatch.setattr(statistical, "_CHUNK_CELLS", 4)
    save = pyreadstat.write_dta if request.param == "t.dta" else pyreadstat.write_sav
    save(ROWS, tmp_path / request.param, variable_value_labels=LABELS)
    return tmp_path / request.param


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ({"type": "text"}, ["Yes", "No", "Qzx"]),
        ({"type": "text", "missing": [9]}, ["Yes", "No", None]),
        ({"values": ["yes", "no"], "missing": ["qzx"]}, ["yes", "no", None]),
        ({"values": [1, 2]}, ["1", "2", "<OOD>"]),
        ({"values": ["yes", 2]}, ["yes", "2", "<OOD>"]),
        ({"type": "int", "missing": ["Qzx"]}, [1, 2, None]),
        ({"type": "bool"}, [True, False, None]),
    ],
)
def test_the_declaration_chooses_between_codes_and_labels(labelled, declared, expected):
    rows = read(labelled, {"smokes": declared}, unit="id")
    assert rows["smokes"].to_list() == [None, None, *expected]
    assert rows.to_series(1).n_unique() == 5


def test_dates_and_sas_transport_files(labelled):
    pyreadstat.write_xport(ROWS, sas := labelled.with_suffix(".xpt"))
    for path in (labelled, sas):
        rows = read(path, {"age": {"type": "float", "missing": [99]}, "day": {"type": "date"}}).rows()
        assert rows == [(30.5, None), (None, None), (None, date(2026, 1, 5)), (40, None), (50, None)]


def test_a_sas_table_takes_labels_from_its_catalog(tmp_path, monkeypatch):
    """ReadStat's command wrote the table. Only SAS writes catalogs, so what is read from one is made up."""
    path = write(tmp_path, gzip.decompress(Path(__file__).with_name("smokers.sas7bdat.gz").read_bytes()), "t.sas7bdat")
    columns = {"smokes": {"type": "text"}, "site": {"type": "text"}}
    assert read(path, columns).rows() == [("1", "é"), ("2", "b"), (None, None)]
    write(tmp_path, "", "formats.sas7bcat")
    catalog = SimpleNamespace(value_labels={"labels": {1.0: "Yes"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *path, **options: (None, catalog))
    assert read(path, columns)["smokes"].to_list() == ["Yes", "2", None]


def test_a_file_s_own_missing_codes_are_null(tmp_path):
    pyreadstat.write_sav(ROWS, tmp_path / "t.sav", missing_ranges={"age": [{"lo": 90, "hi": 99}]})
    coded = ROWS[["age"]].astype(object).replace(99, "a")
    pyreadstat.write_dta(coded, tmp_path / "t.dta", missing_user_values={"age": ["a"]})
    for name in ("t.sav", "t.dta"):
        assert read(tmp_path / name, {"age": {"type": "float"}})["age"].to_list() == [30.5, None, None, 40, 50]


def test_a_draft_copies_labels_only_on_request(labelled):
    assert not [label for label in ("Qzx", "Refused", "Ann") if label in draft_dataset(labelled, "id")]
    text = draft_dataset(labelled, "id", labels=True)
    assert all("possibly private" in line for line in text.splitlines() if "Qzx" in line or "Refused" in line)
    columns = parse_document(text, "").plain()["columns"]
    assert (columns["smokes"], columns["age"]) == ({"values": ["Yes", "No", "Qzx"]}, {"type": "float"})
