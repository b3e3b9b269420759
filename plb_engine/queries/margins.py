"""Make noisy margins agree with their cells, by least squares. All of this is post-processing."""

from collections.abc import Sequence

import numpy as np

from plb_engine.execution.grid import Flags, Floats
from plb_engine.queries.layout import Layout

_MAX_SOLVER_STEPS = 100
_MAX_SIGN_PASSES = 12


def levels_worth_measuring(layout: Layout, norm: int) -> list[int]:
    """Each measured level dilutes the budget, so add margins only while the levels' summed error falls."""
    sizes = np.array([max(level.size, 1) for level in layout.levels])
    has_key = np.array([[key in own for key in range(len(layout.keys))] for own in layout.sets], np.bool_)
    gains = ~(has_key @ ~has_key.T) * (sizes[:, None] / sizes)  # As [level, a finer level that is measured].
    measured = list(layout.finest)
    while len(measured) < len(sizes):
        precisions = gains[:, measured].sum(axis=1)
        errors = (len(measured) + 1) ** (1 / norm) * ((precisions[:, None] + gains) ** -0.5).sum(axis=0)
        errors[measured] = np.inf
        if errors.min() >= len(measured) ** (1 / norm) * (precisions**-0.5).sum():
            break
        measured.append(int(np.argmax(errors <= errors.min() * (1 + 1e-12))))  # The first, however ties are rounded.
    return sorted(measured)


class Margins:
    """Fits base cells to measured levels. Base cells that are not `shown` are held at zero."""

    def __init__(self, layout: Layout, measured: Sequence[int], shown: Flags) -> None:
        self.layout, self.measured, self.shown = layout, measured, shown
        self._base = np.arange(layout.cells.size)

    @property
    def measured_size(self) -> int:
        return sum(self.layout.levels[level].size for level in self.measured)

    def fit(self, noisy: Floats) -> Floats:
        """From the measured levels, stacked, to all levels, stacked and consistent."""
        sizes = [self.layout.levels[level].size for level in self.measured]
        return self._stack(self._solve(np.split(noisy, np.cumsum(sizes)[:-1]), self.shown))

    def variance_factors(self) -> Floats:
        """For each stacked cell, a bound on its fitted variance, in units of one measurement's.

        Adding up any finer measured level gives an unbiased estimate, and least squares beats their best mix.
        """
        factors = []
        for level, cells in enumerate(self.layout.levels):
            finer = self.layout.finer(level, self.measured)
            counts = (np.bincount(self.layout.parent_cells(fine, level), minlength=cells.size) for fine in finer)
            factors.append(1 / sum(1 / np.maximum(count, 1) for count in counts))
        return np.concatenate(factors)

    def printable(self, stacked: Floats, step: float, *, at_least_zero: bool) -> Floats:
        """Consistent values as whole numbers of steps that still add up."""
        if at_least_zero and stacked.min(initial=0) < 0:
            stacked = self._stack(self._solve_at_least_zero([stacked[self.layout.span(s)] for s in self.measured]))
        steps = np.empty_like(stacked)
        for level in self.layout.finest:
            # Rounding the running total keeps rounding errors from piling up in the margins.
            running = np.round(np.cumsum(stacked[self.layout.span(level)] / step))
            steps[self.layout.span(level)] = np.diff(running, prepend=0)
        for level, cells in enumerate(self.layout.levels):
            fine = self.layout.finer(level, self.layout.finest)[0]
            parents = self.layout.parent_cells(fine, level)
            steps[self.layout.span(level)] = np.bincount(parents, steps[self.layout.span(fine)], cells.size)
        return steps * step

    def _solve_at_least_zero(self, observed: list[Floats]) -> Floats:
        free = self.shown
        for _ in range(_MAX_SIGN_PASSES):
            base = self._solve(observed, free)
            if base.min(initial=0) >= 0:
                break
            free = free & (base > 0)
        return np.maximum(base, 0)

    def _solve(self, observed: list[Floats], free: Flags) -> Floats:
        """Conjugate gradients on the normal equations; a grid has few distinct eigenvalues, so it ends early."""
        base = np.zeros(len(free))
        residual = self._to_base(observed) * free
        direction, size = residual, residual @ residual
        small = size * 1e-28
        for _ in range(_MAX_SOLVER_STEPS):
            if size <= small:
                break
            image = self._to_base([self._add_up(direction, level) for level in self.measured]) * free
            length = size / (direction @ image)
            base, residual = base + length * direction, residual - length * image
            size, previous = residual @ residual, size
            direction = residual + size / previous * direction
        return base

    def _to_base(self, values: list[Floats]) -> Floats:
        levels = (self.layout.levels[level] for level in self.measured)
        summed: Floats = np.sum([v[level.project(self._base)] for level, v in zip(levels, values, strict=True)], axis=0)
        return summed

    def _add_up(self, base: Floats, level: int) -> Floats:
        cells = self.layout.levels[level]
        return np.bincount(cells.project(self._base), base, cells.size).astype(np.float64)

    def _stack(self, base: Floats) -> Floats:
        return np.concatenate([self._add_up(base, level) for level in range(len(self.layout.levels))])
