"""A count of distinct values stays within what the dataset file allows. Runs are seeded."""

from datetime import date

import duckdb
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
@pytest.mark.parametrize(
    ("value", "most"),
    [("colour", 3), ("age", 100), ("age // 10", 10), ("age > 50", 2), ("CASE WHEN age > 50 THEN 'a' ELSE 'b' END", 2)],
)
def test_estimates_and_intervals_stop_at_the_number_of_possible_values(unit, value, most):
    row = np.arange(20_000)
    cells = {"id": row, "group": row // 100, "age": row % 100, "colour": np.resize(["red", "blue", "green"], len(row))}
    dataset = plb.Dataset(pl.DataFrame(cells), name="t", unit=unit, columns=COLUMNS, budget={"epsilon": 1})
    sql = f'SELECT COUNT(DISTINCT {value}) FROM t GROUP BY "group"'
    estimate, low, high = dataset.query(sql, 0.3, seed=0).table.to_numpy().T
    assert estimate.max() == high.max() == most
    assert np.mean(high == most) > 0.9
    assert (low <= estimate).all()


@pytest.mark.parametrize("unit", ["row", "id"])
@pytest.mark.parametrize(
    ("value", "final"),
    [
        ("age", "least(age, 99)"),
        ("day", "least(day, DATE '2026-03-31')"),
        ("age % 200 // 10 * 10", "least(age % 200 // 10 * 10, 90)"),
        ("CASE WHEN age < 100 THEN age // 50 * 10 ELSE age % 10 END", "{}"),
        ("monthname(day)", "{}"),
        ("'age ' || age", "{}"),
        ("colour", "CASE WHEN colour IN ('red', 'blue') THEN colour ELSE 'other' END"),
    ],
)
def test_numbers_beyond_their_bounds_are_clamped_and_text_made_from_them_is_counted(unit, value, final):
    row = pl.int_range(300, eager=True)
    days = pl.date_range(date(2026, 1, 1), date(2026, 12, 31), eager=True).head(len(row))
    rows = pl.DataFrame({"id": row, "age": row, "day": days, "colour": np.resize(["red", "blue", "x", "y"], len(row))})
    columns = {name: COLUMNS[name] for name in ("age", "colour")}
    columns["day"] = {"type": "date", "bounds": ["2026-01-01", "2026-03-31"]}
    dataset = plb.Dataset(rows, name="t", unit=unit, columns=columns, budget={"epsilon": 1e6})
    sql = "SELECT COUNT(DISTINCT {0}), COUNT(DISTINCT {0}) FILTER (WHERE age > 80) FROM t"
    truth = duckdb.from_arrow(rows.to_arrow()).query("t", sql.format(final.format(value))).fetchall()
    assert dataset.query(sql.format(value), 1e6, seed=0).table[:, ::3].rows() == truth


def test_a_distinct_count_within_a_person_clamps_too():
    rows = pl.DataFrame({"id": [1, 1, 1], "age": [50, 100, 101]})
    dataset = plb.Dataset(rows, name="t", unit="id", columns={"age": COLUMNS["age"]}, budget={"epsilon": 1e6})
    sql = "SELECT COUNT_IF(n = 2) FROM (SELECT COUNT(DISTINCT age) AS n FROM t GROUP BY id)"
    assert dataset.query(sql, 1e6, seed=0).table.item(0, 0) == 1
