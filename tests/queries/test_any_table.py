"""What holds for every query on every table, however hostile or empty."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queries.generated import selects
from queries.shop import UNITS, Shop, hostile_units, orders
from replay import record

pytestmark = pytest.mark.usefixtures("quick_ledger")


@st.composite
def cases(draw):
    """Hostile units come in pairs, so that their keys can be shown."""
    unit = draw(st.sampled_from(list(UNITS)))
    shop = Shop(orders(draw(st.sampled_from([0, 1, 50]))), unit)
    for user_id in range(draw(st.integers(0, 2))):
        rows = draw(hostile_units(unit, 1000 + user_id)).head(40)
        shop = shop.plus(pl.concat([rows, rows.with_columns(-pl.col("user_id"))]))
    return shop, draw(selects(unit, wild=True))


@settings(max_examples=60)
@given(cases(), st.sampled_from([1e6, 1, 1e-9, 1e11]))
def test_no_table_raises_or_warns_and_each_value_lies_in_its_interval(case, epsilon):
    shop, select = case
    run = record(lambda: shop.dataset().query(select.sql(), epsilon, 1e-6).table)
    assert (run.error, run.warnings, run.stderr) == (None, [], "")
    for name in (f"a{position}" for position in range(len(select.aggregates))):
        outside = (pl.col(name) < pl.col(f"{name}_low")) | (pl.col(name) > pl.col(f"{name}_high"))
        assert run.value.filter(outside).is_empty()


@pytest.mark.parametrize("unit", UNITS)
def test_when_no_key_passes_the_table_is_empty(unit):
    sql = "SELECT product, COUNT(*), SUM(balance), MEDIAN(age), COUNT(DISTINCT age) FROM shop GROUP BY product"
    run = record(lambda: Shop(orders(5), unit).dataset().query(sql, 0.1, 1e-9).table)
    assert (run.error, run.warnings, run.value.shape) == (None, [], (0, 13))


@pytest.mark.parametrize("unit", ["row", "person"])
@pytest.mark.parametrize(
    "value", ["exp(amount * 2)", "clamp(amount, 0, 1e-320)", "clamp(amount, -1e300, 1e300) * 1e297"]
)
def test_extreme_bounds_raise_nothing(unit, value):
    sql = f"SELECT SUM(x), AVG(x), STDDEV(x), CORR(x, age), MEDIAN(x) FROM (SELECT {value} AS x, age FROM shop)"
    run = record(lambda: Shop(orders(50), unit).dataset().query(sql, 100))
    assert (run.error, run.warnings) == (None, [])
