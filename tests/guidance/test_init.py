import json
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from plb_engine.api import Dataset
from plb_engine.dataset.loading import load_dataset
from plb_engine.documents import as_yaml, parse_document
from plb_engine.errors import InputError
from plb_engine.guidance.checking import check
from plb_engine.guidance.drafting import draft_dataset

ROWS = pl.DataFrame(
    {
        "Patient ID": [70001 + i // 2 for i in range(40)],
        "ward": ["oncology", "geriatrics"] * 20,
        "age": [731 + i for i in range(40)],
        "cost": [4321.25 + i for i in range(40)],
        "day": [date(2019, 3, 1 + i % 28) for i in range(40)],
        "urgent": [True, False] * 20,
        "zip": ["02139", "10027"] * 20,
    }
)
KINDS = {"ward": "text", "age": "int", "cost": "float", "day": "date", "urgent": "bool", "zip": "text"}
CELLS = ("700", "oncology", "geriatrics", "731", "770", "4321", "4360", "2019", "02139")


def drafted(plb, source, unit="row"):
    assert plb("init", source, "--unit", unit, "--out", "conf/d.yaml").code == 0
    spec = load_dataset("conf/d.yaml")
    report = check(spec)
    assert not report.would_be_refused
    assert not any(column.counts.total() for column in report.tables[0].columns.values())
    return spec.main


def kinds(table):
    return {name: column.facts.kind for name, column in table.columns.items()}


@pytest.mark.parametrize("kind", ["csv", "parquet", "ndjson"])
def test_a_draft_runs_and_holds_no_cell(plb, kind):
    getattr(ROWS, f"write_{kind}")(f"My visits.{kind}")
    assert kinds(drafted(plb, f"My visits.{kind}", "patient_id")) == KINDS
    assert not [cell for cell in CELLS if cell in Path("conf/d.yaml").read_text()]
    answer = plb("query", "conf/d.yaml", "SELECT COUNT(*) AS n FROM my_visits", "--epsilon", 10, "--json")
    assert json.loads(answer.out)["rows"][0]["n"] == pytest.approx(40, abs=30)


def test_without_a_unit_the_draft_does_not_run(plb):
    ROWS.write_csv("2026 visits.csv")
    Path("d.yaml").write_text(plb("init", "2026 visits.csv").out)
    refused = plb("check", "d.yaml")
    assert (refused.code, "`unit` must say who is protected" in refused.err) == (2, True)
    assert "name: table_2026_visits" in Path("d.yaml").read_text()


def test_a_run_of_ones_is_no_boolean(plb):
    Path("t.csv").write_text("month,paid\n1,1\n1,0\n")
    assert kinds(drafted(plb, "t.csv")) == {"month": "int", "paid": "bool"}


def test_no_file_is_overwritten(plb):
    ROWS.write_csv("t.csv")
    Path("d.yaml").write_text("mine")
    assert (plb("init", "t.csv", "--out", "d.yaml").code, Path("d.yaml").read_text()) == (2, "mine")


def test_a_european_export_gets_its_lines(plb):
    Path("t.csv").write_bytes("Straße;Preis;Tag\nKöln;1.234,5;03.02.2026\nUlm;2,25;25.02.2026\n".encode("cp1252"))
    table = drafted(plb, "t.csv")
    assert kinds(table) == {"Straße": "text", "Preis": "float", "Tag": "date"}
    assert (table.csv.encoding, table.csv.decimal, table.columns["Tag"].format) == ("cp1252", ",", "%d.%m.%Y")


def test_an_ambiguous_spelling_is_left_to_the_owner(plb):
    Path("t.csv").write_text('n,day,pay\n5,01/02/2026,"1,234"\n6,03/04/2026,"2,345"\n')
    assert list(drafted(plb, "t.csv").columns) == ["n"]
    assert all(hint in Path("conf/d.yaml").read_text() for hint in ("%d/%m/%Y", "%m/%d/%Y", "decimal"))


@pytest.mark.parametrize("columns", [ROWS.columns, ["ward"]])
def test_a_first_row_is_not_copied_as_names(plb, columns):
    ROWS.select(columns).write_csv("t.csv", include_header=False, separator=";")
    assert len(drafted(plb, "t.csv").columns) == len(columns)
    assert not [cell for cell in CELLS if cell in Path("conf/d.yaml").read_text()]


def test_odd_names_are_quoted_or_left_out(plb):
    names = ["a: b", "#n", "null", "1e3", 'say "x"', "two\nlines", "\x1b[31m", "[x]", "年齢", "row"]
    pl.DataFrame({name: [3, 4] for name in [*names, "__x", "Dup", "dup"]}).write_parquet("t.parquet")
    assert list(drafted(plb, "t.parquet").columns) == names


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
@example("<<")
def test_any_text_reads_back(text):
    assert parse_document(f"{as_yaml(text)}: [{as_yaml(text)}]", "").plain() == {text: [text]}


def test_a_dpsynth_domain_is_converted(plb):
    Path("domain.yaml").write_text("ward: {possible_values: [oncology]}\n")
    assert plb("init", "t.csv", "--from-dpsynth", "domain.yaml", "--unit", "who", "--out", "d.yaml").code == 0
    table = load_dataset("d.yaml").main
    assert (table.unit, table.source, table.columns["ward"].facts.labels) == ("who", ("t.csv",), ["oncology"])


@pytest.mark.parametrize("frame", [ROWS, ROWS.lazy(), ROWS.to_pandas(), ROWS.to_arrow()], ids=range(4))
def test_a_frame_is_drafted_without_its_rows(frame):
    text = draft_dataset(frame, "patient_id")
    assert not [cell for cell in CELLS if cell in text]
    settings = parse_document(text, "").plain()
    assert settings["columns"].keys() == KINDS.keys()
    assert Dataset(frame, **settings).check().tables[0].people == 20


@pytest.mark.parametrize("rows", [ROWS.to_dicts(), ROWS.to_dict(as_series=False)], ids=range(2))
def test_rows_that_are_no_frame_are_not_quoted(rows):
    for attempt in (
        lambda: draft_dataset(rows),
        lambda: Dataset(rows, name="t", unit="row", budget={"epsilon": 1}, columns={"ward": {"type": "text"}}).check(),
    ):
        with pytest.raises(InputError) as refusal:
            attempt()
        assert "oncology" not in str(refusal.value)
