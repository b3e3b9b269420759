"""Noisy counts of rows by cell, and by class and score in bins that are placed privately."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import GridCells, Level
from plb_engine.execution.grid import Floats, bin_among
from plb_engine.execution.measures import Group, Measure
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.totals import NoisyGroup, release_bounded, release_fixed
from plb_sql.query import Rows

_ROUNDS = 3
_ROUND_BINS = 32
_FIRST_EDGES = np.sinh(np.linspace(-4.3, 4.3, _ROUND_BINS + 1))
"""Log odds, or logarithms: fine near zero, and reaching as far as a float's probabilities do."""
_MAX_BINS = 4096
_MAX_CELLS = 1 << 15
_SPARE_MASS = 0.03

Axis = tuple[pl.Expr, int]
"""Each row's position, never null, and the number of positions."""


@dataclass(frozen=True, eq=False)
class Counter:
    """Counts some rows in a public grid of cells. A row with a false `where` adds nothing."""

    context: Context
    rows: Rows

    def count(self, axes: Sequence[Axis], where: pl.Expr, spend: Spend, max_rows: int | None = None) -> NoisyGroup:
        """People are bounded as for a COUNT(*)."""
        cells = GridCells([index.clip(0, size - 1) for index, size in axes], [size for _, size in axes])
        group = Group(where, counts_rows=True)
        measure = Measure(self.rows, cells, (Level(cells.size),), (group,))
        limit = max_rows or self.rows.max_rows
        if limit is None:
            return release_bounded(self.context, measure, [spend], by_cell=False)[0]
        return release_fixed(self.context, measure, [spend], limit)[0]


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
        noisy = counter.count(score.axes(edges), score.is_known, spend.share(Fraction(1, _ROUNDS)), max_rows=1)
        counts = noisy.values.reshape(2, -1)
        clear = np.where(counts > 2 * noisy.deviation, counts, 0)
        # Both classes weigh the same, unless one is so rare that its counts are mostly noise.
        mass = (clear / (clear.sum(axis=1, keepdims=True) + _ROUND_BINS * noisy.deviation)).sum(axis=0)
        running = np.append(0, np.cumsum(mass + _SPARE_MASS / _ROUND_BINS))
        located = ScoreDistribution(edges, running / running[-1], max(float(counts.sum(axis=1).min()), 1.0))
        edges = located.equal_bins(_ROUND_BINS)
    return located
