"""Noisy counts and sums over cells."""

from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Norm, Spend, ceil_sqrt
from plb_engine.execution.grid import LENGTH_EDGES, ONE, Floats, Ints
from plb_engine.execution.measures import Bound, Measure, count_lengths, total_bounded, total_rows, total_units
from plb_engine.execution.runner import Data
from plb_engine.kernel.meter import Curator
from plb_engine.mechanisms.contribution_bound import Lengths, Loss, learn_lengths
from plb_sql.query import Rows

LOSS_SHARE = Fraction(1, 25)
_MAX_FIXED_ROWS = 1 << 20


@dataclass(frozen=True, eq=False)
class NoisyGroup:
    """One group's noisy totals as [part, cell], counted in rows."""

    values: Floats
    deviation: float
    bound: float
    """The sensitivity, in rows."""
    loss: Loss = field(default_factory=Loss)
    is_loss_measured: bool = False
    scatter: float = 0.0


def fixed_sensitivity(measure_rows: int, levels: int, norm: Norm, *, once_per_cell: bool = False) -> int:
    """The longest vector of a unit with so many rows, over all levels."""
    if norm is Norm.L1:
        return measure_rows * levels * ONE
    return ceil_sqrt((measure_rows if once_per_cell else measure_rows**2) * levels * ONE**2)


def count_units(data: Data, curator: Curator, rows: Rows, spend: Spend) -> float:
    """Claim: this costs `spend`. Why: a unit adds ONE, or nothing if it has no row."""
    return float(_add_noise(curator, data.total(total_units, rows), ONE, spend)[0][0])


def release_fixed(
    data: Data, curator: Curator, measure: Measure, spends: list[Spend], max_rows: int | None
) -> list[NoisyGroup]:
    """Totals under a public limit on a person's rows; None means that each row is a unit.

    Claim: group i costs spends[i]. Why: a row adds an L1 length of at most ONE to one cell of each level. A person
    is scaled down to the sensitivity, so the claim holds even where the declared limit is false.
    """
    norm, levels, rows = spends[0].family.norm, len(measure.levels), min(max_rows or 1, _MAX_FIXED_ROWS)
    sensitivity = fixed_sensitivity(rows, levels, norm, once_per_cell=measure.once_per_cell)
    if max_rows is None:
        totals = data.total(total_rows, measure)
    else:
        limits = {Norm.L1: rows * levels * ONE, norm: sensitivity}
        bounds = [Bound(group, *limit) for group in range(len(measure.groups)) for limit in limits.items()]
        totals, _ = data.total(total_bounded, measure, bounds)
    return [
        NoisyGroup(*_add_noise(curator, group, sensitivity, spend), sensitivity / ONE)
        for group, spend in zip(_by_group(measure, totals), spends, strict=True)
    ]


def release_bounded(data: Data, curator: Curator, measure: Measure, spends: list[Spend]) -> list[NoisyGroup]:
    """Totals for people with any number of rows, under bounds that are chosen privately.

    Claim: group i costs spends[i]. Why: its histogram of lengths, its totals and its loss take shares that add up to
    one. Bounds and caps follow from noisy values, and `total_bounded` holds each person to them.
    """
    norm = spends[0].family.norm
    histograms = data.total(count_lengths, measure, norm)
    plans = [
        _GroupPlan(*learn_lengths(curator, histogram, spend, measure.size, whole_rows=group.counts_rows))
        for histogram, spend, group in zip(histograms, spends, measure.groups, strict=True)
    ]
    for plan, group in zip(plans, measure.groups, strict=True):
        plan.choose(measure.size, can_correct=not group.is_signed)
    bounds = [Bound(group, norm, int(LENGTH_EDGES[plan.edge])) for group, plan in enumerate(plans)]
    totals, losses = data.total(total_bounded, measure, bounds)
    return [
        plan.release(curator, group, lost)
        for plan, group, lost in zip(plans, _by_group(measure, totals), losses, strict=True)
    ]


class _GroupPlan:
    """One group's bound, and whether what it loses is large enough to measure and so to correct."""

    def __init__(self, lengths: Lengths, spend: Spend) -> None:
        self.lengths, self.spend, self.edge = lengths, spend, 0
        self.loss_cap: float | None = None

    def choose(self, cells: int, *, can_correct: bool) -> None:
        multiplier, loss_multiplier = self.spend.multiplier, self.spend.share(LOSS_SHARE).multiplier
        self.edge = self.lengths.best_edge(cells, multiplier)
        # A correction assumes that heavy people resemble the others. They may not, so it earns only a little.
        bolder = self.lengths.best_edge(cells, multiplier, uncorrected=0.75)
        lost = self.lengths.loss(bolder).estimate * self.lengths.kept(bolder)
        cap = self.lengths.excess_of_top(bolder, people=loss_multiplier)
        if can_correct and lost > 3 * loss_multiplier * cap > 0:
            self.edge, self.loss_cap = bolder, cap

    def release(self, curator: Curator, totals: Ints, losses: Ints) -> NoisyGroup:
        bound, scatter = int(LENGTH_EDGES[self.edge]), self.lengths.scatter(self.edge)
        if self.loss_cap is None:
            values, deviation = _add_noise(curator, totals, bound, self.spend)
            return NoisyGroup(values, deviation, bound / ONE, self.lengths.loss(self.edge), scatter=scatter)
        values, deviation = _add_noise(curator, totals, bound, self.spend.share(1 - LOSS_SHARE))
        kept_length = self.lengths.kept(self.edge)
        kept = max(float(values.sum()), kept_length)
        # Losses are L1 lengths; what was kept says how much longer those are than the lengths in the histogram.
        cap = min(int(np.searchsorted(LENGTH_EDGES, self.loss_cap * ONE * kept / kept_length)), len(losses) - 1)
        lost, spread = _add_noise(curator, losses[cap : cap + 1], int(LENGTH_EDGES[cap]), self.spend.share(LOSS_SHARE))
        estimate = max(float(lost[0]), 0.0) / kept
        return NoisyGroup(values, deviation, bound / ONE, Loss(estimate, estimate + 2 * spread / kept), True, scatter)


def _by_group(measure: Measure, totals: Ints) -> list[Ints]:
    return np.split(totals, np.cumsum([group.width for group in measure.groups])[:-1])


def _add_noise(curator: Curator, totals: Ints, sensitivity: int, spend: Spend) -> tuple[Floats, float]:
    values, deviation = curator.add_noise(totals, sensitivity, spend)
    return values / ONE, deviation / ONE
