"""Fit one total's noisy tables to one another by least squares. All of this is post-processing.

Moving the tables that share a margin to its inverse-variance mean is an orthogonal projection. On grids these
commute, so one sweep is the fit (ResidualPlanner, arXiv 2305.08175). With hierarchies or empty cells, conjugate
gradients finish it. Checked by: tests/queries/test_least_squares.py.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plb_engine.execution.grid import Flags, Floats
from plb_engine.queries.overlaps import Overlaps

Tables = dict[int, Floats]
"""By a table's number, a value for each cell of its margin."""

_MAX_STEPS = 200
_TINY = 1e-200


def agree(
    overlaps: Overlaps, margin: int, tables: Mapping[int, tuple[int, Floats, Floats]]
) -> dict[int, tuple[Floats, Floats]]:
    """Each table is given as its own margin, its values and their weights, in proportion to which they will move.

    For each, how far it is from the weighted mean in this margin, and how far to move a cell for each unit of weight.
    """
    sums = np.array([overlaps.add_up(values, own, margin) for own, values, _ in tables.values()])
    ease = np.maximum([overlaps.add_up(weights, own, margin) for own, _, weights in tables.values()], _TINY)
    gaps = np.average(sums, axis=0, weights=ease.min(axis=0) / ease) - sums if sums.size else sums
    moves = np.where(ease > _TINY, gaps, 0) / ease
    return {
        at: (gap, move if own == margin else move.take(overlaps.parents(own, margin)))
        for (at, (own, _, _)), gap, move in zip(tables.items(), gaps, moves, strict=True)
    }


class TableFit:
    """For tables measured with these variances in every cell. Cells that are not `live` are held at zero."""

    def __init__(self, overlaps: Overlaps, live: Sequence[Flags], variances: Mapping[int, float]) -> None:
        self.overlaps, self._live, self.measured = overlaps, live, variances
        self._weights: Tables = {at: np.where(live[at], variance, 0.0) for at, variance in variances.items()}
        self._shared = overlaps.shared_by(list(variances))
        self._edges = np.cumsum([len(live[at]) for at in variances])
        self._direct: Tables = {}
        self._freedom: Tables = {}

    @property
    def measured_size(self) -> int:
        return int(self._edges[-1])

    def fit(self, noisy: Tables, wanted: Iterable[int]) -> Tables:
        """The wanted tables, of which those that were not measured are added up from one that was."""
        fitted = self._sweep({at: noisy[at] * self._live[at] for at in self.measured}, self._shared)
        if self._shared and not self._is_done(fitted):
            fitted = self._finish(fitted)
        return {at: added_up(self.overlaps, fitted, self.overlaps.of_table[at]) for at in wanted}

    def errors(self, normal: Floats, wanted: Iterable[int]) -> Tables:
        """What the fit makes of noise of variance one in each measured cell."""
        return self.fit(self._unstacked(normal), wanted)

    def variance(self, margin: int) -> Floats:
        """Each cell's. It is exact on grids, and is never above that of adding up the finer tables."""
        if not self.overlaps.is_nested[margin]:
            return self._direct_variance(margin)
        own = self._direct_variance(margin) * self._free_share(margin)
        for coarse in self.overlaps.below(margin):
            residual = self._direct_variance(coarse) * self._free_share(coarse)
            own = own + self._share(margin, coarse) ** 2 * residual[self.overlaps.parents(margin, coarse)]
        alone = self.variance_alone(margin)
        return np.where(alone > 0, np.minimum(own, alone), 0)

    def variance_alone(self, margin: int) -> Floats:
        """Of adding up the finer tables, whose errors are independent from cell to cell."""
        return self._mixed(margin, self._weights)

    def _direct_variance(self, margin: int) -> Floats:
        """As if every cell were live. Holding some at zero can only lower a variance."""
        if margin not in self._direct:
            self._direct[margin] = self._mixed(margin, self._all_weights)
        return self._direct[margin]

    @cached_property
    def _all_weights(self) -> Tables:
        return {at: np.broadcast_to(variance, len(self._live[at])) for at, variance in self.measured.items()}

    def _mixed(self, margin: int, weights: Tables) -> Floats:
        """The variance of the best mix of the finer tables' sums."""
        overlaps, precision = self.overlaps, np.zeros(self.overlaps.sizes[margin])
        with np.errstate(divide="ignore"):
            for at, weight in weights.items():
                if overlaps.refines[overlaps.of_table[at], margin]:
                    precision += 1 / overlaps.add_up(weight, overlaps.of_table[at], margin)
        return 1 / precision

    def _share(self, fine: int, coarse: int) -> Floats:
        """Each fine cell's share of a change to its coarse cell."""
        variance = self._direct_variance(fine)
        return variance / self.overlaps.add_up(variance, fine, coarse)[self.overlaps.parents(fine, coarse)]

    def _free_share(self, margin: int) -> Floats:
        """The share of each cell's variance that its margins do not decide."""
        if margin not in self._freedom:
            decided = (
                self._share(margin, coarse) * self._free_share(coarse)[self.overlaps.parents(margin, coarse)]
                for coarse in self.overlaps.below(margin)
            )
            self._freedom[margin] = np.maximum(1 - sum(decided, np.zeros(self.overlaps.sizes[margin])), 0)
        return self._freedom[margin]

    def _sweep(self, tables: Tables, shared: Iterable[tuple[int, list[int]]]) -> Tables:
        for margin, members in shared:
            own = {at: (self.overlaps.of_table[at], tables[at], self._weights[at]) for at in members}
            for at, (_, move) in agree(self.overlaps, margin, own).items():
                tables[at] = tables[at] + move * self._weights[at]
        return tables

    def _is_done(self, tables: Tables) -> bool:
        stacked = self._stacked(tables)
        gap = stacked - self._stacked(self._sweep(dict(tables), self._shared))
        return bool(gap @ gap <= _tolerance(stacked))

    def _finish(self, tables: Tables) -> Tables:
        """Remove the part that a sweep there and back would change, which is orthogonal to all tables that agree."""

        def change(stacked: Floats) -> Floats:
            return stacked - self._stacked(self._sweep(self._unstacked(stacked), self._shared + self._shared[-2::-1]))

        fitted = self._stacked(tables)
        residual = direction = change(fitted)
        size, small = residual @ residual, _tolerance(fitted)
        for _ in range(_MAX_STEPS):
            if size <= small:
                break
            image = change(direction)
            length = size / (direction @ image)
            fitted, residual = fitted - length * direction, residual - length * image
            size, previous = residual @ residual, size
            direction = residual + size / previous * direction
        return self._unstacked(fitted)

    def _stacked(self, tables: Tables) -> Floats:
        """In units of each table's noise."""
        return np.concatenate([tables[at] / variance**0.5 for at, variance in self.measured.items()])

    def _unstacked(self, stacked: Floats) -> Tables:
        parts = zip(self.measured.items(), np.split(stacked, self._edges[:-1]), strict=True)
        return {at: part * variance**0.5 for (at, variance), part in parts}


def reconciled(overlaps: Overlaps, live: Sequence[Flags], tables: Tables, widths: Mapping[int, float]) -> Tables:
    """Tables that were measured under different bounds on people, given the usual widths of their intervals.

    Losses add up over cells where noise cancels, so a table of many cells has little say in a margin. What it lacks
    in all, its cells get back by size.
    """
    cells = {at: max(int(live[at].sum()), 1) for at in tables}
    variances = {at: (widths[at] * cells[at]) ** 2 for at in tables}
    total = np.average([own.sum() for own in tables.values()], weights=[1 / variances[at] / cells[at] for at in tables])
    restored = {at: own + (total - own.sum()) * np.abs(own) / (np.abs(own).sum() or 1) for at, own in tables.items()}
    least = min(variances.values())
    return TableFit(overlaps, live, {at: each / least for at, each in variances.items()}).fit(restored, tables)


def _tolerance(stacked: Floats) -> float:
    return 1e-14 + 1e-26 * float(stacked @ stacked)


def added_up(overlaps: Overlaps, tables: Tables, margin: int) -> Floats:
    """A margin of tables that agree, from the smallest that holds it."""
    fine, at = min((overlaps.of_table[at], at) for at in tables if overlaps.refines[overlaps.of_table[at], margin])
    return overlaps.add_up(tables[at], fine, margin)


def in_cells(overlaps: Overlaps, tables: Tables, sizes: Mapping[int, int]) -> Floats:
    """These tables end to end, with all their cells. Those that are outside the fit are zero."""
    whole = {at: np.zeros(size) for at, size in sizes.items()}
    for at, cells in whole.items():
        cells[overlaps.cells[at]] = tables[at]
    return np.concatenate(list(whole.values()))


@dataclass(frozen=True, eq=False)
class FittedNoise:
    """A source of error in one query's cells, which the fit has made depend on one another."""

    fit: TableFit
    sizes: Mapping[int, int]
    """The query's tables, and how many cells each has."""
    part: int = 0
    """Which of the independent totals that have this fit."""

    @cached_property
    def deviations(self) -> Floats:
        overlaps = self.fit.overlaps
        return in_cells(
            overlaps, {at: self.fit.variance(overlaps.of_table[at]) ** 0.5 for at in self.sizes}, self.sizes
        )

    def loosened(self) -> "LooseNoise":
        """No sum of fitted cells has more variance than it had before the fit, in any one table (Gauss-Markov)."""
        overlaps = self.fit.overlaps
        alone = in_cells(
            overlaps, {at: self.fit.variance_alone(overlaps.of_table[at]) for at in self.sizes}, self.sizes
        )
        return LooseNoise(np.sqrt(len(self.sizes) * alone) / np.where(self.deviations > 0, self.deviations, 1))

    def unit_errors(self, normal: Floats) -> Floats:
        errors = in_cells(self.fit.overlaps, self.fit.errors(normal, self.sizes), self.sizes)
        return errors / np.where(self.deviations > 0, self.deviations, 1)


@dataclass(frozen=True, eq=False)
class LooseNoise:
    """Stands for fitted noise whose fit was not stored: independent noise, so many times larger in each cell."""

    scale: Floats
