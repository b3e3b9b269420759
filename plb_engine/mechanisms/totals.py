"""Noisy counts and sums over cells."""

from dataclasses import dataclass, field

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import LENGTH_EDGES, ONE, Floats
from plb_engine.execution.measures import Measure
from plb_engine.kernel.context import BoundedTotals, Context
from plb_engine.mechanisms.contribution_bound import learn_lengths
from plb_engine.tuning import shares
from plb_engine.tuning.bound_choice import Lengths, Loss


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


def release_fixed(context: Context, measure: Measure, spends: list[Spend], max_rows: int) -> list[NoisyGroup]:
    """Totals under a public limit on a person's rows. Group i gets spends[i]."""
    groups = zip(context.limited_totals(measure, max_rows), spends, strict=True)
    return [NoisyGroup(*totals.add_noise(spend), totals.sensitivity) for totals, spend in groups]


def release_bounded(context: Context, measure: Measure, spends: list[Spend]) -> list[NoisyGroup]:
    """Totals for people with any number of rows. Group i's histogram of lengths, totals and loss share spends[i]."""
    plans = [
        _GroupPlan(*learn_lengths(histogram, spend, measure.size, whole_rows=group.counts_rows))
        for histogram, spend, group in zip(context.length_histograms(measure), spends, measure.groups, strict=True)
    ]
    for plan, group in zip(plans, measure.groups, strict=True):
        plan.set_bound(measure.size, can_correct=not group.is_signed)
    bounded = context.bounded_totals(measure, [plan.edge for plan in plans])
    return [plan.release(group) for plan, group in zip(plans, bounded, strict=True)]


class _GroupPlan:
    """One group's bound, and whether what it loses is large enough to measure and so to correct."""

    def __init__(self, lengths: Lengths, spend: Spend) -> None:
        self.lengths, self.spend, self.edge = lengths, spend, 0
        self.loss_cap: float | None = None

    def set_bound(self, cells: int, *, can_correct: bool) -> None:
        multiplier, loss_multiplier = self.spend.multiplier, self.spend.share(shares.LOSS).multiplier
        self.edge = self.lengths.best_edge(cells, multiplier)
        # A correction assumes that heavy people resemble the others. They may not, so it earns only a little.
        bolder = self.lengths.best_edge(cells, multiplier, uncorrected=0.75)
        lost = self.lengths.loss(bolder).estimate * self.lengths.kept(bolder)
        cap = self.lengths.excess_of_top(bolder, people=loss_multiplier)
        if can_correct and lost > 3 * loss_multiplier * cap > 0:
            self.edge, self.loss_cap = bolder, cap

    def release(self, group: BoundedTotals) -> NoisyGroup:
        bound, scatter = group.totals.sensitivity, self.lengths.scatter(self.edge)
        if self.loss_cap is None:
            return NoisyGroup(*group.totals.add_noise(self.spend), bound, self.lengths.loss(self.edge), scatter=scatter)
        values, deviation = group.totals.add_noise(self.spend.share(1 - shares.LOSS))
        kept_length = self.lengths.kept(self.edge)
        kept = max(float(values.sum()), kept_length)
        # Losses are L1 lengths; what was kept says how much longer those are than the lengths in the histogram.
        cap = int(np.searchsorted(LENGTH_EDGES[:-1], self.loss_cap * ONE * kept / kept_length))
        lost = group.losses[cap].add_noise(self.spend.share(shares.LOSS))
        estimate = max(float(lost.values[0]), 0.0) / kept
        loss = Loss(estimate, estimate + 2 * lost.deviation / kept)
        return NoisyGroup(values, deviation, bound, loss, True, scatter)
