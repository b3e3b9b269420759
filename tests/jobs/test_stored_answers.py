"""What a run has paid for can always be stored."""

import numpy as np
import polars as pl

from plb_engine import Dataset


def test_a_count_of_people_whose_loss_was_measured():
    random = np.random.default_rng(0)
    people = np.repeat(np.arange(100_000), random.poisson(6 * random.lognormal(0, 1, 100_000)) + 1)
    rows = pl.DataFrame({"id": people, "cell": random.integers(600, size=len(people))})
    columns = {"cell": {"type": "int", "bounds": [0, 599]}}
    data = Dataset(rows, name="t", unit="id", columns=columns, budget={"epsilon": 10, "delta": 1e-5})
    result = data.query("SELECT cell, COUNT(DISTINCT id) AS n FROM t GROUP BY cell", 1, 1e-6, seed=0)
    assert result.details["bounding"][0]["corrected"] is True
