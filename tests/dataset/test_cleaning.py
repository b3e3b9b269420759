import math
from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset.tables import collect, table, write
from plb_engine.dataset.parts import open_parts
from plb_engine.dataset.selection import Selection
from plb_engine.dataset.sources import Source, unreadable_column
from plb_sql.facts import OOD, PERIOD, UNIT

BIG = 2**63 - 1
DAY, MOMENT = date(2026, 1, 5), datetime(2026, 1, 5, 15, 4, 5)


def unchecked(source, columns, **more):
    """A source that skips the sample check, as do rows beyond the sample."""
    spec = table(source, columns, **more)
    return Source(spec, open_parts(spec, spec.stored_columns))


def clean(cells, column, **more):
    return collect(unchecked(pl.DataFrame({"x": cells}), {"x": column}, **more), flags=True)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ({"type": "int"}, {" 7 ": 7, "9.0": 9, "-1.5": -2, "1e3": 1000, "(4)": -4, "1e99": BIG, "-inf": -BIG - 1}),
        ({"type": "int"}, {"9007199254740993.0": 9007199254740993, "NaN": None, "": None, "x": None, "1,234": None}),
        ({"type": "float"}, {"1,234.5": 1234.5, "-1,234,567": -1234567, "1,234": None, "1,2.5": None}),
        ({"type": "float"}, {"\xa0.5": 0.5, "\N{MINUS SIGN}2": -2, "2.5-": -2.5, "inf": math.inf, "nan": None}),
        ({"type": "bool"}, {"Yes": True, " no": False, "TRUE": True, "0": False, "1.0": True, "2": None}),
        ({"type": "text"}, {" cafe\u0301 ": "café", "A": "A", " ": None}),
        ({"type": "int", "missing": [99, "N"]}, {"99.0": None, " n": None, "99.5": 99, "9": 9}),
        (
            {"values": ["Zürich", "NO"]},
            {" ZU\u0308RICH": "Zürich", "no": "NO", "No.": "NO", "x": OOD, " ": None, "NaN": None},
        ),
        ({"values": ["a", "A", "b", " b"]}, {" a": "a", "A ": "A", " b": " b", "b": "b", "B": OOD}),
        ({"values": [9, 1.5, "007"]}, {"9.0": "9", "09": "9", "1.50": "1.5", "007": "007", "7": OOD}),
        ({"values": ["a"], "missing": ["?"]}, {"?": None, "!": OOD}),
        ({"type": "date"}, dict.fromkeys(["2026-01-05", "2026/1/5", "20260105", "2026-01-05T15:04:05"], DAY)),
        (
            {"type": "date"},
            dict.fromkeys(["5 Jan 2026", "05-JAN-2026", "05JAN2026", "January 5, 2026", "Mon, 5th Jan. 2026"], DAY),
        ),
        ({"type": "date"}, dict.fromkeys(["05/01/2026", "26-01-05", "2026-02-30", "0000-01-01", "46027"], None)),
        ({"type": "date", "format": "%d/%m/%Y"}, {"5/1/2026 9:30": DAY, "2026-01-05": DAY, "05/01/26": None}),
        ({"type": "date", "format": "%m/%d/%Y", "missing": ["9999-12-31"]}, {"12/31/9999": None, "01/05/2026": DAY}),
        ({"type": "date"}, {f"{DAY.replace(month=m):%B %d %Y}": DAY.replace(month=m) for m in range(1, 13)}),
        ({"type": "date", "format": "excel"}, {"46027": DAY, "46027.9": DAY, "2026-01-05": DAY, "1e300": None}),
        ({"type": "timestamp", "format": "unix"}, {"1767625445": MOMENT}),
        ({"type": "timestamp"}, dict.fromkeys(["2026-01-05T15:04:05Z", "2026-01-05 17:34:05.000+02:30"], MOMENT)),
        ({"type": "timestamp"}, {"Jan 5, 2026 3:04:05 PM": MOMENT, "2026-01-05 12:00 am": datetime(2026, 1, 5)}),
    ],
)
def test_text_cells(column, expected):
    assert dict(zip(expected, clean(list(expected), column)["x"], strict=True)) == expected


@pytest.mark.parametrize(
    ("decimal", "expected"),
    [(",", {"1,5": 1.5, "1.234": 1234, "1 234,5": 1234.5}), (".", {"1,234.5": 1234.5, "1.234": 1.234, "1,5": None})],
)
def test_a_declared_decimal_mark(decimal, expected):
    assert clean(list(expected), {"type": "float"}, csv={"decimal": decimal})["x"].to_list() == list(expected.values())


@pytest.mark.parametrize(
    ("cells", "column", "expected"),
    [
        (pl.Series([0.7, math.nan], dtype=pl.Float32), {"type": "float"}, [0.7, None]),
        (pl.Series([-0.5, 1e300, math.nan]), {"type": "int"}, [-1, BIG, None]),
        (pl.Series([2**64 - 1, 3], dtype=pl.UInt64), {"type": "int"}, [BIG, 3]),
        (pl.Series([Decimal("1.10"), Decimal("99.00")]), {"type": "float", "missing": [99]}, [1.1, None]),
        (pl.Series([9.0, -0.0, math.nan, 2.0]), {"values": [9, 0]}, ["9", "0", None, OOD]),
        (pl.Series([99, 1], dtype=pl.Int8), {"type": "int", "missing": ["99", 999]}, [None, 1]),
        (pl.Series([b"caf\xc3\xa9", b"\xff\x00", None]), {"type": "text"}, ["café", "ff00", None]),
        (pl.Series([9 * 10**18, 0]).cast(pl.Datetime("ms")), {"type": "date"}, [None, date(1970, 1, 1)]),
        (pl.Series([MOMENT]).dt.convert_time_zone("Asia/Tokyo"), {"type": "timestamp"}, [MOMENT]),
    ],
)
def test_typed_cells(cells, column, expected):
    assert clean(cells, column)["x"].to_list() == expected


def test_only_filled_unreadable_cells_are_flagged():
    flags = clean(["1", "x", " ", None, "NaN", "N"], {"type": "float", "missing": ["N"]})[unreadable_column("x")]
    assert flags.to_list() == [False, True, False, False, False, False]


def test_one_person_has_one_id_in_every_storage_type():
    def units(cells):
        return collect(unchecked(pl.DataFrame({"id": cells}), {}, unit="id"), integer_units=False)[UNIT].to_list()

    assert units(["7", "7.0", " 7", "+07", "", None, "NaN"]) == units([7.0] * 4 + [math.nan]) == units([7] * 4)
    assert units(["1e+05", "1.2E+05", "-0"]) == ["100000", "120000", "0"]
    distinct = ["9007199254740992", "9007199254740993", "1" * 40, "1" * 39 + "2", "1e3", "1000", "-7", "ab", "AB"]
    assert units(distinct) == distinct


def test_periods():
    rows = pl.DataFrame({"id": [1, 2, 3], "day": ["2026-01-05", "2026-02-05", None]})
    source = unchecked(rows, {"day": {"type": "date"}}, unit={"column": "id", "per": "date_trunc('month', day)"})
    assert collect(source, columns=[])[PERIOD].cast(pl.Date).to_list() == [date(2026, 1, 1), date(2026, 2, 1)]
    assert collect(source, columns=[], selection=Selection(period=date(2026, 2, 1))).rows() == [(2,)]


COLUMNS = {
    "i": {"type": "int"},
    "f": {"type": "float"},
    "m": {"type": "float", "missing": [99, "N"]},
    "b": {"type": "bool"},
    "d": {"type": "date", "missing": ["1900-01-01"]},
    "e": {"type": "date", "format": "excel"},
    "p": {"type": "date", "format": "%d %b %Y"},
    "t": {"type": "timestamp"},
    "s": {"type": "text"},
    "c": {"values": [1, 2.5, "é"]},
}
PIECES = ["1", "2.5", "99", "-", "+", " ", ",", '"', "\n", "e", "é", "\0", "T", ":", "Z", "nan", "inf", "9" * 20]
PIECES += ["2026-01-05", "9999-12-31", "0001-01-01", " 23:59:60", " 23:59:59", "-14:00", "05 ", "Jan", " 2026", "٣"]
TEXTS = st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join) | st.none(), min_size=20, max_size=40)


def every_kind(cells):
    return pl.DataFrame(dict.fromkeys([*COLUMNS, "id"], cells)).with_row_index("n")


def cleaned(source):
    return collect(unchecked(source, COLUMNS | {"n": {"type": "int"}}, unit="id"), flags=True, integer_units=False)


@settings(max_examples=8)
@given(TEXTS)
def test_a_row_s_value_depends_on_neither_other_rows_nor_the_format(tmp_path_factory, texts):
    rows = every_kind(pl.Series(texts, dtype=pl.String))
    expected = cleaned(rows)
    assert cleaned(pl.concat([rows] * 3)).equals(pl.concat([expected] * 3))
    assert pl.concat([cleaned(rows[:1]), cleaned(rows[1:])]).equals(expected)
    for name, content in {"t.csv": rows.write_csv(), "t.jsonl": rows.write_ndjson()}.items():
        path = write(tmp_path_factory.mktemp("rows"), content, name)
        source = unchecked(path, COLUMNS | {"n": {"type": "int"}}, unit="id", csv={"multiline": True})
        assert collect(source, flags=True).equals(expected)


EXTREMES = pl.Series([BIG, -BIG - 1, 2**31 - 1, -(2**31), 0, 1, None])
STORED = [pl.Int8, pl.UInt64, pl.Int128, pl.Float16, pl.Float32, pl.Decimal(38, 10), pl.Boolean, pl.Date, pl.Time]
STORED += [pl.Datetime("ms"), pl.Datetime("us", "Europe/Oslo"), pl.Datetime("ns")]
ODD = [
    pl.Series([math.inf, -1e300, math.nan, 5e-324]),
    pl.Series([None, None]),
    pl.Series([b"\xff", b"1", b"\xed\xa0\x80", None]),
    pl.Series(["1", "x", None], dtype=pl.Categorical),
    pl.Series(["1", "x", None], dtype=pl.Enum(["x", "1"])),
]


@pytest.mark.parametrize("cells", [*(EXTREMES.cast(t, strict=False) for t in STORED), *ODD], ids=lambda s: str(s.dtype))
def test_no_stored_value_raises_warns_or_changes_the_schema(cells, capfd):
    rows = cleaned(every_kind(cells))
    assert rows.schema == cleaned(every_kind(pl.Series([], dtype=pl.String))).schema
    assert len(rows.rows()) <= len(cells)
    with pl.Config(streaming_chunk_size=4 * len(cells)):
        assert cleaned(pl.concat([every_kind(cells)] * 20)).equals(pl.concat([rows] * 20))
    assert capfd.readouterr().err == ""
