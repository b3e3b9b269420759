import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from plb_engine.api import Dataset
from plb_engine.jobs.job import Job

SQL = "SELECT cell, COUNT(*) AS n, AVG(x) AS mean FROM t GROUP BY cell"


def write_job(unit, epsilon=1, delta=0, sql=SQL):
    columns = {"cell": {"type": "int", "bounds": [1, 100]}, "x": {"type": "float", "bounds": [0, 10]}}
    dataset = {"name": "t", "source": "t.parquet", "unit": unit, "budget": {"epsilon": 99, "delta": 1e-3}}
    Path("d.yaml").write_text(json.dumps({**dataset, "columns": columns}))
    job = {"dataset": "d.yaml", "budget": {"epsilon": epsilon, "delta": delta}, "queries": {"q": sql}}
    Path("job.yaml").write_text(json.dumps(job))


def margins(summary):
    return {error.output: error.margin for error in summary.forecast.errors}


@pytest.mark.parametrize(
    ("unit", "delta", "rows", "end"),
    [("row", 0, 500_000, "margin"), *(("id", d, 50_000, end) for d in (0, 1e-6) for end in ("least_margin", "margin"))],
)
def test_each_end_of_the_range_is_near_the_error_among_such_people(unit, delta, rows, end):
    write_job(unit, delta=delta)
    errors = Job.from_yaml("job.yaml").plan(rows).forecast.errors
    random, is_tidy = np.random.default_rng(1), end == "least_margin"
    person = np.repeat(np.arange(rows), 5 if is_tidy else random.geometric(1 / 5, rows))[:rows]
    home = random.integers(1, 101, rows)
    cell = np.where(random.random(rows) < (1 if is_tidy else 0.5), home[person], random.integers(1, 101, rows))
    table = pl.DataFrame({"id": person, "cell": cell, "x": 10 * random.beta(2, 2, rows)})
    table.write_parquet("t.parquet")
    truth = table.group_by("cell").agg(n=pl.len(), mean=pl.mean("x")).sort("cell")
    runs = [Dataset.from_yaml("d.yaml").query(SQL, 1, delta, seed=seed).table.head(100) for seed in range(5)]
    for each in errors:
        observed = np.quantile([(run[each.output] - truth[each.output]).abs() for run in runs], 0.95)
        assert 0.75 < getattr(each, end) / observed < 2, each.output
        assert (each.least_margin == each.margin) == (unit == "row")


def test_a_median_is_forecast_by_its_error():
    sql, random = "SELECT cell, MEDIAN(x) AS m FROM t GROUP BY cell", np.random.default_rng(1)
    write_job("row", sql=sql)
    table = pl.DataFrame({"cell": random.integers(1, 101, 50_000), "x": random.uniform(0, 10, 50_000)})
    table.write_parquet("t.parquet")
    truth = table.group_by("cell").agg(pl.median("x")).sort("cell")["x"]
    runs = [Dataset.from_yaml("d.yaml").query(sql, 1, 0, seed=seed).table.head(100) for seed in range(5)]
    observed = np.quantile([(run["m"] - truth).abs() for run in runs], 0.95)
    assert 0.75 < margins(Job.from_yaml("job.yaml").plan(50_000))["m"] / observed < 1.5


@pytest.mark.parametrize(
    ("sql", "is_known"),
    [
        ("SELECT COUNT(*) AS n FROM t", True),
        ("SELECT COUNT(*) AS n FROM t GROUP BY cell", True),
        ("SELECT cell, COUNT(*) AS n FROM t GROUP BY ROLLUP(cell) ORDER BY n DESC LIMIT 3", True),
        ("SELECT COUNT(*) AS n FROM t HAVING COUNT(*) < 0", False),
        ("SELECT cell, COUNT(*) AS n FROM t GROUP BY cell HAVING COUNT(*) < 0", False),
    ],
)
def test_answers_whose_rows_are_hard_to_match_with_the_truth(sql, is_known):
    write_job("row", sql=sql)
    margin = margins(Job.from_yaml("job.yaml").plan(5_000))["n"]
    assert 2 <= margin <= 10 if is_known else margin is None


def test_a_target_for_people_gives_a_range_of_epsilons():
    write_job("id")
    summary = Job.from_yaml("job.yaml").plan(5_000).assuming(target_error="n=5")
    least, most = summary.forecast.least_epsilon_needed, summary.forecast.epsilon_needed
    assert least < most
    assert f"about {least:g} to {most:g}" in repr(summary)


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


def test_the_plan_of_an_evaluation_shows_no_internal_name(plb):
    shown = plb("plan", Path(__file__).parents[2] / "data/evaluation/private.yaml").out
    assert "evaluation: units" in shown and "__" not in shown
