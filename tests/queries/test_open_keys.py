"""Which open keys are shown, and the counts that come from the noisy support that chose them."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from plb_engine import Dataset
from plb_engine.accounting.spend import Family
from plb_engine.execution.cells import OpenKeys
from plb_engine.execution.grid import ONE
from plb_engine.execution.key_weights import count_key_holders, total_support
from plb_engine.execution.partition import Partition
from plb_engine.kernel.sealed import KeptKeys, Noisy
from plb_engine.mechanisms.key_selection import ChosenKeys
from plb_engine.queries.batch import QueryBatch
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.key_counts import _luck, steadied
from plb_sql.facts import UNIT
from plb_sql.query import Rows

pytestmark = pytest.mark.usefixtures("quick_ledger")

COLUMNS = {"item": {"type": "int"}, "x": {"type": "float", "bounds": [0, 1]}}
ITEMS = OpenKeys(Rows("all", {"t": frozenset()}, lambda frames: frames["t"], None), (pl.col("item"),))


def dataset(rows, unit="id", accounting="basic"):
    budget = {"epsilon": 100, "delta": 1e-3, "accounting": accounting}
    return Dataset(rows.with_columns(x=0.5), name="t", unit=unit, columns=COLUMNS, budget=budget)


def answers(rows, aggregates, unit="id", accounting="basic", epsilon=1):
    """The counts `n` of the keys shown, beside their numbers of rows."""
    sql = f"SELECT item, {aggregates} FROM t GROUP BY item"
    table = dataset(rows, unit, accounting).query(sql, epsilon, 1e-6, seed=0).table
    return table.join(rows.group_by("item").agg(truth=pl.len().cast(pl.Int64)), on="item")


def held(table):
    return table["truth"].is_between(table["n_low"], table["n_high"]).mean()


def error(table):
    return ((table["n"] - table["truth"]) ** 2).mean() ** 0.5


def support(rows, cap, found=None):
    totals = total_support(Partition({"t": rows}), ITEMS, found, np.full(cap, ONE // cap))
    return dict(totals.rows())


def everyone_holds(people, items):
    return pl.DataFrame({UNIT: np.repeat(np.arange(people), items), "item": np.tile(np.arange(items), people)})


def test_people_past_the_cap_drop_different_keys():
    supporters = np.array(list(support(everyone_holds(2000, 40), 4).values())) / (ONE // 4)
    assert len(supporters) == 40
    assert supporters.sum() == 2000 * 4
    assert stats.chisquare(supporters).pvalue > 1e-7


def test_the_keys_that_a_person_keeps_follow_from_their_own_rows():
    rows, found = everyone_holds(60, 12).filter(pl.col("item") < 61 - pl.col(UNIT)), pl.DataFrame({"key_0": [0, 1]})
    alone = [support(own, 3, found) for own in rows.partition_by(UNIT)]
    expected = {item: sum(each.get(item, 0) for each in alone) for item in range(2, 12)}
    # One other person's id can make all the ids text.
    for table in (rows, rows.sample(fraction=1, shuffle=True, seed=0), rows.cast({UNIT: pl.String})):
        assert support(table, 3, found) == expected


def test_people_are_counted_by_the_keys_that_they_have_left():
    rows = everyone_holds(7, 7).filter(pl.col("item") <= pl.col(UNIT))
    counts = count_key_holders(Partition({"t": rows}), ITEMS, pl.DataFrame({"key_0": [0]}))
    assert counts.tolist() == [1, 1, 2, 2] + [0] * 10


def test_the_commonest_keys_are_found_among_hundreds_for_each_person():
    """With a hundred keys each, these people would give the ten a support of 20, and the threshold is over 30."""
    rare = np.random.default_rng(0).integers(10, 30_000, (1200, 600))
    items = np.hstack([np.tile(np.arange(10), (1200, 1)), rare])
    rows = pl.DataFrame({"id": np.repeat(np.arange(1200), 610), "item": items.ravel()})
    table = dataset(rows).query("SELECT item FROM t GROUP BY item", 1, 1e-6, seed=0).table
    assert table["item"].to_list() == list(range(10))


@pytest.mark.parametrize(
    ("family", "noise"), [(Family.GAUSSIAN, stats.norm()), (Family.LAPLACE, stats.laplace(0, 0.5**0.5))]
)
def test_the_lower_end_misses_one_in_forty_of_the_keys_that_pass(family, noise):
    leads = np.array([0.2, 1, 2, 2.7, 3, 5, 40])
    luck = _luck(leads, family)
    is_finite = np.isfinite(luck)
    misses = noise.sf(luck[is_finite]) / noise.sf((luck - leads)[is_finite])
    assert misses == pytest.approx(0.025, rel=0.01)
    assert np.all(noise.sf(20 + leads[~is_finite]) / noise.sf(20) > 0.025)


@pytest.mark.parametrize("aggregates", ["COUNT(*) AS n", "COUNT(*) AS n, AVG(x)"])
@pytest.mark.parametrize(("accounting", "epsilon", "size"), [("basic", 1, 11), ("gdp", 1, 17), ("basic", 1, 60)])
def test_intervals_hold_on_the_keys_shown_though_most_lie_under_the_threshold(aggregates, accounting, epsilon, size):
    size = size if "AVG" not in aggregates else round(size * (1.6 if accounting == "basic" else 1.3))
    rows = pl.DataFrame({"item": np.repeat(np.arange(20_000 if size < 50 else 2000), size)})
    table = answers(rows, aggregates, "row", accounting, epsilon)
    assert 200 < table.height <= 4000
    assert held(table) > 0.92


def test_a_count_of_rows_gets_the_whole_budget_and_so_do_its_keys():
    table = answers(pl.DataFrame({"item": np.repeat(np.arange(3000), 22)}), "COUNT(*) AS n", "row")
    assert table.height > 2990
    assert error(table) == pytest.approx(2**0.5, rel=0.12)


def test_support_is_no_count_where_a_limit_of_one_row_is_false():
    rows = pl.DataFrame({"id": np.repeat(np.arange(6000), 3)}).with_columns(item=pl.col("id") % 4)
    budget = {"epsilon": 1, "delta": 1e-6}
    data = Dataset(
        rows, name="t", unit="id", columns={"item": COLUMNS["item"]}, budget=budget, contribution={"max_rows": 1}
    )
    table = data.query("SELECT item, COUNT(*) AS n FROM t GROUP BY item", 1, 1e-6, seed=0).table
    assert table.height == 4
    assert table["n_high"].min() >= 4500


def test_two_measurements_of_a_count_beat_either():
    table = answers(pl.DataFrame({"item": np.repeat(np.arange(4000), 80)}), "COUNT(*) AS n, AVG(x)", "row", "gdp")
    batch = QueryBatch.compile(
        dataset(table, "row", "gdp").spec, {"q": "SELECT item, COUNT(*), AVG(x) FROM t GROUP BY 1"}
    )
    alone = 4.365 / float(batch.steps[0].share) ** 0.5
    assert error(table) < 0.94 * alone


@pytest.mark.parametrize(
    ("sql", "steps"),
    [
        ("SELECT item, COUNT(*) FROM t GROUP BY item", 1),
        ("SELECT item, COUNT(*) FILTER (x > 0) FROM t GROUP BY item", 2),
        ("SELECT item, COUNT(*) FROM t GROUP BY ROLLUP (item)", 2),
        ("SELECT item, SUM(COUNT(*)) OVER () FROM t GROUP BY item", 2),
    ],
)
def test_counts_that_are_added_up_or_filtered_are_measured_apart(sql, steps):
    batch = QueryBatch.compile(dataset(pl.DataFrame({"item": [1]}), "row").spec, {"q": sql})
    assert len(batch.steps) == steps
    assert sum(step.share for step in batch.steps) == 1


def test_support_steadies_counts_of_people():
    random = np.random.default_rng(0)
    ids = np.repeat(np.arange(150_000), random.geometric(1 / 8, 150_000))
    rows = pl.DataFrame({"id": ids, "item": (30_000 ** random.random(len(ids))).astype(int)}).unique(
        maintain_order=True
    )
    guided = answers(rows, "COUNT(DISTINCT id) AS n", accounting="gdp")
    apart = answers(rows, "COUNT(DISTINCT id) FILTER (x > 0) AS n", accounting="gdp")
    assert guided.height > 1.05 * apart.height
    assert (guided["n"] - guided["truth"]).abs().median() < 0.8 * (apart["n"] - apart["truth"]).abs().median()
    assert held(guided) > 0.9


def test_a_key_unlike_the_others_keeps_its_own_interval():
    """All have the same support, but every hundredth owes it to people with many keys."""
    random, is_odd = np.random.default_rng(0), np.arange(20_000) % 100 == 0
    truth = np.where(is_odd, 500.0, 100.0)
    kept = KeptKeys(pl.DataFrame(), Noisy(random.normal(50, 3, len(truth)), 3.0), 20.0)
    selection = ChosenKeys(kept.keys, kept.support.values, np.zeros(len(truth), int), [kept], Family.GAUSSIAN, 0)
    noisy = random.normal(truth, 40)
    estimate = steadied(Estimate(noisy, noisy - 1.96 * 40, noisy + 1.96 * 40), 40, selection)
    assert np.std((estimate.value - truth)[~is_odd]) < 30
    assert np.mean(((estimate.low <= truth) & (truth <= estimate.high))[is_odd]) > 0.85
    assert np.all((estimate.low <= estimate.value) & (estimate.value <= estimate.high))
