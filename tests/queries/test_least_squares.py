"""The fit of overlapping tables, against dense least squares on the full cross."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

from plb_engine.accounting.spend import Norm
from plb_engine.queries.controlled_rounding import in_whole_steps
from plb_engine.queries.least_squares import TableFit
from plb_engine.queries.overlaps import of_grids
from plb_engine.queries.table_shares import divide

AREA = np.arange(9)
PLACE = {"area": AREA, "county": np.array([0, 0, 0, 0, 1, 2, 2, 3, 3]), "state": AREA // 7, "kind": AREA % 2}
AXES = [PLACE, {"a": np.arange(2)}, {"b": np.arange(3)}]
CROSS = list(itertools.product(AREA, range(2), range(3)))
CODES = {key: codes[[cell[at] for cell in CROSS]] for at, axis in enumerate(AXES) for key, codes in axis.items()}
GRIDS = [("area", "a"), ("a", "b"), ("b", "area"), ("a",), ()]
CASES = {
    "grids": (GRIDS, False),
    "hierarchy": ([("area",), ("county", "a"), ("state", "b"), ("state",), ("a", "b")], False),
    "keys that cut across": ([("area",), ("county", "a"), ("kind", "a"), ("kind",)], False),
    "empty cells": (GRIDS, True),
}


def overlaps_of(tables):
    return of_grids(AXES, [{key: CODES[key].max() + 1 for key in keys} for keys in tables])


@pytest.mark.parametrize("case", CASES)
def test_the_fit_is_least_squares_and_its_variances_are_safe(case):
    (tables, has_zeros), random = CASES[case], np.random.default_rng(0)
    overlaps, is_possible = overlaps_of(tables), ~((CODES["area"] < 4) & (CODES["a"] == 1) & has_zeros)
    designs = []
    for keys, cells in zip(tables, overlaps.cells, strict=True):
        cell = np.ravel_multi_index([CODES[k] for k in keys], [CODES[k].max() + 1 for k in keys]) if keys else 0
        designs.append((cells[:, None] == cell) * is_possible * 1.0)
    deviations = random.uniform(0.5, 2, len(tables))
    fit = TableFit(overlaps, [design.any(axis=1) for design in designs], dict(enumerate(deviations**2)))
    noisy = [random.normal(size=len(design)) for design in designs]
    solver = np.linalg.pinv(np.vstack([design / each for design, each in zip(designs, deviations, strict=True)]))
    best = solver @ np.concatenate([values / each for values, each in zip(noisy, deviations, strict=True)])
    for at, values in fit.fit(dict(enumerate(noisy)), range(len(tables))).items():
        assert values == pytest.approx(designs[at] @ best, abs=1e-6)
        exact, stated = ((designs[at] @ solver) ** 2).sum(axis=1), fit.variance(overlaps.of_table[at])
        assert np.all(stated >= exact * 0.9 - 1e-12)
        assert case != "grids" or stated == pytest.approx(exact)


def test_rounding_keeps_a_hierarchy_exact():
    overlaps = overlaps_of([("area",), ("county",), ("state",)])
    areas = np.random.default_rng(0).uniform(0, 3, 9)
    tables = {at: overlaps.add_up(areas, overlaps.of_table[0], margin) for at, margin in enumerate(overlaps.of_table)}
    whole = in_whole_steps(overlaps, [np.ones(len(each), bool) for each in tables.values()], tables, 1.0)
    assert np.bincount(PLACE["county"], whole[0]).tolist() == whole[1].tolist()
    assert np.bincount(PLACE["state"], whole[0]).tolist() == whole[2].tolist()
    assert np.abs(whole[0] - areas).max() < 1.5


@pytest.mark.parametrize("norm", Norm)
@pytest.mark.parametrize("seed", range(5))
def test_no_table_is_worse_for_sharing_its_budget(norm, seed):
    overlaps, weights = overlaps_of(GRIDS), np.random.default_rng(seed).integers(1, 30, len(GRIDS)).tolist()
    amounts = divide(overlaps, [([at], Fraction(weight)) for at, weight in enumerate(weights)], norm)
    assert sum(amounts.values()) == sum(weights)
    live = [np.ones(len(cells), bool) for cells in overlaps.cells]
    fit = TableFit(overlaps, live, {at: float(amount) ** (-2 / norm) for at, amount in amounts.items()})
    for margin, weight in zip(overlaps.of_table, weights, strict=True):
        assert fit.variance(margin).mean() <= weight ** (-2 / norm) * 1.0001
