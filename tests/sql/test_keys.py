"""Public key sets, and each row's place in them."""

import math
from datetime import date, datetime

import polars as pl
import pytest
import sqlglot

from plb_sql.expressions.translate import translate
from plb_sql.facts import OOD, Facts, Kind
from plb_sql.keys import MAX_PUBLIC_VALUES, canonical, make_key
from sql_strategies import FACTS, resolve, sample_frame

COLUMNS = FACTS | {
    "grade": Facts(Kind.CATEGORY, values=(10, 9.5, 2)),
    "town": Facts(Kind.CATEGORY, values=tuple(f"t{n}" for n in range(5_000))),
    "many": Facts(Kind.INT, (1, MAX_PUBLIC_VALUES)),
    "too_many": Facts(Kind.INT, (0, 10**9)),
    "born": Facts(Kind.DATE, (date(1920, 1, 1), date(2010, 1, 1))),
    "n": Facts(Kind.INT),
    "x": Facts(Kind.FLOAT),
}
TENS = list(range(10, 100, 10))


def compiled(sql):
    return translate(sqlglot.parse_one(sql, dialect="duckdb"), lambda node: resolve(node, COLUMNS))


def key_of(sql):
    return make_key(compiled(sql), sql)


def groups(sql, **cells):
    key = key_of(sql)
    frame = pl.DataFrame(cells, schema={name: COLUMNS[name].dtype for name in cells})
    values = frame.select(key.value).to_series().to_list()
    if key.public is not None:
        index = frame.select(key.index).to_series()
        assert index.dtype == pl.UInt32
        assert key.public.gather(index).to_list() == values
    return values


@pytest.mark.parametrize(
    ("sql", "public"),
    [
        ("site", ["East side", "north", "south", OOD]),
        ("grade", ["2", "9.5", "10", OOD]),
        ("upper(left(site, 1))", ["E", "N", "S", OOD]),
        ("COALESCE(site, 'none')", ["East side", "none", "north", "south", OOD]),
        ("x > 0", [False, True]),
        ("change", list(range(-5, 8))),
        ("age // 10 * 10", TENS),
        ("age - age % 10", TENS),
        ("floor(age / 10) * 10", TENS),
        ("round(age, -1)", [*TENS[1:], 100]),
        ("floor(amount / 50) * 50", [0, 50, 100, 150, 200]),
        ("amount - amount % 50", [0, 50, 100, 150, 200]),
        ("round(amount, -2)", [0, 100, 200]),
        ("round(score / 10, 1)", [-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3, 0.4]),
        ("CAST(score AS INT)", list(range(-2, 5))),
        ("width_bucket(x, 0, 10, 2)", [0, 1, 2, 3]),
        ("too_many // 500000000 * 5", [0, 5, 10]),
        ("round(too_many, -9)", [0, 10**9]),
        ("abs(n) % 3", [0, 1, 2]),
        ("clamp(n, 1, 3)", [1, 2, 3]),
        ("CASE WHEN age > 200 THEN 'old' WHEN x > 0 THEN 'Young' ELSE 'middle' END", ["Young", "middle", "old"]),
        ("(age // 50 * 50) || '+'", ["0+", "50+"]),
        ("date_trunc('quarter', day)", [date(2023, 10, 1), date(2024, 1, 1)]),
        ("date_trunc('month', seen)", [datetime(2024, month, 1) for month in (1, 2, 3)]),
        ("EXTRACT(month FROM day)", [1, 2, 3, 11, 12]),
        ("hour(seen)", list(range(24))),
        ("strftime(seen, '%Y-%m')", ["2024-01", "2024-02", "2024-03"]),
        ("year(born) // 50 * 50", [1900, 1950, 2000]),
        ("'all'", ["all"]),
        ("NULL", []),
    ],
)
def test_public_values(sql, public):
    key = key_of(sql)
    assert key.public.to_list() == [*public, None]
    assert key.public.dtype == key.facts.dtype


@pytest.mark.parametrize(
    "sql", ["product", "lower(product)", "amount", "n", "too_many", "seen", "floor(x)", "many * age"]
)
def test_open_keys(sql):
    key = key_of(sql)
    assert key.public is None
    assert key.index is None


def test_a_deep_key_is_still_public():
    assert len(key_of("born" + " + 1" * 100).public) == len(key_of("born").public)


def test_large_domains_are_public():
    assert len(key_of("many").public) == MAX_PUBLIC_VALUES + 1
    assert groups("town", town=["t10", "t9", OOD, None]) == ["t10", "t9", OOD, None]
    assert key_of("left(town, 1)").public.to_list() == ["t", OOD, None]


def test_values_beyond_the_bounds_are_the_null_group():
    assert groups("age", age=[17, 18, 95, 96, -(2**63), None]) == [None, 18, 95, None, None, None]
    assert groups("age // 10 * 10", age=[5, 17, 120]) == [None, 10, None]
    assert groups("day", day=[date.min, date(2024, 1, 1)]) == [None, date(2024, 1, 1)]
    assert groups("amount", amount=[-1.0, 0.5, math.inf]) == [None, 0.5, None]
    assert groups("x", x=[1e300, math.inf]) == [1e300, None]


@pytest.mark.parametrize("sql", ["score", "round(score)", "ceil(score) * 2"])
def test_zero_has_one_spelling(sql):
    assert str(groups(sql, score=[-0.0, 0.0])) == "[0.0, 0.0]"
    assert str(pl.DataFrame({"score": [-0.0]}).select(canonical(compiled(sql))).item()) == "0.0"
    assert (public := key_of(sql).public) is None or "-0.0" not in map(str, public)


def test_a_constant_key_has_a_value_in_each_row():
    assert sample_frame(3).with_columns(index=key_of("'all'").index)["index"].to_list() == [0, 0, 0]
