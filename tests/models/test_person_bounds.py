"""What one person adds to a regression's totals: the same in any company, and never more than was charged for."""

import numpy as np
import polars as pl
import pytest

from models.studies import BUDGET, dataset, panel
from plb_engine.accounting.spend import Norm
from plb_engine.execution import design, regression
from plb_engine.execution.design import Design
from plb_engine.execution.families import whole_table
from plb_engine.execution.partition import Partition
from plb_engine.execution.regression import LINK_POINTS, ROOT, VECTOR, Linearisation, total_moments, total_regression
from plb_sql.facts import UNIT
from replay import PrivacyFault, check_neighbours

SIZE = 9
DESIGN = Design(
    whole_table("t"), [pl.col(f"x{at}") for at in range(SIZE + 2)], [((at, None),) for at in range(SIZE + 2)]
)


def totals(frame, at, norm):
    partition = Partition({"t": frame})
    moments = total_moments(partition, DESIGN, np.zeros(SIZE + 2), np.ones(SIZE + 2), np.arange(3), 1.5, norm)
    return [moments, *total_regression(partition, DESIGN, at, norm, curvature=True, scatter=True)]


@pytest.mark.parametrize("norm", Norm)
@pytest.mark.parametrize("seed", range(4))
def test_totals_are_the_sum_of_each_persons_own_bounded_vector(monkeypatch, norm, seed):
    random = np.random.default_rng(seed)
    ids = np.repeat(np.arange(12), [1] * 6 + [2, 3, 5, 40, 90, 700])
    values = random.normal(size=(SIZE + 2, len(ids))) * 10.0 ** random.integers(-2, 2, 12)[ids]
    values[random.integers(SIZE + 2, size=6), random.integers(len(ids), size=6)] = [
        np.nan,
        np.inf,
        -np.inf,
        1e300,
        0,
        9e9,
    ]
    frame = pl.DataFrame({UNIT: ids} | {f"x{at}": each for at, each in enumerate(values)})
    link = (np.exp(LINK_POINTS),) * 2 if seed % 2 else None
    weights = random.normal(size=(SIZE + 2, SIZE))
    at = Linearisation(weights[0], np.ones(SIZE), weights[1] / 9, 0.3, weights[2:], link, 30.0, 20.0)
    alone = [totals(own, at, norm) for own in frame.partition_by(UNIT)]
    for own in alone:
        for total, bound in zip(own, (VECTOR, VECTOR, ROOT**2, ROOT**2), strict=False):
            assert sum(abs(int(each)) ** norm for each in total.ravel()) <= bound**norm
    monkeypatch.setattr(design, "_BLOCK_CELLS", 0)
    monkeypatch.setattr(design, "_FEWEST_BLOCK_ROWS", 7 + 20 * seed)
    together = totals(frame.sample(fraction=1, shuffle=True, seed=seed), at, norm)
    assert [each.tolist() for each in together] == [sum(each).tolist() for each in zip(*alone, strict=True)]


REAL = panel(600)
GIANT = panel(300, 1).with_columns(id=pl.lit(0, pl.Int64), dose=1e300, cost=-1e9, visits=pl.lit(2**62))


def fitting(formula, family, epsilon, accounting, unit="id"):
    def run(frame):
        data = dataset(frame, unit=unit, budget={**BUDGET, "accounting": accounting})
        return data.fit(formula, epsilon, 1e-6 * (accounting == "gdp"), family=family)

    return run


@pytest.mark.parametrize(
    ("epsilon", "accounting", "unit"), [(1, "gdp", "id"), (5000, "basic", "id"), (5000, "gdp", "row")]
)
@pytest.mark.parametrize(("family", "target"), [("linear", "cost"), ("logistic", "ill"), ("poisson", "visits")])
def test_one_unit_moves_no_step_past_its_charge(family, target, epsilon, accounting, unit):
    run = fitting(f"{target} ~ age + dose * site + offset(days / 400)", family, epsilon, accounting, unit)
    recorded = check_neighbours(run, pl.concat([GIANT.head(1) if unit == "row" else GIANT, REAL]), REAL.reverse())
    assert recorded.value.details["method"] == ("descent" if epsilon == 1 else "newton")


@pytest.mark.parametrize("name", ["_scaled_rows", "scale"])
def test_the_harness_catches_a_person_who_is_not_scaled_down(monkeypatch, name):
    unscaled = {"_scaled_rows": lambda block, roots, length: roots, "scale": lambda vectors, factors: vectors}
    monkeypatch.setattr(regression, name, unscaled[name])
    with pytest.raises(PrivacyFault, match="moved totals"):
        check_neighbours(fitting("cost ~ age", "linear", 1, "gdp"), pl.concat([GIANT, REAL]), REAL)
