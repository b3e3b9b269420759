"""Estimates with 95% intervals, and how uncertainty in noisy totals carries into formulas over them."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from plb_engine.execution.grid import Floats, Ints


@dataclass(frozen=True, eq=False)
class Estimate:
    """An aggregate in each cell. NaN is NULL; an interval's end may be infinite."""

    value: Floats
    low: Floats
    high: Floats
    loadings: Mapping[Hashable, Floats | float] = field(default_factory=dict)
    """How it moves with each independent source of error, from -1 to 1, for formulas over several aggregates."""
    unadjusted: "Estimate | None" = None
    """As it was before it took the nearest possible value. That helps one cell, but biases a sum of many."""
    step: float | None = None
    """Set where it must be printed in these steps, to add up as printed."""

    def at(self, cells: Ints) -> "Estimate":
        loadings = {source: np.broadcast_to(each, self.value.shape)[cells] for source, each in self.loadings.items()}
        unadjusted = self.unadjusted and self.unadjusted.at(cells)
        return Estimate(self.value[cells], self.low[cells], self.high[cells], loadings, unadjusted, self.step)

    def within(self, low: float, high: float) -> "Estimate":
        return self.through(lambda values: np.clip(values, low, high))

    def through(self, increasing: Callable[[Floats], Floats]) -> "Estimate":
        return replace(self, value=increasing(self.value), low=increasing(self.low), high=increasing(self.high))

    def stretched_to(self, value: Floats) -> "Estimate":
        """With another value, such as the nearest possible one; the interval covers both and is no narrower for it."""
        with np.errstate(invalid="ignore"):
            shift = value - self.value
        low, high = self.low + np.fmin(shift, 0), self.high + np.fmax(shift, 0)
        return Estimate(value, low, high, self.loadings, self.unadjusted or self)

    def moved(self, source: Hashable, sign: int) -> Floats:
        """The value when one source of error is at an end of its own interval."""
        loading = sign * np.asarray(self.loadings.get(source, 0.0))
        with np.errstate(invalid="ignore"):
            move = loading * np.where(loading > 0, self.high - self.value, self.value - self.low)
        return self.value + np.where(loading == 0, 0, move)


@dataclass(frozen=True, eq=False)
class CommonErrors:
    """A source of error that ties cells together. All those of one statement mix the same independent errors."""

    mix: Floats
    """As [cell, error]."""


@dataclass(frozen=True, eq=False)
class SamplingError:
    """How far below and above an aggregate its interval would reach, in each cell, if there were no noise."""

    down: Floats
    up: Floats
    loadings: dict[Hashable, Floats]
    limits: Floats
    """Where the aggregate can lie."""

    @classmethod
    def none(cls, cells: int) -> "SamplingError":
        return cls(np.zeros(cells), np.zeros(cells), {}, np.array([-np.inf, np.inf]))

    def around(self, value: Floats) -> Estimate:
        return Estimate(value, value - self.down, value + self.up, self.loadings)


def with_sampling(estimate: Estimate, noise: Floats, sampled: Estimate) -> Estimate:
    """`noise` is the part of the interval's radius that is chance, as sampling is. What may be bias adds in full."""
    with np.errstate(invalid="ignore"):
        down, up = (
            np.nan_to_num(np.hypot(own, more) - own, posinf=np.inf)
            for own, more in (
                (np.fmin(noise, estimate.value - estimate.low), sampled.value - sampled.low),
                (np.fmin(noise, estimate.high - estimate.value), sampled.high - sampled.value),
            )
        )
    return Estimate(estimate.value, estimate.low - down, estimate.high + up)


def printing_step(estimate: Estimate) -> float:
    """A power of ten that is well below the narrowest interval: further digits would be noise."""
    if estimate.step is not None:
        return estimate.step
    with np.errstate(invalid="ignore"):
        widths = estimate.high - estimate.low
    narrowest = widths[np.isfinite(widths) & (widths > 0)].min(initial=np.inf)
    largest = np.abs(estimate.value[np.isfinite(estimate.value)]).max(initial=0)
    scale = max(narrowest if narrowest < np.inf else 0, largest * 1e-10, 1e-280)
    return float(f"1e{math.floor(math.log10(scale)) - 3}")


def distances(value: Floats, outcomes: Iterable[Floats]) -> tuple[Floats, Floats]:
    """How far below and above the value some outcomes reach; infinitely far if one is undefined."""
    down = up = np.zeros_like(value)
    with np.errstate(invalid="ignore"):
        for outcome in outcomes:
            gap = outcome - value
            is_undefined = ~np.isfinite(gap)
            down = np.maximum(down, np.where(is_undefined, np.inf, -gap))
            up = np.maximum(up, np.where(is_undefined, np.inf, gap))
    return down, up


def combine(value: Floats, sources: Iterable[Iterable[Floats]]) -> tuple[Floats, Floats]:
    """The distances for independent sources together, each given by its outcomes: the root of the sum of squares."""
    down = up = np.zeros_like(value)
    for outcomes in sources:
        below, above = distances(value, outcomes)
        down, up = np.hypot(down, below), np.hypot(up, above)
    return down, up
