"""Seeded runs, so these cannot fail by chance."""

import numpy as np
import polars as pl
import pytest

import plb_engine as plb

pytestmark = pytest.mark.usefixtures("quick_ledger")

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


@pytest.mark.parametrize(
    "sizes",
    [[2] * 800 + [*range(4, 12)] * 9, [1, 3] * 500 + [50] * 55, [1] * 10_000 + [*range(100, 165)]],
    ids=["a thin tail", "a heavy group", "a far group"],
)
@pytest.mark.parametrize("aggregate", ["COUNT(*)", "SUM(x)"])
def test_people_whom_no_bin_shows_are_counted_and_allowed_for(sizes, aggregate):
    ids = np.repeat(np.arange(len(sizes)), sizes)
    lumpy, truth = dataset(id=ids, x=150.0, cell=0), len(ids) * (1 if aggregate == "COUNT(*)" else 150)
    runs = [lumpy.query(f"SELECT {aggregate} FROM t", 1, seed=seed).table.row(0) for seed in SEEDS]
    assert sum(low <= truth <= high for _, low, high in runs) >= len(runs) - 2


def test_the_result_says_what_a_person_counts_for_and_how_many_may_have_more():
    sizes = np.append(np.full(3000, 4), [900] * 5)
    data = dataset(id=np.repeat(np.arange(len(sizes)), sizes), x=1.0, cell=0)
    result = data.query("SELECT COUNT(*) AS n FROM t", 1, seed=0)
    (bounding,) = result.details["bounding"]
    assert result.notes[0].startswith("In n, one person counts for at most 4 rows in a group. Up to about")
    assert 5 <= bounding["people_beyond"] < 80
    assert bounding["share_lost"] is None
    exact = data.query("SELECT COUNT(*) AS n FROM t", 900, seed=0)
    assert exact.notes[0].endswith("Nobody was found to have more.")
    assert exact.details["bounding"][0]["share_lost"] == 0


def test_people_who_are_heavy_in_one_total_do_not_raise_the_bound_of_another():
    ids = np.repeat(np.arange(10_450), [2] * 10_000 + [*range(30, 330, 2)] * 3)
    data = dataset(id=ids, x=np.where(ids < 10_000, 100.0, 0.0), cell=0)
    runs = [data.query("SELECT COUNT(*), SUM(x) AS total FROM t", 0.5, seed=seed).table for seed in SEEDS[:6]]
    assert np.median([(each["total_high"] - each["total_low"]).item() for each in runs]) < 100_000


def test_a_quantile_says_what_a_person_counts_for():
    data = dataset(id=np.repeat(np.arange(3000), 4), x=1.0, cell=0)
    assert "counts for at most 4 rows" in data.query("SELECT MEDIAN(x) FROM t", 3, seed=0).notes[0]


def test_an_empty_table_is_not_said_to_lose_rows():
    empty = dataset(
        id=pl.Series([], dtype=pl.Int64), x=pl.Series([], dtype=pl.Float64), cell=pl.Series([], dtype=pl.Int64)
    )
    for seed in SEEDS:
        result = empty.query("SELECT COUNT(*), SUM(x) FROM t", 1, seed=seed)
        assert result.details["bounding"][0]["share_lost"] is None
        assert not any("lost" in note for note in result.notes)


def test_large_values_in_some_cells_take_nothing_from_the_counts_or_sums_of_others():
    cell = np.arange(100_000) % 100
    x = np.random.default_rng(0).lognormal(0, 1, len(cell)).clip(0, 20) * np.where(cell < 5, 10, 1)
    data = dataset(id=np.arange(len(cell)), x=x, cell=cell)
    sql = "SELECT cell, COUNT(*) AS n, SUM(x) AS total FROM t GROUP BY cell"
    results = [data.query(sql, 1, seed=seed) for seed in range(4)]
    counts = np.mean([each.table["n"] for each in results], axis=0)
    assert abs(counts[:5].mean() - 1000) < 5
    assert abs(counts[5:].mean() - 1000) < 1
    assert not any(each.details["bounding"][0]["corrected"] for each in results)


@pytest.mark.parametrize(("unit", "lost"), [("row", 0), ("id", None)])
def test_a_declared_limit_is_not_said_to_lose_nothing(unit, lost):
    settings = {"columns": {"x": {"type": "int"}}, "contribution": {"max_rows": 1}, "budget": {"epsilon": 1}}
    data = plb.Dataset(pl.DataFrame({"id": [1, 1], "x": 0}), name="t", unit=unit, **settings)
    assert data.query("SELECT COUNT(*) FROM t", 1, seed=0).details["bounding"][0]["share_lost"] == lost
