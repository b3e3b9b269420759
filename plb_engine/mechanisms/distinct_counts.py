"""Noisy counts of distinct values."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import Level
from plb_engine.execution.grid import ONE, Ints, add_up
from plb_engine.execution.runner import Data
from plb_engine.execution.tallies import CELL, Tally, at_level, total_weights, weight_column
from plb_engine.kernel.meter import Curator
from plb_engine.mechanisms.contribution_bound import Loss
from plb_engine.mechanisms.row_weights import bound_weights, weight_sensitivity
from plb_engine.mechanisms.totals import NoisyGroup

_PROBE_SHARE = Fraction(1, 4)


def release_distinct(data: Data, curator: Curator, tally: Tally, levels: Sequence[Level], spend: Spend) -> NoisyGroup:
    """Count the distinct values in each cell of each level.

    Claim: this costs `spend`. Why: people are bounded first, to weights that add up to at most the bound. A value
    then counts as the smaller of ONE and its total weight, which moves by no more than that weight does.
    """
    widest = bound_weights(data, curator, tally, spend, spend.multiplier)
    # Values that many people share survive a far smaller bound than rows would need, so try some.
    bounds = sorted({round((widest.length / ONE) ** (step / 3)) * ONE for step in range(3)} | {widest.length})
    weights = data.total(total_weights, tally, bounds)
    counts = np.hstack([_count(at_level(weights, level), len(bounds), level.size) for level in levels])
    sensitivities = [weight_sensitivity(bound, len(levels), spend.family.norm) for bound in bounds]
    rung, loss, left = 0, widest.loss, widest.left
    if len(bounds) > 1:
        probing, left = left.share(_PROBE_SHARE / len(bounds)), left.share(1 - _PROBE_SHARE)
        probes = [
            curator.add_noise(count.sum(keepdims=True), bound * len(levels), probing)
            for count, bound in zip(counts, bounds, strict=True)
        ]
        noise = np.array(sensitivities) * left.multiplier * counts.shape[1]
        rung, loss = _best_rung(np.array([p[0][0] for p in probes]), np.array([p[1] for p in probes]), noise, loss)
    values, deviation = curator.add_noise(counts[rung : rung + 1], sensitivities[rung], left)
    return NoisyGroup(values / ONE, deviation / ONE, sensitivities[rung] / ONE, loss)


def _count(weights: pl.DataFrame, bounds: int, cells: int) -> Ints:
    cell = weights[CELL].to_numpy()
    return np.array([add_up(cell, np.minimum(weights[weight_column(i)].to_numpy(), ONE), cells) for i in range(bounds)])


def _best_rung(totals: np.ndarray, deviations: np.ndarray, noise: np.ndarray, widest_loss: Loss) -> tuple[int, Loss]:
    """The bound with the least noise plus shortfall, judged from noisy totals over all cells."""
    surely_there = max(float(np.max(totals - 2 * deviations)), ONE)
    is_lower = np.arange(len(totals)) < len(totals) - 1
    # A shortfall that the probes cannot see is still worth a little noise to rule out.
    shortfall = np.maximum(surely_there - totals, 0.05 * surely_there) * is_lower
    rung = int(np.argmin(shortfall + noise))
    if not is_lower[rung]:
        return rung, widest_loss
    kept = max(float(totals[rung]), surely_there / 2)
    possibly_there = float(np.max((totals + 2 * deviations)[rung + 1 :]))
    return rung, Loss(max(surely_there / kept - 1, 0), max(possibly_there / kept - 1, 0))
