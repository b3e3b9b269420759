"""The paid check of a job's data: what it finds, what it says, and what it costs."""

from fractions import Fraction

import duckdb
import numpy as np
import polars as pl
import pytest

from plb_engine import Dataset
from plb_engine.accounting.spend import Family, Spend
from plb_engine.dataset.sources import open_source
from plb_engine.execution.loading import load
from plb_engine.kernel.context import Context
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.meter import Meter
from plb_engine.noise.source import noise_source
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.health import HEALTH
from plb_engine.runs.plan import plan_job

NUMBER = {"type": "int", "bounds": [0, 110]}


def dataset(rows, unit="row", **more):
    columns = {name: NUMBER for name in rows.columns if name != "id"}
    return Dataset(rows, name="t", unit=unit, budget={"epsilon": 1e9, "delta": 0.01}, columns=columns, **more)


def planned(data, sql):
    return plan_job(data.spec, [QueryBatch.compile(data.spec, {"q": sql})], 1, 0)


def checks(data, sql, runs, whole=None):
    """What each of many seeded checks finds, and the share of the job that it takes."""
    plan, draws, whole = planned(data, sql), Draws(noise_source(seed=0)), whole or Spend(Family.LAPLACE, Fraction(1))
    with load(plan.reading({"t": open_source(data.spec.main)}), lambda *_: None) as rows:
        for _ in range(runs):
            context = Context(rows, Meter(draws, whole))
            answer = plan.parts[-1].run(context, whole.share(Fraction(3, 100)))[HEALTH]
            yield answer.details["data_warnings"], 1 - context.remaining.amount / whole.amount


def coded(rows, every):
    return np.where(np.arange(rows) % every, 40, 999)


@pytest.mark.parametrize(("rows", "every"), [(3000, 5), (3000, 15), (50_000, 200)])
def test_a_few_hundred_clamped_cells_are_noticed_whatever_their_share(rows, every):
    runs = checks(dataset(pl.DataFrame({"age": coded(rows, every)})), "SELECT AVG(age) FROM t", 60)
    assert sum([each["problem"] for each in found] == ["clamped"] for found, _ in runs) >= 54


def test_one_dirty_cell_among_a_person_s_many_is_noticed():
    rows = pl.DataFrame({"id": np.repeat(np.arange(400), 50), "age": coded(20_000, 50)})
    assert all(found for found, _ in checks(dataset(rows, "id"), "SELECT AVG(age) FROM t", 20))


@pytest.mark.parametrize("whole", [Spend(Family.LAPLACE, Fraction(1)), Spend(Family.GAUSSIAN, Fraction(1, 18))])
def test_figures_hold_when_the_same_rows_are_dirty_in_several_columns(whole):
    rows = pl.DataFrame(dict.fromkeys("abc", coded(6000, 5)))
    runs = checks(dataset(rows), "SELECT SUM(a), SUM(b), SUM(c) FROM t", 100, whole)
    found = pl.DataFrame([each for some, _ in runs for each in some])
    assert found.height > 290
    assert found["share"].mean() == pytest.approx(0.2, abs=0.005)
    assert 0.9 < ((found["low"] <= 0.2) & (found["high"] >= 0.2)).mean() < 0.995


def test_clean_data_is_seldom_accused_or_looked_at_twice():
    runs = list(checks(dataset(pl.DataFrame({"age": [40] * 100})), "SELECT AVG(age) FROM t", 1000))
    assert sum(bool(found) for found, _ in runs) <= 3
    assert 10 < sum(spent > Fraction(3, 100) for _, spent in runs) < 45


def test_with_nothing_to_check_the_query_gets_the_whole_budget():
    data = dataset(pl.DataFrame({"age": [40] * 100}))
    assert [spend.amount for _, spend in planned(data, "SELECT COUNT(*) FROM t").spends()] == [1]
    assert [spent for _, spent in checks(data, "SELECT COUNT(*) FROM t", 1)] == [0]


def crowd():
    """A fifth of the people have 12 rows and high values, all of their own; the rest have 2 rows and low ones."""
    ids = np.repeat(np.arange(5000), np.where(np.arange(5000) < 1000, 12, 2))
    random, row = np.random.default_rng(0), np.arange(len(ids))
    x = np.where(ids < 1000, random.integers(80, 111, len(ids)), random.integers(0, 20, len(ids)))
    return pl.DataFrame({"id": ids, "x": x, "k": row % 100, "y": random.integers(0, 111, len(ids))})


@pytest.mark.usefixtures("quick_ledger")
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT COUNT(*) FROM t",
        "SELECT SUM(x) FROM t",
        "SELECT AVG(x) FROM t",
        "SELECT VAR_POP(x) FROM t",
        "SELECT MEDIAN(x) FROM t",
        "SELECT COUNT(*) FILTER (x > 50) FROM t",
        "SELECT COUNT(DISTINCT x * 100000 + k * 1000 + y) FROM t",
        "SELECT COUNT(*) FROM t a JOIN t b USING (id)",
        "SELECT SUM(n) FROM (SELECT id, COUNT(*) AS n FROM t GROUP BY id)",
    ],
)
def test_intervals_allow_for_people_above_max_rows(sql):
    t = crowd()
    ((truth,),) = duckdb.from_arrow(t.to_arrow()).query("t", sql).fetchall()
    results = [dataset(t, "id", contribution={"max_rows": 4}).query(sql, 1, seed=seed) for seed in range(5)]
    assert all("max_rows" in warning for each in results for warning in each.warnings[:1] or [""])
    values, lows, highs = np.array([each.table.row(0) for each in results]).T
    assert abs(np.median(values) / truth - 1) > 0.02
    assert np.sum((lows <= truth) & (truth <= highs)) >= 4


@pytest.mark.usefixtures("quick_ledger")
def test_a_false_limit_widens_only_what_it_can_move():
    data = dataset(crowd(), "id", contribution={"max_rows": 4})
    for sql in ("SELECT COUNT(DISTINCT id) FROM t", "SELECT COUNT(*) FROM (SELECT id FROM t GROUP BY id)"):
        _, low, high = data.query(sql, 1, seed=0).table.row(0)
        assert high - low < 12
    _, low, high = data.query("SELECT SUM(x) FILTER (x < 50) FROM t", 1, seed=0).table.row(0)
    assert high < 4 * low  # Heavy people add nothing to it; all their lost rows would add ten times as much.
    result = data.query("SELECT COUNT(*) FROM t", 1, seed=0)
    assert result.table.item(0, 0) == pytest.approx(12_000, abs=30)
    assert 20_000 < result.table.item(0, 2) < 28_000
    assert result.details["bounding"][0]["share_lost"] == pytest.approx(0.4, abs=0.05)


@pytest.mark.usefixtures("quick_ledger")
def test_a_true_limit_gives_no_warning_and_synthesis_tells_of_a_false_one():
    rows = crowd().select("id", "k")
    assert not dataset(rows, "id", contribution={"max_rows": 12}).query("SELECT COUNT(*) FROM t", 9, seed=0).warnings
    made = dataset(rows, "id", contribution={"max_rows": 4}).synthesize(3, mechanism="independent", seed=0)
    assert "of the units of t have more rows than `max_rows`" in made.warnings[0]
