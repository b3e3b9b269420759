"""Errors and intervals of quantiles, over many groups of one shape. Runs are seeded, so cannot fail by chance."""

import numpy as np
import polars as pl
import pytest

import plb_engine as plb

pytestmark = pytest.mark.usefixtures("quick_ledger")

GROUPS, ROWS = 200, 1000
DECILES = [i / 10 for i in range(1, 10)]
SHAPES = {
    "even": lambda rng, size: rng.uniform(100, 200, size),
    "skewed": lambda rng, size: rng.lognormal(3, 1, size),
    "whole": lambda rng, size: rng.poisson(30, size) * 1.0,
    "mostly zeros": lambda rng, size: rng.lognormal(3, 1, size) * (rng.random(size) < 0.45),
    "a gap at the median": lambda rng, size: np.resize([10.0, 60.0], size),
}


def ask(shape, aggregate, *, rows=ROWS, unit="row"):
    """The values as [group, row], and the answers as [estimate or low or high, output, group]."""
    values = SHAPES[shape](np.random.default_rng(0), (GROUPS, rows)).clip(0, 1000)
    frame = (
        pl.DataFrame({"x": values.ravel()}).with_row_index("i").select("x", g=pl.col("i") // rows, id=pl.col("i") // 2)
    )
    columns = {"x": {"type": "float", "bounds": [0, 1000]}, "g": {"type": "int", "bounds": [0, GROUPS - 1]}}
    dataset = plb.Dataset(frame, name="t", unit=unit, columns=columns, budget={"epsilon": 9})
    table = dataset.query(f"SELECT {aggregate} FROM t GROUP BY g ORDER BY g", 1, seed=0).table
    return values, table.to_numpy().reshape(GROUPS, -1, 3).T


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("shares", "rows", "unit"),
    [
        ([0.5], ROWS, "row"),
        ([0.5], 10, "row"),
        ([0.9], ROWS, "id"),
        (DECILES, ROWS, "row"),
        ([0.9, 0.95, 0.99], 300, "id"),
    ],
)
def test_intervals_hold_the_exact_quantile(shape, shares, rows, unit):
    values, (estimate, low, high) = ask(shape, f"QUANTILE_CONT(x, {shares})", rows=rows, unit=unit)
    truth = np.quantile(values, shares, axis=1)
    held = (low <= truth) & (truth <= high)
    assert held.mean() > 0.93
    assert held.mean(axis=1).min() >= 0.9
    assert (estimate[1:] >= 0.99 * estimate[:-1]).all()  # Each column is printed to its own precision.


@pytest.mark.parametrize(
    ("shares", "rows_off", "rows_wide"),
    [([0.5], 1.5, 17), ([0.25, 0.5, 0.75], 4, 45), (DECILES, 10, 100), ([i / 100 for i in range(1, 100)], 20, 250)],
)
def test_errors_grow_with_the_logarithm_of_the_number_of_quantiles(shares, rows_off, rows_wide):
    values, (estimate, low, high) = ask("even", f"QUANTILE_CONT(x, {shares})")
    rows_a_unit = ROWS / 100
    assert np.median(np.abs(estimate - np.quantile(values, shares, axis=1))) * rows_a_unit < rows_off
    assert np.median(high - low) / 2 * rows_a_unit < rows_wide


@pytest.mark.parametrize(
    ("shares", "rows", "unit"), [([0.95], 400, "row"), (DECILES, 400, "row"), (DECILES, 600, "id")]
)
def test_loose_bounds_do_not_widen_intervals_far_past_the_error(shares, rows, unit):
    values, (estimate, low, high) = ask("skewed", f"QUANTILE_CONT(x, {shares})", rows=rows, unit=unit)
    errors = np.quantile(np.abs(estimate - np.quantile(values, shares, axis=1)), 0.95, axis=1)
    assert np.median(np.median(high - low, axis=1) / 2 / errors) < 4


def test_quantiles_beyond_a_heavily_tied_one_count_its_rows():
    values, (estimate, _, _) = ask("mostly zeros", "QUANTILE_CONT(x, [0.25, 0.5, 0.75])")
    assert abs(np.mean(values < estimate[2][:, None]) - 0.75) < 0.003


@pytest.mark.parametrize(("function", "side"), [("MIN", -1), ("MAX", 1)])
def test_extremes_come_close_to_the_edge_of_the_values(function, side):
    values, ((estimate,), (low,), (high,)) = ask("even", f"{function}(x)")
    truth = side * np.max(side * values, axis=1)
    assert np.median(np.sum(side * values > side * estimate[:, None], axis=1)) < 25
    assert np.quantile(np.abs(estimate - truth), 0.9) < 4
    assert np.mean((low <= truth) & (truth <= high)) > 0.95
