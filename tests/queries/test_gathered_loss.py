"""Heavy people who keep to cells of their own. Runs are seeded, so these cannot fail by chance."""

import duckdb
import numpy as np
import polars as pl
import pytest

import plb_engine as plb
from plb_engine.execution.gathering import THIN, in_layers
from plb_engine.execution.grid import ONE

pytestmark = pytest.mark.usefixtures("quick_ledger")

CELLS, LIGHT, HEAVY = 1000, 20_000, 500
ALL = "COUNT(*) AS n, SUM(x) AS total, AVG(x) AS mean"


def visits(own, *, roam=False, light=LIGHT):
    """The heavy people are in the first `own` cells, and have larger values."""
    rng = np.random.default_rng(own)
    person = np.repeat(np.arange(HEAVY + light), np.append(rng.integers(30, 61, HEAVY), rng.integers(1, 4, light)))
    is_heavy = person < HEAVY
    cell = np.where(is_heavy, rng.integers(own, size=len(person)) if roam else person % own, person % CELLS)
    x = rng.uniform(0, 50, len(person)) + 50 * is_heavy
    return pl.DataFrame({"id": person, "cell": cell, "word": cell.astype(str), "x": x})


def judged(rows, aggregates, key="cell", grouping="1"):
    """The result, and its cells beside the exact ones."""
    columns = {
        "cell": {"type": "int", "bounds": [0, CELLS - 1]},
        "word": {"type": "text"},
        "x": {"type": "float", "bounds": [0, 100]},
    }
    sql = f"SELECT {key} AS k, {aggregates} FROM t GROUP BY {grouping}"
    data = plb.Dataset(rows, name="t", unit="id", columns=columns, budget={"epsilon": 9, "delta": 1e-3})
    result, exact = data.query(sql, 1, 1e-6, seed=0), duckdb.connect().register("t", rows).sql(sql).pl()
    cells = result.table.with_columns(pl.col("k").cast(exact["k"].dtype)).join(exact, "k", suffix="_exact")
    return result, cells.with_columns(pl.col("k").cast(pl.Int64))


def held(cells):
    names = [name.removesuffix("_exact") for name in cells.columns if name.endswith("_exact")]
    return min(cells[f"{name}_exact"].is_between(cells[f"{name}_low"], cells[f"{name}_high"]).mean() for name in names)


@pytest.mark.parametrize(
    ("rows", "aggregates", "options"),
    [
        (visits(50), ALL, {}),
        (visits(50, roam=True), "SUM(x - 30) AS total", {}),
        (visits(50, light=100_000), "COUNT(*) AS n", {"key": "word"}),
        (visits(50, light=100_000), "SUM(x) AS total", {"grouping": "GROUPING SETS ((cell), (cell // 2))"}),
    ],
    ids=["public keys", "signed values", "open keys", "fitted tables"],
)
def test_intervals_hold_in_the_cells_of_heavy_people(rows, aggregates, options):
    result, cells = judged(rows, aggregates, **options)
    own = cells.filter(pl.col("k") < 50)
    assert own.height > 40
    assert min(held(own), held(cells)) >= 0.9
    assert "They gather in some groups" in " ".join(result.notes)


def test_a_cell_that_clearly_lost_is_corrected_and_the_others_keep_their_values():
    _, cells = judged(visits(1), "COUNT(*) AS n")
    errors = (cells.sort("k")["n"] - cells.sort("k")["n_exact"]).abs()
    assert errors[0] < 0.1 * cells["n_exact"].max()
    assert errors[1:].mean() < 30


def test_heavy_people_in_many_cells_leave_the_intervals_narrow():
    result, cells = judged(visits(CELLS, roam=True), "COUNT(*) AS n")
    assert held(cells) >= 0.9
    assert (cells["n_high"] - cells["n_low"]).median() < 250
    assert "or 5 in a group, that cannot be seen" in result.notes[0]


@pytest.mark.parametrize("surplus", [np.nan, -np.inf, -0.3, 0.1, 1.0, 1e30])
@pytest.mark.parametrize("sizes", [[1], [2**60, -(2**60)], [3, 0, -ONE, 7 * ONE], [ONE] * 20])
def test_one_person_moves_the_layers_by_at_most_one(surplus, sizes):
    mass, edges = np.array([sum(map(abs, sizes))]), np.array([0, len(sizes)])
    layers = in_layers(np.array([surplus]), mass, [np.array(sizes)], np.arange(len(sizes)), edges, 20)
    expected = min(surplus, 1) if surplus > 0 else 2 * np.fmin(-surplus, 0.5)
    assert expected * ONE - 100 < np.abs(layers).sum() <= ONE
    assert layers[0].max() <= THIN
