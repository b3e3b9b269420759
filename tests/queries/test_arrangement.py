"""Neither the order of rows nor their partitioning reaches the totals, or the bytes of a release."""

from dataclasses import replace
from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plb_engine.execution.sizing import Sizes
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.options import RunOptions
from plb_engine.runs.plan import plan_job
from plb_engine.runs.releasing import release
from private_steps import Choose, Keep
from queries.generated import selects, within_people
from queries.shop import UNITS, Shop, hostile_units, orders
from replay import record, replay

pytestmark = pytest.mark.usefixtures("quick_ledger")


def exact_inputs(run):
    def of(step):
        if isinstance(step, Choose):
            return step.penalties.tolist(), step.lengths.tolist()
        return step.support if isinstance(step, Keep) else step.totals.tolist()

    return list(map(of, run.steps))


def in_partitions_of(rows):
    real = Sizes.within
    return mock.patch.object(Sizes, "within", lambda *given: replace(real(*given), partition_rows=rows))


@st.composite
def cases(draw):
    """The numbers are not dyadic, so that adding them as floats would depend on the order."""
    unit = draw(st.sampled_from(list(UNITS)))
    rows = orders(60, draw(st.integers(0, 9))).with_columns(pl.col(pl.Float64) * (np.pi / 4))
    return Shop(rows, unit).plus(draw(hostile_units(unit)).head(150)), draw(selects(unit, wild=True))


@settings(max_examples=20)
@given(cases(), st.sampled_from([10, 1e6]), st.sampled_from(["basic", "gdp"]), st.sampled_from([40, 70]))
def test_shuffled_and_split_rows_give_the_same_totals_and_bytes(case, epsilon, accounting, partition_rows):
    shop, select = case
    shuffled = replace(shop, orders=shop.orders.sample(fraction=1, shuffle=True, seed=0))
    whole = record(lambda: shop.dataset(accounting).query(select.sql(), epsilon, 1e-6))
    assert whole.error is None
    with in_partitions_of(partition_rows):
        split = replay(lambda: shuffled.dataset(accounting).query(select.sql(), epsilon, 1e-6), whole)
    assert exact_inputs(split) == exact_inputs(whole)


@pytest.mark.parametrize("source", within_people("person"))
def test_rows_that_tie_are_chosen_alike_in_any_arrangement(source):
    shop = Shop(orders(60, most_rows=8).with_columns(pl.col("seen", "amount", "score", "age").max().over("user_id")))
    shuffled = replace(shop, orders=shop.orders.sample(fraction=1, shuffle=True, seed=0))
    sql = f"SELECT site, COUNT(amount), SUM(change), COUNT(DISTINCT product) FROM {source} GROUP BY site"
    whole = record(lambda: shop.dataset().query(sql, 1e6))
    assert whole.error is None
    with in_partitions_of(70):
        assert exact_inputs(replay(lambda: shuffled.dataset().query(sql, 1e6), whole)) == exact_inputs(whole)


def test_queries_that_take_turns_over_different_rows_keep_their_own():
    """Grouping leaves rows in a new order each time, so row numbers must not outlive the rows that they count."""
    queries = {
        "first": "SELECT MEDIAN(amount) FROM shop WHERE member",
        "second": """SELECT age, change, SUM(most)
            FROM (SELECT age, change, MAX(amount) AS most FROM shop GROUP BY user_id, age, change) GROUP BY ALL""",
    }
    spec = Shop(orders(2000, most_rows=12)).dataset().spec
    plan = plan_job(spec, [QueryBatch.compile(spec, queries)], 1, 1e-6)
    assert plan.probe is not None
    once, again = (record(lambda: release(plan, RunOptions()).answers) for _ in range(2))
    assert exact_inputs(once) == exact_inputs(again)


def test_small_partitions_are_really_used():
    pieces = []
    with in_partitions_of(40):
        dataset = Shop(orders(60)).dataset()
        dataset.query("SELECT COUNT(*) FROM shop", 1, progress=lambda stage, _, total: pieces.append((stage, total)))
    assert dict(pieces)["Measuring"] > 2
