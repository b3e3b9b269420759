"""Keys that the query rules out stay out of its result, and keys too many to list are chosen privately."""

from datetime import date

import polars as pl
import pytest

from plb_engine import InputError
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.options import RunOptions
from plb_engine.runs.plan import plan_job
from plb_engine.runs.releasing import release
from queries.shop import Shop, orders
from queries.test_against_duckdb import exact, private, with_twins

pytestmark = pytest.mark.usefixtures("quick_ledger")


def values(table):
    return table.select(pl.exclude("^.*_(low|high)$")).rows()


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT day, COUNT(*) FROM shop WHERE month(day) = 1 GROUP BY day ORDER BY day DESC LIMIT 3",
        "SELECT year(day), month(day), COUNT(*) FROM shop WHERE day < '2024-02-01' GROUP BY ALL ORDER BY ALL",
        "SELECT change, age // 20, COUNT(*) FROM shop WHERE change > age // 20 GROUP BY ALL ORDER BY ALL",
        "SELECT site, member, COUNT(*) FROM shop WHERE site = 'north' AND member GROUP BY CUBE (1, 2) ORDER BY ALL",
        "SELECT age, COUNT(*), MEDIAN(amount) FROM shop WHERE age > 500 GROUP BY age",
    ],
)
def test_the_rows_are_duckdbs(sql):
    shop = Shop(orders(2000, nulls=0))
    assert values(private(shop, sql)) == exact(shop, sql).rows()


def test_a_key_that_only_cells_beyond_the_bounds_reach_is_shown_if_they_do():
    rows = orders(500, nulls=0).with_columns(day=pl.when(pl.col("age") > 80).then(date(2024, 12, 1)).otherwise("day"))
    sql = "SELECT month(day), COUNT(*) FROM shop WHERE day >= '2024-02-01' GROUP BY 1 ORDER BY 1"
    assert values(private(Shop(rows), sql)) == exact(Shop(rows), sql).rows()


def test_a_period_shows_its_own_days():
    spec, period = Shop(orders(50), "month").dataset().spec, date(2024, 2, 1)
    batch = QueryBatch.compile(spec, {"q": "SELECT day, COUNT(*) FROM shop GROUP BY day"}, period=period)
    table = release(plan_job(spec, [batch], 1, 1e-6, period), RunOptions(seed=0)).answers["q"].table
    assert table["day"].to_list() == [date(2024, 2, day) for day in range(1, 30)]


def test_too_many_public_cells_become_open_keys():
    shop = Shop(with_twins(orders(20, nulls=0)))
    sql = "SELECT day, age, change, floor(amount), site, COUNT(*) FROM shop GROUP BY ALL ORDER BY ALL"
    assert values(private(shop, sql)) == exact(shop, sql).rows()
    with pytest.raises(InputError, match="delta above 0"):
        shop.dataset().query(sql, 1, 0)
