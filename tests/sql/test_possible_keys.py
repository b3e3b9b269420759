"""Public keys that the SQL rules out are dropped, and no other."""

from dataclasses import replace
from datetime import date

import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from plb_sql.compiler import compile_query
from plb_sql.errors import SqlError
from plb_sql.facts import Table
from sql.compile_tables import TABLES
from sql_strategies import FACTS, expressions, sample_frame

ALL = TABLES | {"t": Table("t", FACTS)}
FEBRUARY = list(range(1, 29))


def expected(key):
    """The values that are shown whether or not anyone has them."""
    usual = key.public.gather(key.links[key.identity]) if key.identity in key.links else key.public
    return [value for value in usual if value not in (None, "<OOD>")]


@pytest.mark.parametrize(
    ("key", "rest", "values"),
    [
        ("site", "shop WHERE site IN ('north', 'east') AND age > 30", ["east", "north"]),
        ("site", "shop WHERE site = 'north' OR age > 30", ["east", "north", "south"]),
        ("site", "shop WHERE NOT (site = 'north' OR age > 30)", ["east", "south"]),
        ("site", "shop WHERE (site = 'north' AND member) OR (site = 'east' AND age > 50)", ["east", "north"]),
        ("upper(site)", "shop WHERE site LIKE '%th'", ["NORTH", "SOUTH"]),
        ("user_id % 3", "shop", [0, 1, 2]),
        ("member", "shop WHERE member", [True]),
        ("age", "shop WHERE age < 20 OR age > 93.5", [18, 19, 94, 95]),
        ("age", "shop WHERE age > 200", []),
        ("age // 10", "shop WHERE age BETWEEN 35 AND 59", [3, 4, 5]),
        ("band", "shop WHERE age >= 40", ["older"]),
        ("day(day)", "shop WHERE month(day) = 2", FEBRUARY),
        ("month(day)", "shop WHERE day >= '2026-02-01'", [2, 3]),
        ("floor(amount / 50)", "shop WHERE amount >= 50 AND amount < 150", [1, 2]),
        ("floor(amount / 50)", "shop WHERE floor(amount / 50) <> 1", [0, 2, 3, 4]),
        ("day(seen)", "t WHERE seen >= '2024-02-02 12:30:00' AND seen < '2024-02-05'", [2, 3, 4]),
        ("month(seen)", "t WHERE seen::DATE = '2024-02-02'", [2]),
        ("hour(seen)", "t WHERE minute(seen) = 30", list(range(24))),
        ("(age - length(site)) // 10", "shop WHERE age - length(site) < 30", [1, 2]),
        ("(a.day - b.day) // 7", "shop a JOIN shop b USING (user_id) WHERE a.day - b.day BETWEEN 0 AND 20", [0, 1, 2]),
        ("epoch(seen - seen) > 0", "t WHERE seen - seen > INTERVAL 1 DAY", [False, True]),
        ("s", "(SELECT site AS s FROM shop WHERE site <> 'east') WHERE s <> 'north'", ["south"]),
        ("day(d)", "(SELECT day AS d FROM shop WHERE month(day) = 2 GROUP BY user_id, day)", FEBRUARY),
        ("n", "(SELECT COUNT(*) AS n FROM visits GROUP BY user_id HAVING n < 3)", [1, 2]),
        ("age", "(SELECT age FROM shop WHERE age = 20 UNION ALL SELECT age FROM shop WHERE age = 30)", [20, 30]),
        ("region", "shop JOIN sites ON site = place", ["cold", "warm"]),
        ("region", "shop JOIN sites ON site = place WHERE site = 'north'", ["cold"]),
        ("site", "shop JOIN sites ON site = place WHERE rate > 1", ["south"]),
        ("site", "shop LEFT JOIN sites ON site = place AND rate > 1", ["east", "north", "south"]),
        ("coalesce(region, '-')", "shop LEFT JOIN sites ON site = place AND rate > 1", ["-", "warm"]),
        ("site", "shop WHERE site IN (SELECT place FROM sites WHERE region = 'cold')", ["north"]),
        ("site", "shop WHERE site NOT IN (SELECT place FROM sites) OR member", ["east", "north", "south"]),
        ("site", "shop WHERE EXISTS (SELECT 1 FROM sites WHERE place = site AND rate > 1)", ["south"]),
        ("a.age", "shop a JOIN shop b ON a.user_id = b.user_id AND a.age = b.age WHERE b.age IN (20, 21)", [20, 21]),
    ],
)
def test_the_values_that_remain(key, rest, values):
    (compiled,) = compile_query(f"SELECT {key} AS k, COUNT(*) FROM {rest} GROUP BY 1", ALL).keys
    assert expected(compiled) == values


def test_a_value_that_needs_a_cell_beyond_the_bounds_keeps_its_cell():
    sql = "SELECT month(day), COUNT(*) FROM shop WHERE day >= '2026-02-01' {} GROUP BY 1"
    assert compile_query(sql.format(""), ALL).keys[0].public.to_list() == [1, 2, 3, None]
    assert compile_query(sql.format("AND day < '2026-06-01'"), ALL).keys[0].public.to_list() == [2, 3, None]


def test_a_period_is_a_condition():
    tables = {"shop": replace(TABLES["shop"], given="date_trunc('month', day) = DATE '2026-02-01'")}
    (key,) = compile_query("SELECT day, COUNT(*) FROM shop GROUP BY day", tables).keys
    assert key.public.to_list() == [*(date(2026, 2, day) for day in FEBRUARY), None]


_KEYS = [
    "age", "age % 7", "change", "site", "member", "day", "month(day)", "dayname(day)", "floor(amount / 25)",
    "round(score)", "seen::DATE", "hour(seen)", "minute(seen)", "age + change", "amount > 50", "coalesce(change, 9)",
]  # fmt: skip
_TESTS = [
    "age > 40", "age BETWEEN 10 AND 33", "change IN (-1, 2, 30)", "change IS NULL", "site <> 'north'", "member",
    "day >= '2024-02-01'", "day < '2024-03-01'", "month(day) = 2", "amount <= 75", "amount > 12.5", "score = 0",
    "seen < '2024-02-10 07:30:00'", "seen > '2024-02-01'", "hour(seen) > 11", "age > change * 10", "age % 2 = 0",
]  # fmt: skip
_CONDITIONS = st.recursive(
    st.sampled_from(_TESTS) | st.sampled_from(_TESTS) | expressions("bool", 1),
    lambda inner: st.builds("({}) {} ({})".format, inner, st.sampled_from(["AND", "AND", "OR", "AND NOT"]), inner),
    max_leaves=5,
)
_ROWS = pl.concat([sample_frame(2000), sample_frame(500, hostile=True)]).select(
    pl.col(name).shuffle(seed) for seed, name in enumerate(FACTS)
)


@settings(max_examples=150)
@given(st.lists(st.sampled_from(_KEYS), min_size=1, max_size=2, unique=True), _CONDITIONS)
def test_no_row_loses_its_key(keys, condition):
    sql = f"SELECT COUNT(*) FROM t {{}} GROUP BY {', '.join(keys)}"
    try:
        narrow, wide = (compile_query(sql.format(where), ALL) for where in (f"WHERE {condition}", ""))
    except SqlError:
        assume(False)
    rows = narrow.rows.build({"t": _ROWS.lazy()}).collect()
    for ours, theirs in zip(narrow.keys, wide.keys, strict=True):
        shown = ours.public.gather(rows.select(ours.index).to_series())
        assert shown.to_list() == rows.select(theirs.value).to_series().to_list()
    in_bounds = rows.filter(pl.col(n).is_between(*f.bounds).fill_null(True) for n, f in FACTS.items() if f.bounds)
    for name in {name for key in narrow.keys for name in key.links}:
        members = [key for key in narrow.keys if name in key.links]
        held = in_bounds.select(key.index.alias(str(place)) for place, key in enumerate(members)).rows()
        assert set(held) <= set(zip(*(key.links[name] for key in members), strict=True))
