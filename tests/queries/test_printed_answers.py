"""What a reader can rely on in a noisy table."""

from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from plb_engine import Dataset
from queries.shop import Shop, orders

pytestmark = pytest.mark.usefixtures("quick_ledger")

KEYS = ["a", "b"]


@pytest.mark.parametrize("grouping", ["ROLLUP (a, b)", "CUBE (a, b)", "GROUPING SETS ((a), (b), ())"])
@pytest.mark.parametrize("second", ["change", "product"])
@pytest.mark.parametrize(("unit", "people", "epsilon"), [("row", 30, 0.5), ("person", 2000, 3), ("limited", 900, 20)])
def test_margins_add_up_as_printed(grouping, second, unit, people, epsilon):
    sql = f"""SELECT site AS a, {second} AS b, GROUPING(a) AS rolled_a, GROUPING(b) AS rolled_b,
        COUNT(*) AS n, SUM(amount) AS spent, SUM(score) AS signed, SUM(age) FILTER (WHERE member) AS whole
        FROM shop GROUP BY {grouping}"""
    rows = Shop(orders(people), unit).dataset().query(sql, epsilon, 1e-6, seed=0).table.rows(named=True)
    levels = {tuple(key for key in KEYS if not row[f"rolled_{key}"]) for row in rows}
    assert () in levels
    for margin in rows:
        own = {key for key in KEYS if not margin[f"rolled_{key}"]}
        for level in (level for level in levels if own < set(level)):
            finer = [row for row in rows if all((key in level) != row[f"rolled_{key}"] for key in KEYS)]
            cells = [row for row in finer if all(row[key] == margin[key] for key in own)]
            for name in ("n", "spent", "signed", "whole"):
                assert sum(Decimal(str(cell[name])) for cell in cells) == Decimal(str(margin[name]))


@pytest.mark.parametrize("unit", ["row", "u"])
@pytest.mark.parametrize(
    ("values", "shares", "median"),
    [
        ([0, 19.99, 150], [0.3, 0.4, 0.3], 19.99),
        ([0, 5, 200], [0.7, 0.2, 0.1], 0),
        ([0, 5, 200], [0.1, 0.2, 0.7], 200),
        ([7.25], [1], 7.25),
        ([9.99, 10, 10.01], [0.42, 0.16, 0.42], 10),
    ],
)
def test_the_median_of_heavily_tied_values_is_the_tied_value(unit, values, shares, median):
    random = np.random.default_rng(0)
    rows = pl.DataFrame({"u": random.integers(0, 5000, 10_000), "x": random.choice(values, 10_000, p=shares)})
    columns = {"x": {"type": "float", "bounds": [0, 200]}}
    dataset = Dataset(rows, name="t", unit=unit, columns=columns, budget={"epsilon": 10})
    for seed in range(3):
        value, low, high = dataset.query("SELECT MEDIAN(x) FROM t", 1, seed=seed).table.row(0)
        assert low <= value == median <= high


@pytest.mark.parametrize("unit", ["row", "u"])
def test_extremes_stay_by_the_values(unit):
    random = np.random.default_rng(0)
    rows = pl.DataFrame({"u": random.integers(0, 5000, 10_000), "x": random.uniform(90, 110, 10_000)})
    columns = {"x": {"type": "float", "bounds": [0, 1000]}}
    dataset = Dataset(rows, name="t", unit=unit, columns=columns, budget={"epsilon": 100})
    answers = [dataset.query("SELECT MIN(x) AS a, MAX(x) AS b FROM t", 5, seed=seed).table for seed in range(8)]
    assert pl.concat(answers).filter(pl.col("a").is_between(89, 91), pl.col("b").is_between(109, 111)).height >= 7


def test_the_interval_of_a_tail_quantile_holds_the_truth_under_loose_bounds():
    random = np.random.default_rng(0)
    rows = pl.DataFrame({"u": random.integers(0, 2000, 6000), "x": random.normal(100, 5, 6000)})
    columns = {"x": {"type": "float", "bounds": [0, 1000]}}
    dataset = Dataset(rows, name="t", unit="u", columns=columns, budget={"epsilon": 100})
    answers = [dataset.query("SELECT QUANTILE_CONT(x, 0.95) FROM t", 1, seed=seed).table.row(0) for seed in range(30)]
    assert sum(low <= rows["x"].quantile(0.95) <= high for _, low, high in answers) >= 27


def test_a_sparse_table_by_itself_keeps_its_total():
    rows = pl.DataFrame({"k": np.repeat(np.arange(50), 100)})
    columns = {"k": {"type": "int", "bounds": [0, 19_999]}}
    dataset = Dataset(rows, name="t", unit="row", columns=columns, budget={"epsilon": 10})
    counts = dataset.query("SELECT k, COUNT(*) AS n FROM t GROUP BY k", 0.5, seed=0).table["n"]
    assert counts.min() == 0
    assert abs(counts.sum() - 5000) < 1500  # Flooring each cell would add 20,000.
    assert abs(counts[:50].mean() - 100) < 2
