"""Counts, sums, means, variances and regressions, as formulas over sums of powers."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from plb_engine.execution.grid import Floats
from plb_engine.queries.encodings import Encoding, Powers, Variable
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.uncertain_totals import Total, propagate
from plb_sql.query import Function

_VARIANCE: set[Powers] = {(0,), (1,), (2,)}
_COVARIANCE: set[Powers] = {(0, 0), (1, 0), (0, 1), (1, 1)}
POWERS: dict[Function, set[Powers]] = {
    Function.SUM: {(1,)},
    Function.AVG: {(0,), (1,)},
    Function.WEIGHTED_AVG: {(0, 1), (1, 1)},
    Function.WEIGHTED_RATIO: {(0, 1), (1, 1)},
    Function.VAR_POP: _VARIANCE,
    Function.VAR_SAMP: _VARIANCE,
    Function.STDDEV_POP: _VARIANCE,
    Function.STDDEV_SAMP: _VARIANCE,
    Function.COVAR_POP: _COVARIANCE,
    Function.COVAR_SAMP: _COVARIANCE,
    Function.CORR: _COVARIANCE | {(2, 0), (0, 2)},
    Function.REGR_SLOPE: _COVARIANCE | {(0, 2)},
    Function.REGR_INTERCEPT: _COVARIANCE | {(0, 2)},
}
_LEAST_WEIGHT = 1e-4
"""In rows at the largest weight. With less, a cell is taken to be empty."""
_STEP = 1e-30
_OF_SAMPLE = (Function.VAR_SAMP, Function.STDDEV_SAMP, Function.COVAR_SAMP)
_DEVIATIONS = (Function.STDDEV_POP, Function.STDDEV_SAMP)
NATURAL_RANGES = {Function.CORR: (-1.0, 1.0)} | {f: (0.0, math.inf) for f, p in POWERS.items() if p is _VARIANCE}
"""Where statistics lie, whatever the bounds."""


class _Moments:
    """The statistics that some values of the parts imply. Each is NaN where it is undefined."""

    def __init__(self, encoding: Encoding, parts: Sequence[Floats]) -> None:
        self.encoding, self.parts = encoding, parts
        self.variables = len(encoding.origins)

    def sum(self, *axes: int) -> Floats:
        """The sum of the product of these variables' u."""
        weights = self.encoding.sums[tuple(axes.count(axis) for axis in range(self.variables))]
        terms: list[Floats] = [weight * part for weight, part in zip(weights, self.parts, strict=True) if weight]
        return sum(terms[1:], terms[0])

    def count(self, with_absent: bool) -> Floats:
        absent = self.encoding.absent_part
        return self.sum() + self.parts[absent] if with_absent and absent is not None else self.sum()

    def rows(self, at_least: int = 1) -> Floats:
        count = self.sum()
        return np.where(count > at_least - 0.5, count, np.nan)

    def total(self) -> Floats:
        origin = self.encoding.origins[0]
        return self.encoding.spans[0] * self.sum(0) + (origin * self.sum() if origin else 0)

    def mean(self, axis: int = 0) -> Floats:
        return self.encoding.origins[axis] + self.encoding.spans[axis] * self.sum(axis) / self.rows()

    def covariance(self, first: int, second: int, *, of_sample: bool = False) -> Floats:
        centred = self.sum(first, second) - self.sum(first) * self.sum(second) / self.rows()
        spans = self.encoding.spans[first] * self.encoding.spans[second]
        return spans * centred / (self.rows(2) - 1 if of_sample else self.rows())

    def variance(self, axis: int) -> Floats:
        variance = self.covariance(axis, axis)
        return np.where((variance > 0) & (self.rows(2) > 0), variance, np.nan)

    def statistic(self, function: Function) -> Floats:
        match function:
            case Function.SUM:
                return self.total()
            case Function.AVG:
                return self.mean()
            case Function.WEIGHTED_AVG | Function.WEIGHTED_RATIO:
                weight = np.where(self.sum(1) > _LEAST_WEIGHT, self.sum(1), np.nan)
                return self.encoding.origins[0] + self.encoding.spans[0] * self.sum(0, 1) / weight
            case Function.CORR:
                return self.covariance(0, 1) / np.sqrt(self.variance(0) * self.variance(1))
            case Function.REGR_SLOPE:
                return self.covariance(0, 1) / self.variance(1)
            case Function.REGR_INTERCEPT:
                return self.mean(0) - self.statistic(Function.REGR_SLOPE) * self.mean(1)
        return self.covariance(0, self.variables - 1, of_sample=function in _OF_SAMPLE)


class MomentReader:
    """Reads aggregates from one encoding's noisy totals."""

    def __init__(self, encoding: Encoding, variables: Sequence[Variable], totals: list[Total], measure: Hashable):
        self.encoding, self.variables, self.totals, self.measure = encoding, variables, totals, measure

    def count(self, *, with_absent: bool) -> Estimate:
        return self._estimate(lambda moments: moments.count(with_absent))

    @np.errstate(all="ignore")
    def slopes(self, function: Function, cells: slice, *, with_absent: bool) -> Floats:
        """An aggregate's slope in each total, as [part, cell]; NaN where it is undefined.

        An imaginary step finds a slope with no difference taken, and so to full precision at any scale.
        """
        values, slopes = [total.value[cells] for total in self.totals], []
        for at, value in enumerate(values):
            moments = _Moments(self.encoding, [*values[:at], value + 1j * _STEP, *values[at + 1 :]])  # type: ignore[list-item]
            moved = moments.count(with_absent) if function is Function.COUNT else moments.statistic(function)
            if function in _DEVIATIONS:
                moved = np.sqrt(np.where(moved.real > 0, moved, np.nan))
            slopes.append(np.where(np.isnan(moved), np.nan, moved.imag / _STEP))
        return np.array(slopes)

    def limits(self, function: Function) -> tuple[float, float]:
        """Where an aggregate can lie."""
        if function is Function.COUNT:
            return 0, math.inf
        if function is Function.SUM:
            return -math.inf if self.variables[0].low < 0 else 0, math.inf if self.variables[0].high > 0 else 0
        low, _, high = _possible(function, self.variables)
        return (low, math.sqrt(high)) if function in _DEVIATIONS else (low, high)

    @np.errstate(invalid="ignore", over="ignore")
    def statistic(self, function: Function) -> Estimate:
        """Sums are left unclamped, so that their margins can be made to add up first."""
        estimate = self._estimate(lambda moments: moments.statistic(function))
        if function is Function.SUM:
            return estimate
        low, guess, high = _possible(function, self.variables)
        # With too few rows the noise says nothing; only where it is slight can a cell be known to have no answer.
        is_exact = self.totals[0].reach < 0.25
        is_null, is_vague = np.isnan(estimate.value) & is_exact, np.isnan(estimate.value) & ~is_exact
        value = np.where(is_vague, guess, np.clip(estimate.value, low, high))
        down = np.where(is_vague, np.inf, np.where(is_null, np.nan, estimate.value - estimate.low))
        up = np.where(is_vague, np.inf, np.where(is_null, np.nan, estimate.high - estimate.value))
        estimate = replace(estimate, value=value, low=value - down, high=value + up).within(low, high)
        return estimate.through(np.sqrt) if function in _DEVIATIONS else estimate

    def _estimate(self, formula: Callable[[_Moments], Floats]) -> Estimate:
        with np.errstate(all="ignore"):
            return propagate(lambda parts: formula(_Moments(self.encoding, parts)), self.totals, self.measure)


def _possible(function: Function, variables: Sequence[Variable]) -> tuple[float, float, float]:
    """The least value that a statistic can take, a guess for when nothing is known, and the greatest."""
    first, last = variables[0], variables[-1]
    middle = first.low / 2 + first.high / 2
    widest = (first.high - first.low) * (last.high - last.low) / (2 if function in _OF_SAMPLE else 4)
    match function:
        case Function.AVG | Function.WEIGHTED_AVG | Function.WEIGHTED_RATIO:
            return first.low, middle, first.high
        case Function.CORR:
            return -1, 0, 1
        case Function.REGR_SLOPE:
            return -math.inf, 0, math.inf
        case Function.REGR_INTERCEPT:
            return -math.inf, middle, math.inf
        case Function.COVAR_POP | Function.COVAR_SAMP:
            return -widest, 0, widest
    return 0, widest / (6 if function in _OF_SAMPLE else 3), widest
