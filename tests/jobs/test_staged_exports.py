"""A query that waits for a noisy result, at the gate."""

import polars as pl

from plb_engine import Dataset, Job

POLICY = {"schema_version": "release-policy/v1", "id": "p", "enabled": True, "require_privacy_audit": False}
BY_SITE = "SELECT site, COUNT(*) AS n FROM t WHERE site = (SELECT AVG(site) FROM t) OR site >= 0 GROUP BY site"


def test_the_gate_counts_the_units_that_were_measured_though_the_interval_is_open(tmp_path):
    rows, columns = pl.select(site=pl.int_range(6000) % 3), {"site": {"type": "int", "bounds": [0, 2]}}
    data = Dataset(rows, name="t", unit="row", columns=columns, budget={"epsilon": 10})
    queries = {"q": f"SELECT SUM(n) AS n FROM ({BY_SITE})"}
    run = Job({"dataset": data, "budget": {"epsilon": 5}, "queries": queries, "release": POLICY}).run(tmp_path)
    assert run.results["q"].table["n_high"][0] is None
    assert pl.read_csv(tmp_path / "q.shareable.csv")["n"][0] > 5_000
