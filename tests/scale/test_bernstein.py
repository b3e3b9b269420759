"""A row's parts keep to the length that the noise covers, and give back its powers."""

import itertools

import numpy as np
import pytest

from plb_engine.execution import bernstein
from plb_engine.execution.grid import ONE

STEPS = [0, 1, 2, 3, 2**14 - 1, 2**14, ONE // 3, ONE - 2**14, ONE - 3, ONE - 2, ONE - 1, ONE]


@pytest.mark.parametrize("degrees", [(1,), (2,), (0, 1), (1, 1), (1, 2), (2, 2)])
def test_parts_share_out_the_weight(degrees):
    corners = np.array(list(itertools.product(STEPS, repeat=1 + len(degrees))))
    weight, *ratios = np.vstack([corners, np.random.default_rng(0).integers(0, ONE, (5000, 1 + len(degrees)))]).T
    parts = np.array(bernstein.split(weight, ratios, degrees))
    assert parts.min() >= 0
    assert (parts.sum(axis=0) == weight).all()
    assert bernstein.split(weight, ratios, degrees, np.sum) == parts.sum(axis=1).tolist()
    for powers in bernstein.indexes(degrees):
        exact = weight * np.prod([(ratio / ONE) ** power for ratio, power in zip(ratios, powers, strict=True)], axis=0)
        assert np.abs(bernstein.weights(degrees, powers) @ parts - exact).max() < 8
