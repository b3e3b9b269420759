"""The paid check of a job's data: what it finds, what it says, and what it costs."""

from fractions import Fraction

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
