import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from plb_engine.api import Dataset
from plb_engine.jobs.job import Job

SQL = "SELECT cell, COUNT(*) AS n, AVG(x) AS mean FROM t GROUP BY cell"


def write_job(unit, epsilon=1, delta=0):
    columns = {"cell": {"type": "int", "bounds": [1, 100]}, "x": {"type": "float", "bounds": [0, 10]}}
    dataset = {"name": "t", "source": "t.parquet", "unit": unit, "budget": {"epsilon": 99, "delta": 1e-3}}
    Path("d.yaml").write_text(json.dumps({**dataset, "columns": columns}))
    job = {"dataset": "d.yaml", "budget": {"epsilon": epsilon, "delta": delta}, "queries": {"q": SQL}}
    Path("job.yaml").write_text(json.dumps(job))


def margins(summary):
    return {error.output: error.margin for error in summary.forecast.errors}


@pytest.mark.parametrize(("unit", "delta", "rows"), [("row", 0, 500_000), ("id", 0, 50_000), ("id", 1e-6, 50_000)])
def test_predicted_error_is_near_the_error_observed(unit, delta, rows):
    write_job(unit, delta=delta)
    predicted = margins(Job.from_yaml("job.yaml").plan(rows))
    random = np.random.default_rng(1)
    person = np.repeat(np.arange(rows), random.geometric(1 / 5, rows))[:rows]
    home = random.integers(1, 101, rows)
    cell = np.where(random.random(rows) < 0.5, home[person], random.integers(1, 101, rows))
    table = pl.DataFrame({"id": person, "cell": cell, "x": 10 * random.beta(2, 2, rows)})
    table.write_parquet("t.parquet")
    truth = table.group_by("cell").agg(n=pl.len(), mean=pl.mean("x")).sort("cell")
    runs = [Dataset.from_yaml("d.yaml").query(SQL, 1, delta, seed=seed).table.head(100) for seed in range(3)]
    for output, margin in predicted.items():
        observed = np.quantile([np.abs(run[output].to_numpy() - truth[output].to_numpy()) for run in runs], 0.95)
        # For people, intervals also allow for what bounding may have lost, so they are wider than the usual error.
        assert 0.7 < margin / observed < (2 if unit == "row" else 3), output


def test_the_epsilon_found_just_meets_the_target(plb):
    write_job("row")
    plan = json.loads(plb("plan", "job.yaml", "--rows", 10_000, "--target-error", "mean=0.02", "--json").out)
    assert [error["output"] for error in plan["expected_errors"]] == ["n", "mean"]
    for factor, is_met in ((1, True), (0.8, False)):
        write_job("row", plan["epsilon_needed"] * factor)
        assert (margins(Job.from_yaml("job.yaml").plan(10_000))["mean"] <= 0.02) == is_met


def test_a_plan_says_what_it_assumed_and_what_is_out_of_reach(plb):
    write_job("id")
    shown = plb("plan", "job.yaml", "--rows", 900, "--people", 300, "--target-error", "1e-9%").out
    assert all(text in shown for text in ("900 made-up rows, from 300 people", "No epsilon up to"))


@pytest.mark.parametrize("options", [("--target-error", "lots"), ("--target-error", "y=1"), ("--people", 99)])
def test_bad_options_are_refused(plb, options):
    write_job("id")
    assert plb("plan", "job.yaml", "--rows", 50, *options).code == 2
