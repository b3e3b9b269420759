"""Merge a column's fine cells into the few bins that the model sees. This sees noisy values only."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from plb_engine.execution.grid import Floats, Ints
from plb_engine.synthesis.cells import Cells, Labels, Ranges, has_ranges
from plb_engine.synthesis.estimation import NoisyMarginal
from plb_engine.synthesis.sampling import draw
from plb_sql.facts import Facts, Kind

_MOST_LABELS = 128
_RANGES = (4, 16)
"""The fewest and the most bins that a range is given."""
_LEAST_ROWS = 3.0
"""A bin has at least so many rows for each standard deviation of a marginal's noise."""


@dataclass(frozen=True, eq=False)
class Column:
    """Fine cells, with the bin and the estimated rows of each. Every bin has some rows."""

    cells: Cells
    bins: Ints
    counts: Floats

    @property
    def size(self) -> int:
        return int(self.bins.max()) + 1

    @property
    def ranges(self) -> Ranges:
        assert isinstance(self.cells, Ranges)
        return self.cells

    @property
    def mean(self) -> float:
        return float(self.ranges.middles @ self.counts[:-1] / self.counts.sum())

    @property
    def null_share(self) -> float:
        return float(self.counts[-1] / self.counts.sum())

    @cached_property
    def densities(self) -> Floats:
        """For each cell, the share of the rows at each of its values; 0 for NULL."""
        return np.append(self.counts[:-1] / self.counts.sum() / self.ranges.widths, 0)

    def cell_at(self, share: float) -> int:
        """The cell that holds this quantile of the values."""
        running = np.cumsum(self.counts[:-1])
        return int(np.searchsorted(running, share * running[-1]))

    def locate(self, value: pl.Expr) -> pl.Expr:
        return self.cells.locate(value).replace_strict(range(len(self.bins)), self.bins, default=0)

    def bins_of(self, numbers: np.ndarray) -> np.ndarray:
        """As `locate`, for numbers in which NaN stands for NULL."""
        return self.bins.take(self.ranges.cell_of(numbers))

    def measurement(self, position: int, deviations: Floats) -> NoisyMarginal:
        """The histogram over bins, where the fine cells had this noise."""
        counts, variances = (np.bincount(self.bins, each) for each in (self.counts, deviations**2 * (self.counts > 0)))
        return NoisyMarginal((position,), counts.astype(np.float64), np.sqrt(variances))

    def draw(self, bins: np.ndarray, rng: np.random.Generator) -> pl.Series:
        """A value from within each bin."""
        return self.cells.draw(self._cells_in(bins, rng), rng)

    def numbers(self, bins: np.ndarray, rng: np.random.Generator) -> Floats:
        """The same as floats, with NaN for NULL."""
        cells = self._cells_in(bins, rng)
        return np.where(cells == self.cells.size - 1, np.nan, self.ranges.numbers(cells, rng))

    def any_bins(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        """Of values other than NULL, if there are any."""
        weights = self.counts[:-1] if self.counts[:-1].any() else self.counts
        return self.bins.take(draw(weights[None], np.zeros(rows, np.intp), rng))

    def _cells_in(self, bins: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        used, weights = self._weights
        cells: np.ndarray = used[
            weights.argmax(axis=1)[bins] if len(used) == len(weights) else draw(weights, bins, rng)
        ]
        return cells

    @cached_property
    def _weights(self) -> tuple[np.ndarray, Floats]:
        used = np.flatnonzero(self.counts)
        return used, np.where(self.bins[used] == np.arange(self.size)[:, None], self.counts[used], 0)


class GraphColumn(NamedTuple):
    """A column of a graphical model."""

    label: str
    value: pl.Expr
    """Over joined rows."""
    column: Column

    @property
    def code(self) -> pl.Expr:
        return self.column.locate(self.value)


def most_bins(facts: Facts) -> int:
    """A public limit on a column's bins."""
    if not has_ranges(facts):
        return 1 + (_MOST_LABELS if facts.kind is Kind.TEXT else min(Labels(facts).size - 1, _MOST_LABELS))
    low, high = facts.bounds or (None, None)
    most = 2 * _RANGES[1]
    return 1 + min(high - low + 1 if isinstance(low, int) and isinstance(high, int) else most, most)


def binned(domain: Cells, cells: Cells, counts: Floats, deviation: float) -> Column:
    """Bins as fine as marginals with this noise can tell apart, none across a cut of `domain`. NULL has its own."""
    bins = np.full(cells.size, -1)
    used = np.flatnonzero(counts[:-1])
    if len(used) and isinstance(cells, Ranges) and isinstance(domain, Ranges):
        wanted = int(np.clip(np.cbrt(counts.sum() / deviation), *_RANGES))
        # Few values are often codes, which other columns depend on one by one.
        wanted = len(used) if len(used) <= 2 * wanted else min(wanted + len(domain.starts) - 1, 2 * wanted)
        sides = np.searchsorted(domain.starts, cells.starts, side="right")[used]
        bins[used] = _merge_neighbours(cells.middles[used], counts[used], sides, wanted, _LEAST_ROWS * deviation)
        bins[:-1] = bins[used[np.searchsorted((used[1:] + used[:-1]) / 2, np.arange(cells.size - 1))]]
    elif len(used):
        bins[used] = _merge_rare(counts[used], _LEAST_ROWS * deviation)
    if counts[-1]:
        bins[-1] = bins.max() + 1
    return Column(cells, np.where(bins < 0, bins[counts.argmax()], bins), counts)


def _merge_rare(counts: Floats, least: float) -> np.ndarray:
    rank = np.argsort(np.argsort(-counts, kind="stable"))
    bins: np.ndarray = np.minimum(rank, min(int((counts >= least).sum()), _MOST_LABELS - 1))
    return bins


def _merge_neighbours(values: Floats, counts: Floats, sides: np.ndarray, wanted: int, least: float) -> np.ndarray:
    """Ward's method on rank and value together, so that both spikes and long tails keep bins of their own."""
    places = np.stack([np.cumsum(counts) - counts / 2, values / (np.abs(values).max() or 1)])
    places -= np.average(places, axis=1, weights=counts)[:, None]
    places /= np.maximum(np.sqrt(np.average(places**2, axis=1, weights=counts)), 1e-150)[:, None]
    starts = np.arange(len(counts))
    while len(starts) > 1:
        rows = np.add.reduceat(counts, starts)
        means = np.add.reduceat(places * counts, starts, axis=1) / rows
        costs = (np.diff(means) ** 2).sum(axis=0) * rows[1:] * rows[:-1] / (rows[1:] + rows[:-1])
        costs[np.diff(sides[starts]) > 0] = np.inf
        if len(starts) <= wanted:
            costs[np.minimum(rows[1:], rows[:-1]) >= least] = np.inf
        if np.isinf(costs).all():
            break
        starts = np.delete(starts, costs.argmin() + 1)
    return np.searchsorted(starts, np.arange(len(counts)), side="right") - 1
