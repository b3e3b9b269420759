"""Noisy counts of rows by cell, and by class and score in bins that are placed privately."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Norm, Spend
from plb_engine.execution.cells import GridCells, Level
from plb_engine.execution.grid import Floats, bin_among
from plb_engine.execution.measures import Group, Measure
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.contribution_bound import learn_lengths
from plb_engine.mechanisms.totals import NoisyGroup, release_fixed, release_planned
from plb_engine.tuning.bound_choice import BoundPlan, Lengths
from plb_sql.query import Rows

_ROUNDS = 3
_ROUND_BINS = 32
_FIRST_EDGES = np.sinh(np.linspace(-4.3, 4.3, _ROUND_BINS + 1))
"""Log odds, or logarithms: fine near zero, and reaching as far as a float's probabilities do."""
_MAX_BINS = 4096
_MAX_CELLS = 1 << 15
_SPARE_MASS = 0.03
_ALL_ROWS = Group(pl.lit(True), counts_rows=True)

Axis = tuple[pl.Expr, int]
"""Each row's position, never null, and the number of positions."""


@dataclass(frozen=True, eq=False)
class Histogram:
    """Totals to ask for, in a public grid of cells."""

    axes: Sequence[Axis]
    group: Group
    spend: Spend

    @classmethod
    def of_rows(cls, axes: Sequence[Axis], where: pl.Expr, spend: Spend) -> Self:
        """A row with a false `where` adds nothing."""
        return cls(axes, Group(where, counts_rows=True), spend)

    @classmethod
    def of_fractions(cls, axes: Sequence[Axis], fraction: pl.Expr, spend: Spend) -> Self:
        """A row adds 1 - fraction to its cell in the first part, and the fraction in the second."""
        return cls(axes, Group(pl.lit(True), ratios=(fraction,), degrees=(1,)), spend)


@dataclass(frozen=True, eq=False)
class Counter:
    """Fills histograms with some rows. People are bounded as for a COUNT(*)."""

    context: Context
    rows: Rows

    def fill(self, histograms: Sequence[Histogram], max_rows: int | None = None) -> list[NoisyGroup]:
        """They look for heavy people together. Each alone has too little budget to see a group of them."""
        asked = [(self._measure(each), each.spend) for each in histograms]
        if limit := max_rows or self.rows.max_rows:
            return [release_fixed(self.context, measure, [spend], limit)[0] for measure, spend in asked]
        measures, spends = zip(*asked, strict=True)
        noisy = []
        for measure, (lengths, left) in zip(measures, self._lengths(measures, spends), strict=True):
            plan = BoundPlan.of(lengths, measure.size, left, measure.groups[0], is_alone=True)
            bounded, surpluses = partial(self.context.bounded_totals, measure), partial(self.context.surpluses, measure)
            noisy += release_planned(bounded, surpluses, [(lengths, left)], [plan], [[1]], together=False)
        return noisy

    def _lengths(self, measures: Sequence[Measure], spends: Sequence[Spend]) -> list[tuple[Lengths, Spend]]:
        """Whole rows are easier to see than fractions of them, and make a vector that is no shorter."""
        counts = [each if each.groups[0].counts_rows else replace(each, groups=(_ALL_ROWS,)) for each in measures]
        if spends[0].family.norm is Norm.L2:
            return learn_lengths(self.context.length_histograms(*counts), spends, [True] * len(counts))
        # An L1 length is a person's number of rows in any grid, so one look serves all.
        whole = Spend(spends[0].family, sum((each.amount for each in spends), Fraction(0)))
        ((lengths, left),) = learn_lengths(self.context.length_histograms(counts[0]), [whole], [True])
        return [(lengths, left.share(each.amount / whole.amount)) for each in spends]

    def _measure(self, histogram: Histogram) -> Measure:
        axes = histogram.axes
        cells = GridCells([index.clip(0, size - 1) for index, size in axes], [size for _, size in axes])
        return Measure(self.rows, cells, (Level(cells.size),), (histogram.group,))


@dataclass(frozen=True, eq=False)
class Score:
    """A number that should be higher for positive rows. Rows where either is null are left out."""

    value: pl.Expr
    is_positive: pl.Expr
    from_log_scale: Callable[[Floats], Floats]

    @property
    def is_known(self) -> pl.Expr:
        return self.value.is_not_null() & self.is_positive.is_not_null()

    def axes(self, edges: Floats) -> list[Axis]:
        """The class and the bin. The outer bins have no end, and a row is only ever compared with the edges."""
        cuts, repeats = np.unique(np.maximum.accumulate(self.from_log_scale(edges[1:-1])), return_counts=True)
        position = bin_among(self.value.fill_null(0.0), pl.Series(cuts), right_closed=True)
        if repeats.max() > 1:
            position = position.replace_strict(range(len(cuts) + 1), np.append(0, repeats.cumsum()), default=0)
        return [(self.is_positive.fill_null(False).cast(pl.Int64), 2), (position.cast(pl.Int64), len(edges) - 1)]


@dataclass(frozen=True, eq=False)
class ScoreDistribution:
    """Roughly where the scores lie. It follows from noisy counts alone."""

    edges: Floats
    shares_below: Floats
    rarer_class: float
    """About how many units it has."""

    def equal_bins(self, bins: int) -> Floats:
        return np.interp(np.linspace(0, 1, bins + 1), self.shares_below, self.edges)

    def edges_for(self, spend: Spend, slices: int) -> Floats:
        """Ties within k bins bias an area by about 0.2 / k**2, and noise moves it by 0.3 sqrt(k) deviations a unit."""
        pairs_of_bins = (1.5 * self.rarer_class / slices / spend.multiplier) ** 0.4 * 0.7
        most = min(_MAX_BINS, _MAX_CELLS // slices) // 2
        return self.equal_bins(2 * int(np.clip(round(pairs_of_bins), 4, max(most, 4))))


def locate_scores(counter: Counter, score: Score, spend: Spend) -> ScoreDistribution:
    """Close in on the scores: each round counts in bins that the last one found to be about equally full."""
    edges = _FIRST_EDGES
    for _ in range(_ROUNDS):
        histogram = Histogram.of_rows(score.axes(edges), score.is_known, spend.share(Fraction(1, _ROUNDS)))
        (noisy,) = counter.fill([histogram], max_rows=1)
        counts = noisy.values.reshape(2, -1)
        clear = np.where(counts > 2 * noisy.deviation, counts, 0)
        # Both classes weigh the same, unless one is so rare that its counts are mostly noise.
        mass = (clear / (clear.sum(axis=1, keepdims=True) + _ROUND_BINS * noisy.deviation)).sum(axis=0)
        running = np.append(0, np.cumsum(mass + _SPARE_MASS / _ROUND_BINS))
        located = ScoreDistribution(edges, running / running[-1], max(float(counts.sum(axis=1).min()), 1.0))
        edges = located.equal_bins(_ROUND_BINS)
    return located
