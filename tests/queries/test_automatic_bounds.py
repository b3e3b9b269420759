"""Seeded runs, so these cannot fail by chance."""

import numpy as np
import polars as pl
import pytest

import plb_engine as plb

SEEDS = range(12)


def dataset(**columns):
    declared = {"x": {"type": "float", "bounds": [0, 200]}, "cell": {"type": "int", "bounds": [0, 99]}}
    budget = {"epsilon": 1000, "delta": 0.01}
    return plb.Dataset(pl.DataFrame(columns), name="t", unit="id", budget=budget, columns=declared)


def people(count, rng):
    return np.repeat(np.arange(count), rng.poisson(6 * rng.lognormal(0, 0.8, count)))


@pytest.mark.parametrize("count", [60, 400])
def test_small_tables_keep_most_of_their_data_and_get_honest_intervals(count):
    rng = np.random.default_rng(count)
    ids = people(count, rng)
    x = rng.lognormal(3, 0.8, len(ids)).clip(0, 200)
    small = dataset(id=ids, x=x, cell=0)
    runs = np.array([small.query("SELECT SUM(x) FROM t", 1, seed=seed).table.row(0) for seed in SEEDS]) / x.sum()
    assert 0.7 < np.median(runs[:, 0]) < 1.3
    assert np.mean((runs[:, 1] <= 1) & (runs[:, 2] >= 1)) > 0.8


@pytest.mark.parametrize(("spreads", "family"), [(False, "laplace"), (True, "gaussian")])
def test_the_noise_family_follows_how_people_spread(spreads, family):
    ids = np.repeat(np.arange(3000), 30)
    cell = (np.arange(len(ids)) if spreads else ids) % 100
    result = dataset(id=ids, x=1.0, cell=cell).query("SELECT cell, COUNT(*) n FROM t GROUP BY 1", 1, 1e-6, seed=0)
    assert result.details["noise"] == family
    # The other family would give a deviation of about 130 when people stay, and 43 when they spread.
    assert (result.table["n"] - 900).std() < (36 if spreads else 70)


def test_one_person_with_most_of_the_rows_does_not_set_the_bound():
    ids = np.append(people(3000, np.random.default_rng(1)), np.full(200_000, -1))
    giant = dataset(id=ids, x=1.0, cell=0)
    errors = [giant.query("SELECT COUNT(*) FROM t", 1, seed=seed).table.item(0, 0) - np.sum(ids >= 0) for seed in SEEDS]
    assert np.median(np.abs(errors)) < 400
