"""Many quantiles at once, replayed on tables that differ by one unit whose rows fall in many windows."""

import numpy as np
import pytest

from privacy.test_neighbours import GAUSSIAN, LAPLACE, asking
from queries.shop import Shop, one_unit, orders
from replay import check_neighbours
from scale.visits import use_small_pieces

pytestmark = pytest.mark.usefixtures("quick_ledger")

DECILES = [i / 10 for i in range(11)]


@pytest.mark.parametrize(
    "aggregate",
    [f"QUANTILE_CONT(amount, {DECILES})", f"QUANTILE_DISC(change, {DECILES})", "QUANTILE_CONT(age, [0.9, 0.95, 0.99])"],
)
@pytest.mark.parametrize(
    ("unit", "epsilon", "noise"),
    [("row", 2, LAPLACE), ("row", 1, GAUSSIAN), ("person", 20, GAUSSIAN), ("limited", 0.1, LAPLACE)],
    ids=str,
)
def test_rounds_of_halving_fit_the_charge(aggregate, unit, epsilon, noise):
    shop = Shop(orders(600), unit)
    values = {"amount": np.linspace(200, 0, 41).tolist(), "change": [0, -1, 1], "age": [90, 18, 94], "site": ["north"]}
    spread = one_unit(1 if unit == "row" else 300, **values)
    sql = f"SELECT site, {aggregate} FROM shop GROUP BY ROLLUP (site)"
    check_neighbours(asking(sql, epsilon, noise), shop.plus(spread), shop)


def test_cells_that_are_drawn_in_pieces_fit_the_charge_however_they_are_cut(monkeypatch):
    use_small_pieces(monkeypatch, rows=150, merged_rows=16)
    shop, sql = Shop(orders(150)), "SELECT age, MEDIAN(amount) FROM shop WHERE age < 30 OR user_id = 0 GROUP BY 1"
    recorded = check_neighbours(asking(sql, 3, LAPLACE), shop.plus(one_unit(70, age=list(range(20, 90)))), shop)
    assert max(len(getattr(step, "pieces", ())) for step in recorded.steps) > 1
