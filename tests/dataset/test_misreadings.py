"""Ordinary sources that would give a wrong answer in silence are read right, or refused with the fix."""

import gzip
import uuid
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
import xlwt

from dataset.tables import read, table, write
from plb_engine.dataset.sources import open_source
from plb_engine.errors import InputError, SourceWarning
from plb_sql.facts import PERIOD, UNIT

KG = {"kg": {"type": "float"}}
UUIDS = [uuid.UUID(int=7), uuid.UUID(int=2**100 + 10), uuid.UUID("f0e1d2c3-b4a5-4697-8879-6a5b4c3d2e1f")]


def people(first, last, header="id,kg", cell="2.5"):
    return header + "\n" + "".join(f"{person},{cell}\n" for person in range(first, last))


def units(ids):
    return read(pl.DataFrame({"id": ids}), {}, unit="id")[UNIT].to_list()


def test_marks_for_no_id_are_no_person():
    assert units(["NA", "null", "\\N", " n/a", "#REF!", "#DIV/0!", "None", "-", "Nat1", "nab", "#7"]) == [
        "Nat1",
        "nab",
        "#7",
    ]


def test_a_uuid_has_one_spelling():
    forms = [
        str,
        lambda each: each.hex,
        lambda each: f"{{{each}}}".upper(),
        lambda each: each.urn,
        lambda each: each.bytes,
    ]
    found = [units(list(map(form, UUIDS))) for form in forms]
    assert found == [found[0]] * len(forms)
    assert len(set(found[0])) == 3
    assert units([b"sixteen letters!"]) == ["sixteen letters!"]


def test_many_rows_with_no_id_are_refused_until_expected(tmp_path):
    path = write(tmp_path, "id,kg\n" + "".join(f"{person},1\n,2\n" for person in range(50)))
    with pytest.raises(InputError, match="fill it down"):
        read(path, KG, unit="id")
    assert read(path, KG, unit={"column": "id", "missing": "skip"}).height == 50
    assert len(units([*range(50_000), *[None] * 3000])) == 50_000
    with pytest.warns(SourceWarning, match="no id"):
        assert len(units([*range(50), *[None] * 50])) == 50


def test_ids_that_a_float_rounded_are_refused():
    with pytest.raises(InputError, match="merges people"):
        read(pd.DataFrame({"id": [2**60 + 1, 2**60 + 2, None]}, dtype=float), {}, unit="id")


def workbook(tmp_path, rows, finish=lambda sheet: None):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["id", "kg"], *rows]):
            sheet.write_row(number + 2, 1, row)
        finish(sheet)
    return path


@pytest.mark.parametrize(
    ("rows", "finish", "message"),
    [
        ([[1, 1], [1234567890123456, 1]], lambda sheet: None, "(?s)row 5.*rounded"),
        ([[1, 1], ["ID", "Kg"], [2, 1]], lambda sheet: None, "(?s)row 5.*another header"),
        ([[1, 1], [None, 1]], lambda sheet: sheet.merge_range("B4:B5", "7"), "(?s)B4:B5.*merged"),
    ],
)
def test_sheets_that_would_be_misread(tmp_path, rows, finish, message):
    with pytest.raises(InputError, match=message):
        read(workbook(tmp_path, rows, finish), KG, unit="id")


def test_a_sheet_s_long_text_ids_merged_titles_and_error_cells_are_read(tmp_path):
    def finish(sheet):
        sheet.merge_range("B1:C2", "Title")
        sheet.write_formula("C5", "=A1", None, "#REF!")

    path = workbook(tmp_path, [["12345678901234567", 1], [2, None]], finish)
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "new.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"#REF!", b"#SPILL!"))
    assert read(tmp_path / "new.xlsx", KG, unit="id").rows() == [(1, "12345678901234567"), (None, "2")]


def test_older_and_open_workbooks(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("a")
    for row, cell in enumerate(["kg", 2.5, "3"]):
        sheet.write(row, 0, cell)
    book.save(tmp_path / "t.xls")
    pd.DataFrame({"kg": [2.5, "3"]}).to_excel(tmp_path / "t.ods", index=False, engine="odf")
    assert [read(tmp_path / name, KG)["kg"].to_list() for name in ("t.xls", "t.ods")] == [[2.5, 3]] * 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("feb.txt", people(50, 99), "extension"),
        ("feb", people(50, 99).encode("utf-16"), "extension"),
        ("feb.json", '[{"id": 1, "kg": 2}]', "extension"),
        ("jan (1).csv", people(0, 50), "repeats the rows"),
        ("jan.csv.gz", gzip.compress(people(0, 50).replace("\n", "\r\n").encode()), "repeats the rows"),
        ("jan and feb.csv", people(0, 99), "repeats the rows"),
        ("feb.csv", people(50, 99, "id,weight"), r"from: \[kg, weight\]"),
    ],
    ids=range(7),
)
def test_folders_that_would_be_misread(tmp_path, name, content, message):
    write(tmp_path, people(0, 50), "jan.csv")
    with pytest.raises(InputError, match=message) as refusal:
        read(write(tmp_path, content, name).parent, KG, unit="id")
    assert refusal.value.place.endswith(name)


def test_what_else_a_folder_may_hold(tmp_path):
    files = {"a.csv": people(0, 50), "b.csv": people(50, 60, "id,note", "x"), "c.csv": "id,kg\n", "d.csv": "id,kg\n"}
    notes = {
        "README.txt": "Each row has an id, and a weight in kg.",
        "schema.json": '{"fields": []}',
        "x.png": b"\x89\0",
    }
    for name, content in (files | notes).items():
        write(tmp_path, content, name)
    assert read(tmp_path, KG, unit="id")["kg"].to_list() == [2.5] * 50 + [None] * 10


def test_a_copy_of_a_parquet_file_is_refused_unless_its_folder_differs(tmp_path):
    for name in ("m=1/a", "m=2/a"):
        pl.DataFrame({"kg": [1, 2]}).write_parquet(tmp_path / f"{name}.parquet", mkdir=True)
    assert read(tmp_path, KG).height == 4
    pl.DataFrame({"kg": [1, 2]}).write_parquet(tmp_path / "m=2/b.parquet")
    with pytest.raises(InputError, match="repeats the rows"):
        read(tmp_path, KG)


def test_from_names_a_column_in_each_file(tmp_path):
    write(tmp_path, people(0, 1), "a.csv")
    write(tmp_path, people(1, 2, "who,Weight", "3"), "b.csv")
    files = [tmp_path, write(tmp_path, '{"id": 2, "kg": 4}\n{"who": 3, "weight": 5}', "_more/c.jsonl")]
    columns = {"kg": {"type": "float", "from": ["kg", "weight"]}, "id": {"type": "text", "from": ["id", "who"]}}
    assert read(files, columns, unit="id")["kg"].to_list() == [2.5, 3, 4, 5]
    columns["kg"]["from"] = ["kg"]
    assert read(tmp_path, columns, unit="id")["kg"].to_list() == [2.5, None]


@pytest.mark.parametrize("form", ["polars", "arrow", "pandas", "parquet"])
def test_a_field_of_a_record(tmp_path, form):
    rows = pl.DataFrame({"order": [{"Item": {"kg": 1.5}}, None]})
    rows.write_parquet(tmp_path / "t.parquet")
    source = {"polars": rows, "arrow": rows.to_arrow(), "pandas": rows.to_pandas(), "parquet": tmp_path / "t.parquet"}
    assert read(source[form], {"kg": {"type": "float", "from": "order.item.kg"}})["kg"].to_list() == [1.5, None]


@pytest.mark.parametrize(
    ("declared", "usual", "odd"),
    [({"type": "float"}, "2.5", '"2,5"'), ({"type": "date", "format": "%d/%m/%Y"}, "25/01/2026", "01/25/2026")],
)
def test_one_file_of_many_in_another_format(tmp_path, declared, usual, odd):
    for number in range(40):
        write(tmp_path, people(10 * number, 10 * number + 10, cell=odd if number == 13 else usual), f"{number:02}.csv")
    with pytest.raises(InputError, match=r"13\.csv"):
        read(tmp_path, {"kg": declared}, unit="id")


def cells(values, declared, **more):
    return read(pl.DataFrame({"id": 1, "x": values}), {"x": declared}, **more)


def test_two_digit_years_follow_the_bounds():
    born, texts = (
        {"type": "date", "format": "%d/%m/%y"},
        ["30/06/26", "01/07/26", "15/03/55 9:30", "15/03/60", "2055-01-01"],
    )
    found = cells(texts, born | {"bounds": ["1926-07-01", "2026-06-30"]})["x"].dt.year().to_list()
    assert found == [2026, 1926, 1955, 1960, 2055]
    for unclear in ({}, {"bounds": ["1900-01-01", "2026-12-31"]}):
        with pytest.raises(InputError, match="unclear century"):
            cells([*texts, "15/03/68", "15/03/67"], born | unclear)
    with pytest.raises(InputError, match="decides periods"):
        cells(texts, born | {"bounds": ["1926-07-01", "2026-06-30"]}, unit={"column": "id", "per": "x"})


@pytest.mark.parametrize(
    ("stored", "pattern"),
    [
        (["2026-03-01T00:30:00+01:00", "1 March 2026 23:30 -0500"], None),
        (["01/03/2026 00:30 +0100", "01/03/2026 23:30 -05:00"], "%d/%m/%Y %H:%M %z"),
        (["Sun Mar 01 00:30:00 +0100 2026"], "%a %b %d %H:%M:%S %z %Y"),
        (pl.Series([datetime(2026, 2, 28, 23, 30, tzinfo=UTC)]).dt.convert_time_zone("Europe/Oslo"), None),
    ],
)
def test_a_date_keeps_its_day_but_no_row_changes_period(stored, pattern):
    declared = {"type": "date"} | ({"format": pattern} if pattern else {})
    assert set(cells(stored, declared)["x"]) == {date(2026, 3, 1)}
    monthly = cells(stored, declared, unit={"column": "id", "per": "date_trunc('month', x)"})
    assert monthly[PERIOD].dt.month()[0] == 2


@pytest.mark.parametrize("pattern", ["%F %T.%f", "%Y-%m-%d %H:%M:%S,%f", "%d/%m/%Y %H:%M:%S:%f %z", "%Y%m%d%H%M%S%f"])
@pytest.mark.parametrize("digits", ["5", "012", "123456"])
def test_fractions_of_a_second_are_python_s(pattern, digits):
    text = datetime(2026, 1, 5, 1, 2, 3, tzinfo=UTC).strftime(pattern.replace("%f", digits))
    expected = datetime(2026, 1, 5, 1, 2, 3, datetime.strptime(digits, "%f").microsecond)
    assert cells([text], {"type": "timestamp", "format": pattern})["x"].item() == expected


def test_int96_timestamps_far_from_today(tmp_path):
    moments = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2026, 1, 5)]
    for name, some in {"a": moments[:2], "b": moments[2:]}.items():
        rows = pa.table({"x": pa.array(some, pa.timestamp("us"))})
        pq.write_table(rows, tmp_path / f"{name}.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(tmp_path, {"x": {"type": "timestamp"}})["x"].to_list() == moments


ODD = {
    "at": pa.array([datetime(2026, 2, 28, 20, tzinfo=UTC)], pa.timestamp("us", "+05:30")),
    "wide": pa.array([Decimal("1.25")], pa.decimal256(76, 38)),
    "doc": pa.array(["{}"], pa.json_()),
    "view": pa.array([[1]], pa.list_view(pa.int8())),
    "nowhere": pa.array([0], pa.timestamp("us", "Mars/Olympus")),
}


@pytest.mark.parametrize("form", ["t.parquet", "t.arrow", "t.arrows", "arrow", "pandas"])
def test_odd_types_are_read_if_declared_and_ignored_if_not(tmp_path, form, capfd):
    rows, source = pa.table({"kg": [2.5], **ODD}), tmp_path / form
    if form == "t.parquet":
        pq.write_table(rows, source)
    elif form.startswith("t."):
        with (pa.ipc.new_file if form == "t.arrow" else pa.ipc.new_stream)(source, rows.schema) as writer:
            writer.write(rows)
    else:
        source = rows if form == "arrow" else rows.drop_columns(["nowhere", "view"]).to_pandas()
    assert read(source, KG).item() == 2.5
    columns = {"at": {"type": "timestamp"}, "day": {"type": "date", "from": "at"}, "wide": {"type": "float"}}
    found = read(source, columns | {"doc": {"type": "text"}}).row(0)
    assert found == (datetime(2026, 2, 28, 20), date(2026, 3, 1), 1.25, "{}")
    assert capfd.readouterr().err == ""


def test_parquet_is_known_by_its_content(tmp_path):
    pl.DataFrame({"kg": [2.5]}).write_parquet(tmp_path / "000000_0")
    assert read(tmp_path / "000000_0", KG).item() == 2.5


def test_true_is_one_in_every_format():
    for declared, expected in [({"values": [0, 1]}, ["1", "0"]), ({"values": [False, True]}, ["true", "false"])]:
        for stored in (["TRUE", "false"], [True, False], [1, 0], ["1.0", "0"]):
            assert cells(stored, declared)["x"].to_list() == expected
    assert cells(["True", "false"], {"type": "int"})["x"].to_list() == [1, 0]


@pytest.mark.parametrize(
    ("text", "declared", "released", "is_same"),
    [
        ("id,x\n1,2026-03-01T12:00+01:00\n", {"type": "date"}, "4f5b205dd6579fd06659a5ca231ceca5", True),
        ("id,x\n1,2026-03-01T00:00+01:00\n", {"type": "date"}, "9d353a9d2228c2030773e59bb67428c5", False),
        ("id,x\n1,a\nNA,b\n", {"type": "text"}, "7ca555786db7523443944da2e86bda1b", False),
        (
            "id,x\n1,1/1/99\n",
            {"type": "date", "format": "%d/%m/%y", "bounds": ["1920-01-01", "2010-01-01"]},
            "c24e3a370fd6a4723735a1980a201054",
            True,
        ),
        (
            "id,x\n1,1/1/55\n",
            {"type": "date", "format": "%d/%m/%y", "bounds": ["1920-01-01", "2010-01-01"]},
            "1db479d9f49d523f55acd6f48d01a5a9",
            False,
        ),
        ("id,x\n1,true\n", {"values": [0, 1]}, "b4907aacf66096742c72f3ab0056cd28", False),
    ],
)
def test_an_answer_that_version_0_1_stored_is_served_only_if_it_was_right(tmp_path, text, declared, released, is_same):
    found = open_source(table(write(tmp_path, text), {"x": declared}, unit="id")).fingerprint()
    assert (found.startswith(released), found == released) == (True, is_same)
