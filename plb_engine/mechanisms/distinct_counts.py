"""Noisy counts of distinct values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import Level
from plb_engine.execution.grid import LENGTH_EDGES, ONE
from plb_engine.execution.tallies import Tally
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.contribution_bound import bound_weights
from plb_engine.mechanisms.row_limits import loss_of_rows
from plb_engine.mechanisms.totals import NoisyGroup
from plb_engine.tuning import shares
from plb_engine.tuning.bound_choice import Loss


def release_distinct(context: Context, tally: Tally, levels: Sequence[Level], spend: Spend) -> NoisyGroup:
    """Count the distinct values in each cell of each level, with people bounded first."""
    widest = bound_weights(context, tally, spend, spend.multiplier)
    # Values that many people share survive a far smaller bound than rows would need, so try some.
    bounds = sorted({round((widest.length / ONE) ** (step / 3)) * ONE for step in range(3)} | {widest.length})
    counts = context.distinct_counts(tally, levels, bounds)
    rung, loss, left = 0, widest.loss, widest.left
    if len(bounds) > 1:
        probing, left = left.share(shares.DISTINCT_PROBES / len(bounds)), left.share(1 - shares.DISTINCT_PROBES)
        totals, deviations = zip(*(each.summed().add_noise(probing) for each in counts), strict=True)
        noise = np.array([each.sensitivity for each in counts]) * left.multiplier * sum(each.size for each in levels)
        rung, loss = _best_rung(np.concatenate(totals), np.array(deviations), noise, loss)
    if widest.lengths is not None:
        edge = int(np.searchsorted(LENGTH_EDGES, bounds[rung], side="right")) - 1
        loss = replace(loss, people=widest.lengths.loss(edge).people)
    values, deviation = counts[rung].add_noise(left)
    past_limit = loss_of_rows(context, tally.rows, float(values.sum()) / len(levels))
    if past_limit.high:
        loss = replace(loss, high=(1 + loss.high) * (1 + past_limit.high) - 1)
    return NoisyGroup(values, deviation, counts[rung].sensitivity, loss)


def _best_rung(totals: np.ndarray, deviations: np.ndarray, noise: np.ndarray, widest_loss: Loss) -> tuple[int, Loss]:
    """The bound with the least noise plus shortfall, judged from noisy totals over all cells."""
    surely_there = max(float(np.max(totals - 2 * deviations)), 1.0)
    is_lower = np.arange(len(totals)) < len(totals) - 1
    # A shortfall that the probes cannot see is still worth a little noise to rule out.
    shortfall = np.maximum(surely_there - totals, 0.05 * surely_there) * is_lower
    rung = int(np.argmin(shortfall + noise))
    if not is_lower[rung]:
        return rung, widest_loss
    kept = max(float(totals[rung]), surely_there / 2)
    possibly_there = float(np.max((totals + 2 * deviations)[rung + 1 :]))
    return rung, Loss(max(surely_there / kept - 1, 0), max(possibly_there / kept - 1, 0))
