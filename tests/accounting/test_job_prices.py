"""Under `rdp` a job pays for its steps: never less than its draws cost, and not much more."""

from dataclasses import replace
from fractions import Fraction

import polars as pl
import pytest

from plb_engine import Dataset, EngineBug, Limit
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.options import RunOptions
from plb_engine.runs.plan import plan_job
from plb_engine.runs.releasing import release
from replay import check_neighbours

BUDGET = {"epsilon": 1e12, "delta": 1e-3, "accounting": "rdp"}
PERSON = pl.int_range(900, eager=True)
ROWS = pl.DataFrame({"id": PERSON, "x": PERSON % 100, "g": PERSON % 3, "h": PERSON % 2})
DIRTY = pl.concat([ROWS, ROWS.head(300).with_columns(x=pl.lit(999, pl.Int64))[[*range(300)] * 9]])
TEN = [f"SELECT COUNT(*) FROM t WHERE x > {least}" for least in range(10)]
OVERLAPPING = [f"SELECT COUNT(*), SUM(x) FROM t GROUP BY {keys}" for keys in ("g", "h", "g, h", "x // 50")]
MEDIAN = ["SELECT MEDIAN(x) FROM t"]
QUANTILES = ["SELECT g, QUANTILE_CONT(x, [0.05, 0.5, 0.9]), MAX(x) FROM t GROUP BY g", "SELECT MIN(x) FROM t"]


def plan(rows, queries, epsilon, delta, **settings):
    columns = {name: {"type": "int", "bounds": [0, most]} for name, most in (("x", 99), ("g", 2), ("h", 1))}
    spec = Dataset(rows, name="t", budget=BUDGET, columns=columns, **{"unit": "id"} | settings).spec
    return plan_job(spec, [QueryBatch.compile(spec, dict(zip("abcdefghij", queries, strict=False)))], epsilon, delta)


@pytest.mark.parametrize(
    ("queries", "delta", "unit", "most"),
    [(TEN, 0, "row", 0.11), (TEN, 0, "id", 0.11), (MEDIAN, 1e-6, "row", 0.73), (MEDIAN, 0, "row", 0.26)],
)
def test_the_price_is_a_share_of_what_the_whole_guarantee_would_cost(queries, delta, unit, most):
    cost, limit = plan(ROWS, queries, 1, delta, unit=unit).cost, Limit(**BUDGET)
    assert most * 0.8 < limit.price(cost).amount / limit.price(replace(cost, rho=None)).amount < most


@pytest.mark.parametrize(
    ("queries", "settings", "epsilon", "delta"),
    [
        (OVERLAPPING, {}, 3, 0),
        (QUANTILES, {}, 3, 1e-6),
        (MEDIAN, {"contribution": {"max_rows": 1}}, 9, 1e-6),
        (MEDIAN, {"contribution": {"max_rows": 10}}, 1e6, 0),
    ],
)
def test_the_draws_cost_no_more_than_the_price_when_every_later_look_is_needed(queries, settings, epsilon, delta):
    def run(rows):
        return release(plan(rows, queries, epsilon, delta, **settings), RunOptions()).answers

    check_neighbours(run, DIRTY, DIRTY.filter(pl.col("id") != 7))


def test_the_meter_stops_a_run_whose_price_was_too_low():
    planned = plan(ROWS, TEN, 1, 0, unit="row")
    with pytest.raises(EngineBug, match="more rho"):
        release(replace(planned, cost=replace(planned.cost, rho=planned.cost.rho * Fraction(4, 5))), RunOptions())
