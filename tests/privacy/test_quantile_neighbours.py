"""Many quantiles at once, replayed on tables that differ by one unit whose rows fall in many windows."""

import numpy as np
import pytest

from privacy.test_neighbours import GAUSSIAN, LAPLACE, asking
from queries.shop import Shop, one_unit, orders
from replay import check_neighbours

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
