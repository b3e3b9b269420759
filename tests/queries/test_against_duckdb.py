"""At epsilon 1e6, answers are DuckDB's."""

import math

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queries.generated import selects
from queries.shop import UNITS, Shop, orders

pytestmark = pytest.mark.usefixtures("quick_ledger")

# The noise left at epsilon 1e6, for values of size 200 and a few rows a person.
_TOLERANCES = {"COUNT": 0, "SUM": 2, "AVG": 1, "MEDIAN": 0.01, "QUANTILE": 0.01, "MIN": 0.01, "MAX": 0.01}
_DATABASE = duckdb.connect(config={"threads": 1})
_DATABASE.execute("SET TimeZone = 'UTC'")
_DATABASE.execute("CREATE MACRO clamp(x, low, high) AS CASE WHEN x < low THEN low WHEN x > high THEN high ELSE x END")


def exact(shop, sql):
    if shop.unit == "month":
        shop = Shop(shop.orders.drop_nulls("day"), shop.unit)
    for name, frame in {"shop": shop.orders, "visits": shop.visits, "sites": shop.sites}.items():
        _DATABASE.register(name, frame.to_arrow())
    return pl.DataFrame(_DATABASE.sql(sql))


def private(shop, sql):
    return shop.dataset().query(sql, 1e6, seed=0).table


def with_twins(rows):
    """No key is then one unit's alone, so none is withheld."""
    return pl.concat([rows, rows.with_columns(-pl.col("user_id"))])


def by_key(table):
    names = [name for name in table.columns if name[0] in "kg"]
    keys = table.select(names).with_columns(pl.col(pl.Float64, pl.Decimal).cast(pl.Float64).round(9))
    rows = dict(zip(keys.rows() if names else [()], table.iter_rows(named=True), strict=True))
    assert len(rows) == table.height
    return rows


def assert_agrees(aggregate, truth, value, low, high):
    function = aggregate.split("(")[0].split("_")[0]
    truth = 0 if truth is None and function == "SUM" else truth
    if truth is None or not math.isfinite(truth):
        # A spread of exactly zero, which leaves a regression undefined, cannot be told from a tiny one.
        assert value is None or function in ("CORR", "REGR")
    elif function in _TOLERANCES:
        assert value == pytest.approx(float(truth), abs=_TOLERANCES[function])
    elif value is not None or function not in ("CORR", "REGR"):
        reach = math.inf if None in (low, high) else 5 * (high - low)
        assert value == pytest.approx(truth, abs=reach + 1e-3, rel=1e-3)


@st.composite
def cases(draw):
    unit = draw(st.sampled_from(list(UNITS)))
    select, rows = draw(selects(unit)), orders(draw(st.sampled_from([40, 3, 300])), draw(st.integers(0, 9)))
    return Shop(rows if select.has_only_listed_keys else with_twins(rows), unit), select


@settings(max_examples=100)
@given(cases())
def test_generated_queries(case):
    shop, select = case
    truths, answers = by_key(exact(shop, select.sql())), by_key(private(shop, select.sql()))
    assert truths.keys() <= answers.keys()
    for key, answer in answers.items():
        for position, aggregate in enumerate(select.aggregates):
            name = f"a{position}"
            truth = truths[key][name] if key in truths else 0 if aggregate.startswith("COUNT") else None
            assert_agrees(aggregate, truth, *(answer[name + end] for end in ("", "_low", "_high")))


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT VAR_POP(amount), VAR_SAMP(score), STDDEV_POP(age), STDDEV_SAMP(balance) FROM shop",
        """SELECT COVAR_POP(amount + age, age), COVAR_SAMP(score - change, change), CORR(amount - age, age),
            REGR_SLOPE(score + change, change), REGR_INTERCEPT(age + change, change) FROM shop""",
        "SELECT SUM(amount * age) / SUM(age), 100 * COUNT_IF(member) / COUNT(*), MAX(age) - MIN(age) FROM shop",
        "SELECT change, COUNT(*) AS n FROM shop GROUP BY 1 HAVING n > 55 ORDER BY n DESC, change LIMIT 4 OFFSET 1",
        "SELECT product, AVG(amount) AS m FROM shop GROUP BY 1 HAVING MIN(age) < 30 ORDER BY m DESC",
        "SELECT DISTINCT product, member FROM shop ORDER BY ALL",
        "SELECT site, QUANTILE_DISC(day, 0.5), MIN(day) FROM shop GROUP BY site ORDER BY site NULLS FIRST",
        "SELECT n * 2 FROM (SELECT site, COUNT(*) AS n FROM shop GROUP BY site) WHERE n > 100 ORDER BY n",
        """SELECT region, SUM(amount * rate) FROM shop JOIN sites ON place = site
            GROUP BY ROLLUP (region) ORDER BY region""",
    ],
)
def test_whole_tables_in_order(sql, unit):
    shop = Shop(orders(300), unit)
    truth, answer = exact(shop, sql), private(shop, sql).select(pl.exclude("^.*_(low|high)$"))
    assert answer.shape == truth.shape
    for ours, theirs in zip(answer.rows(), truth.rows(), strict=True):
        assert ours == tuple(pytest.approx(cell, rel=2e-3) if isinstance(cell, float) else cell for cell in theirs)


@pytest.mark.parametrize("unit", UNITS)
def test_quantiles_over_open_keys_take_the_very_rows(unit):
    shop = Shop(with_twins(orders(12)), unit)
    sql = """SELECT product, MEDIAN(score), QUANTILE_CONT(amount, 0.3), MIN(age) FILTER (WHERE age > 90)
        FROM shop GROUP BY ROLLUP (product) ORDER BY GROUPING(product), product"""
    answer = private(shop, sql).select(pl.exclude("^.*_(low|high)$"))
    assert answer.rows() == [pytest.approx(row, abs=0.002) for row in exact(shop, sql).rows()]


def test_a_median_is_found_under_a_heavy_tail_with_no_bounds():
    rows = orders(2000)
    shop = Shop(rows.with_columns(balance=np.random.default_rng(0).lognormal(5, 4, rows.height)), "row")
    sql = "SELECT MEDIAN(balance) FROM shop"
    assert private(shop, sql).item(0, 0) == pytest.approx(exact(shop, sql).item(), rel=1e-3)


@pytest.mark.parametrize("sql", ["AVG(clamp(balance + 50, 0, 1e11))", "STDDEV(balance + 1e6)"])
def test_intervals_allow_for_rounding_to_the_grid(sql):
    shop = Shop(orders(5000), "row")
    _, low, high = private(shop, f"SELECT {sql} FROM shop").row(0)
    assert low <= exact(shop, f"SELECT {sql} FROM shop").item() <= high
