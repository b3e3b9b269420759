"""Everything from Python, with frames and dicts in place of files."""

import json

import numpy as np
import polars as pl
import pytest

import plb_engine as plb

RANDOM = np.random.default_rng(0)
ROWS = pl.DataFrame({"sample_id": range(600), "site": ["north", "south"] * 300, "target": RANDOM.integers(0, 2, 600)})
ROWS = ROWS.with_columns(prediction=pl.col("target") * 0.3 + RANDOM.random(600) * 0.7, ward=pl.col("sample_id") % 3)
COLUMNS = {
    "site": {"values": ["north", "south"]},
    "target": {"values": [0, 1]},
    "ward": {"type": "int", "bounds": [0, 2]},
}
SETTINGS = {"name": "t", "unit": "sample_id", "budget": {"epsilon": 10, "delta": 1e-5}, "columns": COLUMNS}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return plb.Dataset(ROWS, **SETTINGS)


def test_a_plot_has_each_value_and_its_interval(data):
    result = data.query('SELECT site, ward, COUNT(*) AS "a.n", AVG(ward) AS m FROM t GROUP BY ALL', 1)
    assert len(result.plot().to_dict()["vconcat"]) == 2
    chart = result.plot("a.n", by="site").to_dict()
    (rows,) = chart["datasets"].values()
    drawn = [(row["x"], row["value"], row["value_low"], row["value_high"]) for row in rows]
    assert drawn == result.table.select("site", "a.n", "a.n_low", "a.n_high").rows()
    assert chart["layer"][0]["encoding"]["y2"] == {"field": "value_high"}
    with pytest.raises(plb.InputError, match="Did you mean"):
        result.plot("an")


def test_a_balance_prints_as_decimals(data):
    assert "epsilon_spent=0.1, epsilon_remaining=9.9" in repr(data.query("SELECT COUNT(*) FROM t", 0.1, 0).balance)


def test_a_job_takes_its_keys_and_a_dataset_either_way(data):
    keys = {"budget": {"epsilon": 1}, "dialect": "tsql", "queries": {"n": "SELECT TOP 1 COUNT(*) AS n FROM t"}}
    first = plb.Job({"dataset": data, **keys}).run()
    again = plb.Job({"dataset": {"source": ROWS, **SETTINGS}, **keys}).run()
    assert again.results["n"].is_repeat
    assert pl.read_csv("reports/n.csv").equals(first.results["n"].table)


def test_an_evaluation_of_a_frame_is_that_of_its_file(data, tmp_path):
    ROWS.write_csv("p.csv")
    given = {"target_column": "target", "prediction_columns": ["prediction"]}
    found = [
        plb.run_evaluation({"task": "predictions", "input": {"path": table, **given}}).receipt["shareable"]
        for table in ("p.csv", ROWS, ROWS.to_pandas())
    ]
    assert found[0]["evaluation"] == found[1]["evaluation"] == found[2]["evaluation"]
    privacy = {"mode": "dp", "dataset": {"source": ROWS, **SETTINGS}, "epsilon": 1}
    outcome = plb.run_evaluation({"task": "predictions", "input": {"path": ROWS, **given}, "privacy": privacy})
    assert data.balance().entries == 1
    assert "south" not in json.dumps(outcome.receipt["local"]["config_snapshot"])
    assert not list(tmp_path.glob("plb-spill-*"))


def test_a_comparison_takes_frames_and_dicts(data):
    worse = ROWS.with_columns(prediction=pl.col("prediction").shuffle(0))
    exact = plb.compare(worse.to_dict(as_series=False), ROWS, resamples=100, permutations=100).receipt["shareable"]
    assert (exact["model_a"]["name"], exact["n_samples"]) == ("a", 600)
    plb.compare(worse, ROWS, dataset=data, epsilon=1, release_policy={"schema_version": "release-policy/v1", "id": "p"})
    assert data.balance().entries == 1
    with pytest.raises(plb.InputError, match="no table"):
        plb.compare(3, ROWS)
