import gzip
import pickle
import zipfile
from datetime import date, datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter

from dataset.tables import collect, read, table, write
from plb_engine.dataset.sources import open_source, reading
from plb_engine.dataset.stored import list_columns
from plb_engine.errors import InputError
from plb_sql.facts import OOD, UNIT

STORED = pl.DataFrame(
    {
        "id": [7, 8, None, 9],
        "site": [" North", "east", "north", None],
        "n": [1, 99, 3, -4],
        "x": [0.1, 1.25e-11, 1.0, None],
        "day": [date(2026, 1, 5), None, None, date(1999, 12, 31)],
        "at": [datetime(2026, 1, 5, 1, 2, 3), datetime(2026, 1, 5), None, None],
        "ok": [True, False, None, None],
    }
)
COLUMNS = {
    "site": {"values": ["north"]},
    "n": {"type": "int", "missing": [99]},
    "x": {"type": "float"},
    "day": {"type": "date"},
    "at": {"type": "timestamp"},
    "ok": {"type": "bool"},
}
CLEAN = [
    ("north", 1, 0.1, date(2026, 1, 5), datetime(2026, 1, 5, 1, 2, 3), True, "7"),
    (OOD, None, 1.25e-11, None, datetime(2026, 1, 5), False, "8"),
    (None, -4, None, date(1999, 12, 31), None, None, "9"),
]
N = {"n": {"type": "int"}}


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("export/t.csv", STORED.write_csv())
        archive.writestr("__MACOSX/export/._t.csv", "junk")


WRITERS = {
    "t.PARQUET": STORED.write_parquet,
    "t.arrow": STORED.write_ipc,
    "t.arrows": STORED.cast({"site": pl.Categorical}).write_ipc_stream,
    "t.csv": STORED.write_csv,
    "t.tsv": lambda path: STORED.write_csv(path, separator="\t"),
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(STORED.write_csv().encode())),
    "t.jsonl.zst": lambda path: path.write_bytes(pa.compress(STORED.write_ndjson().encode(), "zstd", asbytes=True)),
    "t.zip": write_zip,
    "t.jsonl": STORED.write_ndjson,
    "t.xlsx": lambda path: STORED.write_excel(path, position="B3"),
}
FRAMES = {
    "polars": STORED,
    "lazy": STORED.lazy(),
    "arrow": STORED.to_arrow(),
    "pandas": STORED.to_pandas().set_index("id"),
}


@pytest.mark.parametrize("name", [*WRITERS, *FRAMES])
def test_every_format_gives_the_same_rows(tmp_path, name, capfd):
    path = tmp_path / f"a [1] {name}"
    if name in WRITERS:
        WRITERS[name](path)
    source = open_source(table(FRAMES.get(name, path), COLUMNS, unit="id"))
    shards = pickle.loads(pickle.dumps(source.shards(2)))
    assert collect(source, shards, integer_units=False).rows() == CLEAN
    assert collect(open_source(table(FRAMES.get(name, path), COLUMNS)), columns=[]).shape == (4, 0)
    assert capfd.readouterr().err == ""


def test_mixed_python_objects_in_pandas():
    frame = pd.DataFrame({"n": [1, "2", 3.5, None, [1]], "unused": [object()] * 5})
    assert read(frame, N)["n"].to_list() == [1, 2, 3, None, None]


def test_json_values_of_any_type(tmp_path):
    long = 2**70
    lines = [f'{{"id": {long}, "n": 1}}', f'{{"id": {long + 1}, "n": "2"}}', "", '{"n": {"n": [1]}, "id": 7.0}']
    expected = [(1, str(long)), (2, str(long + 1)), (None, "7")]
    assert read(write(tmp_path, "\n".join(lines), "t.jsonl"), N, unit="id").rows() == expected
    lines.append('{"id": "a", "n": NaN}')
    assert read(write(tmp_path, "\n".join(lines), "t.jsonl"), N, unit="id").rows() == [*expected, (None, "a")]


def test_a_json_key_may_be_rare_but_not_nested(tmp_path):
    text = '{"a": {"n": 1}}\n' * 3000
    assert read(write(tmp_path, text + '{"n": 5}', "t.jsonl"), N)["n"].sum() == 5
    with pytest.raises(InputError, match="no column `n`"):
        read(write(tmp_path, text, "t.jsonl"), N)


def test_the_sheet_is_found_by_its_columns(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        book.add_worksheet("Empty")
        book.add_worksheet("Notes").write_column(0, 0, ["About", "this"])
        book.add_worksheet("May").write_column(0, 0, ["Title", "n", 1, None, "2"])
        book.add_worksheet("June").write_row(0, 0, ["n", "m"])
    with pytest.raises(InputError, match="sheet: May"):
        read(path, N)
    assert read(path, N, sheet="May")["n"].to_list() == [1, 2]
    assert read(path, N | {"m": {"type": "int"}}).shape == (0, 2)


def test_a_decimal_comma_leaves_a_sheet_s_text_cells_alone(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", 1.234, "1.234", "2,5"])
        sheet.write_column(0, 1, ["code", "1.10", "a.1", 7])
    rows = read(path, {"x": {"type": "float"}, "code": {"type": "text"}}, csv={"decimal": ","}).rows()
    assert rows == [(1.234, "1.10"), (1234, "a.1"), (2.5, "7")]


def test_a_sheet_with_a_far_cell_is_refused(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "n")
        sheet.write("BZ1000000", "stray")
    with pytest.raises(InputError, match="stray cells"):
        read(path, N)


def test_hive_folders_with_differing_schemas(tmp_path):
    files = {
        "site=New%20York": {"id": [7], "n": [1]},
        "site=Oslo": {"N": ["2.0"], "x": [0.5], "id": ["7.0"]},
        "site=__HIVE_DEFAULT_PARTITION__": {"id": [8.0], "n": [3.0], "unused": [[1]]},
        "_temporary": {"id": [9], "n": [9]},
    }
    for folder, rows in files.items():
        pl.DataFrame(rows).write_parquet(tmp_path / folder / "part.parquet", mkdir=True)
    write(tmp_path, "", "_SUCCESS")
    columns = {"site": {"type": "text"}, **N, "x": {"type": "float"}}
    for source in (tmp_path, tmp_path / "**/*.parquet", [tmp_path, tmp_path / "site=Oslo/../site=Oslo/part.parquet"]):
        rows = read(source, columns, unit="id").rows()
        assert rows == [("New York", 1, None, "7"), ("Oslo", 2, 0.5, "7"), (None, 3, None, "8")]
    with pytest.raises(InputError, match="no column `x`"):
        read(tmp_path, N, unit="x")


def test_folders_that_would_be_misread(tmp_path):
    with pytest.raises(InputError, match="no data file"):
        read(tmp_path, N)
    STORED.write_csv(tmp_path / "t.csv")
    STORED.write_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match="may be copies"):
        read(tmp_path, N)


@pytest.mark.parametrize(("odd", "label"), [("a", "a"), (None, None), (" B", "b"), ("c", OOD)])
def test_a_large_parquet_file_splits_by_rows(tmp_path, odd, label):
    rows = pl.DataFrame({"site": ["a", "b"] * 250_000 + [odd]}).with_row_index("id")
    rows.write_parquet(path := tmp_path / "t.parquet")
    source = open_source(table(path, {"site": {"values": ["a", "b"]}}, unit="id"))
    assert (source.rows, source.integer_units, len(source.shards(300_000))) == (500_001, True, 2)
    cleaned = collect(source, source.shards(300_000))
    assert cleaned[UNIT].equals(rows["id"])
    assert cleaned["site"].to_list() == ["a", "b"] * 250_000 + [label]


def test_the_fingerprint_follows_content_alone(tmp_path):
    def of(source):
        return open_source(table(source, N)).fingerprint()

    first, copy, other = (write(tmp_path, f"n\n{n}\n", name) for n, name in [(1, "a.csv"), (1, "z.csv"), (2, "b.csv")])
    assert of([first, other]) == of([other, copy]) != of([first, copy])
    assert of(write(tmp_path, "m,k\n1,1", "n=1/a.csv").parent.parent / "n=1") != of(
        write(tmp_path, "m,k\n1,1", "n=2/a.csv")
    )
    assert of(STORED) == of(STORED.reverse().lazy()) != of(STORED.with_columns(pl.col("n").replace(3, 4)))


def test_errors_quote_no_cell():
    with pytest.raises(InputError) as refusal, reading("here"):
        pl.Series(["secret"]).cast(pl.Int64)
    assert "secret" not in str(refusal.value)
    assert refusal.value.__suppress_context__


@pytest.mark.parametrize(
    "text", ["a;b;c\n1,5;x;2,5\n2,5;;3,5\n", "Sales\n\na,b,c\n1,x,2\n3,y,4\n", ",a,b,c\n0,1,x,2\n1,2,y,3\n"]
)
def test_columns_are_listed_with_no_dataset_file(tmp_path, text):
    path = write(tmp_path, text)
    assert list(list_columns(path)) == ["a", "b", "c"]


def test_many_small_files_are_counted_and_read_together(tmp_path):
    """One name is a pattern to DuckDB, and one file stores its column otherwise."""
    for number in range(300):
        rows = pl.DataFrame({"n": [number] * (number % 4)}, {"n": pl.Int32 if number == 77 else pl.Int64})
        rows.write_parquet(tmp_path / ("[1]1.parquet" if number == 5 else f"{number}.parquet"))
    source = open_source(table(str(tmp_path), {"n": {"type": "int"}}))
    expected = [number for number in range(300) for _ in range(number % 4)]
    assert source.rows == len(expected)
    for max_rows in (2, 1000):
        assert collect(source, source.shards(max_rows))["n"].sort().to_list() == expected
    (tmp_path / "9.parquet").write_bytes((tmp_path / "9.parquet").read_bytes()[:-9])
    with pytest.raises(InputError, match=r"9\.parquet"):
        open_source(source.table)


def test_a_name_misspelt_in_one_file_is_not_taken_for_a_new_schema(tmp_path):
    columns = {"amount": {"type": "int"}, "age": {"type": "int"}}
    write(tmp_path, "age,amount,amounts\n30,1,9\n", "a.csv")
    write(tmp_path, "age,amounts\n40,9\n", "b.csv")
    assert read(str(tmp_path), columns)["amount"].to_list() == [1, None]
    write(tmp_path, "age,amuont\n50,2\n", "c.csv")
    with pytest.raises(InputError, match=r"(?s)c\.csv.*amount"):
        read(str(tmp_path), columns)
