"""A count of distinct values stays within what the dataset file allows. Runs are seeded."""

import numpy as np
import polars as pl
import pytest

import plb_engine as plb

pytestmark = pytest.mark.usefixtures("quick_ledger")

COLUMNS = {
    "group": {"type": "int", "bounds": [0, 199]},
    "colour": {"values": ["red", "blue"]},
    "age": {"type": "int", "bounds": [0, 99]},
}


@pytest.mark.parametrize("unit", ["row", "id"])
@pytest.mark.parametrize(("value", "most"), [("colour", 3), ("age", 100), ("age // 10", 10), ("age > 50", 2)])
def test_estimates_and_intervals_stop_at_the_number_of_possible_values(unit, value, most):
    row = np.arange(20_000)
    cells = {"id": row, "group": row // 100, "age": row % 100, "colour": np.resize(["red", "blue", "green"], len(row))}
    dataset = plb.Dataset(pl.DataFrame(cells), name="t", unit=unit, columns=COLUMNS, budget={"epsilon": 1})
    sql = f'SELECT COUNT(DISTINCT {value}) FROM t GROUP BY "group"'
    estimate, low, high = dataset.query(sql, 0.3, seed=0).table.to_numpy().T
    assert estimate.max() == high.max() == most
    assert np.mean(high == most) > 0.9
    assert (low <= estimate).all()
