"""The public grid that quantiles are drawn on."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from plb_engine.execution.grid import Floats

_MAX_STEPS = 1 << 20
_FINE_STEPS = 1000
"""Within this many steps of zero, the even grid gives fewer than four digits."""
_MAX_FINE_DECADES, _FINEST_EXPONENT = 12, -3


@dataclass(frozen=True)
class QuantileGrid:
    """Multiples of a power of ten, so that values written in decimals, and thus their ties, fall on it.

    Under wide bounds the steps shrink tenfold with each decade towards zero, so that small values keep four digits.
    """

    exponent: int
    fine_decades: int
    rounding: float = 0.5
    first: int = 0
    points: int = 2

    @classmethod
    def over(cls, low: float, high: float, *, is_whole: bool) -> "QuantileGrid":
        half_width = max(high / 2 - low / 2, abs(low) * 1e-9, 1e-270)
        exponent = max(math.ceil(math.log10(half_width / _MAX_STEPS * 2)), 0 if is_whole else -280)
        fine_decades = min(max(exponent - (0 if is_whole else _FINEST_EXPONENT), 0), _MAX_FINE_DECADES)
        first, last = pl.select(
            cls(exponent, fine_decades).steps_from_zero(pl.lit(pl.Series([low, high], dtype=pl.Float64)))
        ).to_series()
        return cls(
            exponent,
            fine_decades,
            0.0 if is_whole and exponent == 0 else 0.5,
            int(first),
            max(int(last) - int(first) + 1, 2),
        )

    def position(self, value: pl.Expr) -> pl.Expr:
        return (self.steps_from_zero(value) - float(self.first)).cast(pl.Int32, strict=False)

    def value(self, position: Floats) -> Floats:
        steps = position + self.first
        # Each decade's line lies above the grid's curve of steps against size, so its inverse lies below.
        sizes = [_shifted(np.abs(steps) - skipped, exponent) for exponent, skipped in self._lines()]
        values: Floats = np.sign(steps) * np.max(sizes, axis=0)
        return values

    def steps_from_zero(self, value: pl.Expr) -> pl.Expr:
        if not self.fine_decades:
            return (value * 10.0**-self.exponent).round()
        lines = (value.abs() * 10.0**-exponent + float(skipped) for exponent, skipped in self._lines())
        return pl.min_horizontal(lines).round() * value.sign()

    def _lines(self) -> list[tuple[int, int]]:
        """From the finest decade up: its step's exponent, and the points that finer decades add before it."""
        finest = self.exponent - self.fine_decades
        return [(finest + decade, decade * 9 * _FINE_STEPS) for decade in range(self.fine_decades + 1)]


def _shifted(digits: Floats, exponent: int) -> Floats:
    return digits / 10.0**-exponent if exponent < 0 else digits * 10.0**exponent
