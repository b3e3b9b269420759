import bz2
import csv
import gzip
import io
import pickle
import zipfile

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset.tables import collect, read, table, write
from plb_engine.dataset.formats import delimited, streams
from plb_engine.dataset.sources import open_source
from plb_engine.errors import InputError

COLUMNS = {"user_id": {"type": "int"}, "item": {"type": "text"}, "price": {"type": "float"}}
PLAIN = "user_id,item,price\n1,café,2.5\n2,,9\n3,pen,\n"
ROWS = [(1, "café", 2.5), (2, None, 9.0), (3, "pen", None)]
SAVED = {
    "mark": "\ufeff" + PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "doubled cr": PLAIN.replace("\n", "\r\r\n"),
    "no last line end": PLAIN.strip(),
    **{f"separator {mark}": PLAIN.replace(",", mark) for mark in ";\t|"},
    "sep line": "sep=^\n" + PLAIN.replace(",", "^"),
    "titles": 'Sales, "draft\n;;\nprice\n\n' + PLAIN.replace(",", ";"),
    "header": PLAIN.replace("user_id,item,price", ' User ID ,"ITEM",Price\xa0'),
    "order and extras": "price,,item,x,x,user_id\n2.5,,café,,,1\n9.0,,,,,2\n,,pen,,,3\n",
    "blank rows": PLAIN.replace("\n", '\n\n,,\n , ,\t\n"","",""\n'),
    "spaces and quotes": PLAIN.replace("café,2.5", ' "cafe\u0301" , 2.5 ') + ",,\n",
    "a separator ends each line": PLAIN.replace("\n", ",\n"),
    "a separator ends each row": PLAIN.replace("\n", ",\n").replace("price,", "price"),
    "a separator ends the header": PLAIN.replace("price", "price,"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16-be": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "utf-32": PLAIN.encode("utf-32"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(tmp_path, text):
    source = open_source(table(write(tmp_path, text, "Ventes [é] 表.CSV"), COLUMNS))
    assert collect(source).rows() == ROWS
    assert collect(source, columns=["item"]).height == collect(source, columns=[]).height == 3


def test_a_row_counts_even_if_its_declared_cells_are_empty(tmp_path):
    assert read(write(tmp_path, "a,b\n,x\n,\n1,\n"), {"a": {"type": "int"}})["a"].to_list() == [None, 1]


@pytest.mark.parametrize(
    "items", [['5" disk', "pen", '3" nail'], ['"open', "pen", "ink"], ['"open', '"a"b', 'x""y'], ['"', "pen", '" x']]
)
def test_stray_quotes_stay_in_their_own_cell(tmp_path, items):
    text = "user_id,item,price\n" + "".join(f"{i},{item},1\n" for i, item in enumerate(items))
    assert read(write(tmp_path, text), COLUMNS).rows() == [(i, item, 1) for i, item in enumerate(items)]


def test_quotes_that_may_merge_rows_are_refused_until_settled(tmp_path):
    path = write(tmp_path, 'user_id,item,price\n1,"big,1\n2,pen,1\n3,disk 5",1\n')
    with pytest.raises(InputError, match="multiline: false"):
        read(path, COLUMNS)
    assert [read(path, COLUMNS, csv={"multiline": spans}).height for spans in (False, True)] == [3, 1]


@pytest.mark.parametrize("item", ["x^y", "x\x01", "\ufeffx", "#x"])
def test_the_first_cell_is_a_cell_like_any_other(tmp_path, item):
    assert read(write(tmp_path, f"item,price,user_id\n{item},1,1\n"), COLUMNS).rows() == [(1, item, 1)]


def test_quoted_line_breaks(tmp_path):
    text = 'user_id,item,price\n1,"1 High St, Leeds\r\n\r\nUK",1\n2,"a\nb",2\n'
    assert read(write(tmp_path, text), COLUMNS).rows() == [(1, "1 High St, Leeds\n\nUK", 1), (2, "a\nb", 2)]


@settings(max_examples=25)
@given(st.lists(st.text('ab",\n é', max_size=6), min_size=1, max_size=60), st.sampled_from(["\n", "\r\n"]))
def test_any_cut_into_blocks_and_shards_gives_the_written_rows(tmp_path_factory, items, end):
    text = io.StringIO()
    csv.writer(text, lineterminator=end).writerows([COLUMNS, *([i, item, 1] for i, item in enumerate(items))])
    source = open_source(
        table(write(tmp_path_factory.mktemp("cut"), text.getvalue()), COLUMNS, csv={"multiline": True})
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BLOCK_BYTES", 37)
        patch.setattr(delimited, "MAX_LINE_BYTES", 25)
        rows = collect(source, pickle.loads(pickle.dumps(source.shards(5))))
    assert rows.rows() == [(i, item.strip() or None, 1) for i, item in enumerate(items)]


def test_a_large_file_splits_by_bytes(tmp_path):
    rows = pl.select(user_id=pl.int_range(100_000), item=pl.lit("a, " * 15 + "b"), price=1.0)
    source = open_source(table(write(tmp_path, "Title\n" + rows.write_csv()), COLUMNS))
    assert len(shards := source.shards(10_000)) == 3
    assert collect(source, shards).equals(rows)


@pytest.mark.parametrize(
    ("column", "cells", "fix", "added", "first"),
    [
        ({"type": "float"}, ["2,5", "3", "4", "5", "1,25"], 'decimal: ","', {"decimal": ","}, "2.5"),
        ({"type": "float"}, ["1,234.5", "3.5", "4", "5", "2,000"], 'decimal: "."', {"decimal": "."}, "1234.5"),
        ({"type": "int"}, ["1.234", "3", "4", "5", "2.500"], 'decimal: ","', {"decimal": ","}, "1234"),
        ({"type": "date"}, ["01/02/2026", "25/02/2026"], "%d/%m/%Y", {"format": "%d/%m/%Y"}, "2026-02-01"),
        ({"type": "date"}, ["1.2.26", "2.25.26"], "%m.%d.%y", {"format": "%m.%d.%y"}, "2026-01-02"),
        ({"type": "date"}, ["46027", "46028"], "format: excel", {"format": "excel"}, "2026-01-05"),
        ({"type": "int"}, ["1", "refused", "refused"], "missing", {"missing": ["refused"]}, "1"),
    ],
)
def test_ambiguous_cells_are_refused_until_declared(tmp_path, column, cells, fix, added, first):
    path = write(tmp_path, "x;y\n" + "".join(f"{cell};1\n" for cell in cells))
    with pytest.raises(InputError) as refusal:
        open_source(table(path, {"x": column}))
    assert fix in refusal.value.fix
    options, column = (added, column) if "decimal" in added else ({}, column | added)
    assert str(read(path, {"x": column}, csv=options)["x"][0]) == first


@pytest.mark.parametrize("odd", ["1,5", "1,000", "1.234", "03/04/2020", "46027", "x", "NA"])
def test_one_odd_value_refuses_nothing(tmp_path, odd):
    text = "n;day\n1;2026-01-01\n2;2026-01-02\n3;2026-01-03\n" + f"{odd};{odd}\n" * 2
    assert read(write(tmp_path, text), {"n": {"type": "int"}, "day": {"type": "date"}}).height == 5


def test_ids_rounded_by_a_spreadsheet_are_refused(tmp_path):
    with pytest.raises(InputError, match="merges people"):
        read(write(tmp_path, "id,x\n1.23457E+15,1\n1.23457E+15,2\n"), {}, unit="id")


def test_the_end_of_a_sorted_file_is_sampled_too(tmp_path):
    text = "x;y\n" + "5;0\n" * 100_000 + "1,200;0\n1,300;0\n"
    with pytest.raises(InputError, match="thousands"):
        open_source(table(write(tmp_path, text), {"x": {"type": "int"}}))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_another_encoding_is_refused_until_declared(tmp_path, encoding):
    path = write(tmp_path, PLAIN.encode(encoding))
    with pytest.raises(InputError, match="encoding: "):
        read(path, COLUMNS)
    assert read(path, COLUMNS, csv={"encoding": encoding}).rows() == ROWS


def test_a_file_without_a_header(tmp_path):
    path = write(tmp_path, PLAIN.partition("\n")[2])
    with pytest.raises(InputError, match="header: ") as refusal:
        read(path, COLUMNS)
    assert "café" not in str(refusal.value)
    assert read(path, COLUMNS, csv={"header": False}).rows() == ROWS
    assert read(path, {"c": {"type": "float"}}, csv={"header": ["a", "b", "c"]})["c"].to_list() == [2.5, 9, None]
    with pytest.raises(InputError, match="fields"):
        read(path, {"c": {"type": "float"}}, csv={"header": False})


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(f"{name}.csv", text)
    return content.getvalue()


REFUSED = {
    "empty.csv": (b"", "empty"),
    "absent.csv": ("user_id,item,prise\n", "Did you mean `prise`"),
    "twice.csv": ("user_id,item,price,price\n", "2 columns named"),
    "shifted.csv": ("user_id,item,price\n1,pen,2,5\n2,ink,3,5\n", "has 4 fields"),
    "long.csv": (PLAIN + "x" * 3_000_000 + "\n", "over the limit"),
    "cut.csv.gz": (gzip.compress(PLAIN.encode())[:-9], "cut short"),
    "bomb.csv.gz": (
        gzip.compress(PLAIN.encode()) + gzip.compress((b"1," + b"x" * 9999 + b",1\n") * 999) * 20,
        "unpacks",
    ),
    "two.zip": (zipped(a=PLAIN, b=PLAIN), "holds 2 files"),
    **{f"text.{suffix}": (PLAIN, "extension") for suffix in ("parquet", "arrow", "xlsx", "zip", "csv.zst")},
    "text.jsonl": (PLAIN, "not a JSON object"),
    "cut.parquet": (b"PAR1\x15\x04" + bytes(99), "damaged"),
    "packed.csv": (gzip.compress(PLAIN.encode()), "gzip archive"),
    "t.bz2": (bz2.compress(PLAIN.encode()), "bzip2 archive"),
    "t.orc": (b"ORC\x11\xff\xfe", "ORC files are not read"),
    "t.rds": (b"X\n\0\0\0\3\xff", "R files are not read"),
    "t.db": (b"SQLite format 3\0\xff", "database: FILE"),
    "t.bin": (b"\x07\xfe\0\x99", "binary"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_files_that_are_not_the_declared_table(tmp_path, name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=message) as refusal:
        read(write(tmp_path, content, name), COLUMNS)
    assert name in refusal.value.place
    assert "café" not in str(refusal.value)


def test_a_zip_that_swells_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "FREE_EXPANSION", 0)
    monkeypatch.setattr(zipfile.ZipExtFile, "read", None)
    with pytest.raises(InputError, match="unpacks past the limit"):
        read(write(tmp_path, zipped(a=PLAIN + "\n" * 10**6), "t.zip"), {"x": {"type": "int"}})


@pytest.mark.parametrize("stray", ["", '5" disk\n'])
def test_a_quoted_separator_that_ends_a_row_opens_no_other_quote(tmp_path, stray):
    path = write(tmp_path, f'note\n{stray}"two\nlines"\n","\n","\n"last"\n')
    notes = read(path, {"note": {"type": "text"}}, csv={"separator": ",", "multiline": True})["note"]
    assert notes.to_list()[bool(stray) :] == ["two\nlines", ",", ",", "last"]
