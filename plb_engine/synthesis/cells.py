"""A column's fine cells: how values fall into them, and how values are drawn back. The last cell is NULL."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from plb_engine.execution.grid import Flags, Floats, bin_among
from plb_engine.synthesis.grids import Number, just_below
from plb_sql.facts import OOD, Facts, Kind

_MICROSECONDS = 1_000_000
_LARGEST = 1e301
"""Scaling to whole steps must not overflow."""
_LARGEST_WHOLE = math.nextafter(2.0**63, 0)


@dataclass(frozen=True, eq=False)
class Labels:
    """Booleans, a category's declared values, or the `keys` that were chosen for open text."""

    facts: Facts
    keys: Sequence[str] = ()

    @cached_property
    def values(self) -> pl.Series:
        if self.facts.kind is Kind.BOOL:
            return pl.Series([False, True, None])
        return pl.Series([*self.facts.labels, *self.keys, OOD, None], dtype=self.facts.dtype)

    @property
    def size(self) -> int:
        return len(self.values)

    def locate(self, value: pl.Expr) -> pl.Expr:
        if self.facts.kind is not Kind.TEXT:
            return value.to_physical().cast(pl.UInt32).fill_null(self.size - 1)
        listed = value.cast(pl.Enum(self.keys), strict=False).to_physical().cast(pl.UInt32)
        return listed.fill_null(value.is_null().cast(pl.UInt32) + len(self.keys))

    def draw(self, cells: np.ndarray, rng: np.random.Generator) -> pl.Series:
        return self.values.gather(cells)


@dataclass(frozen=True, eq=False)
class Ranges:
    """Runs of numbers, each from its start up to the next. Values beyond either end count in the nearest."""

    facts: Facts
    starts: Sequence[Number]
    high: Number
    decimals: int | None = None
    """For floats that are known to have no more decimal places than this."""

    @property
    def size(self) -> int:
        return len(self.starts) + 1

    @cached_property
    def lasts(self) -> list[Number]:
        return [*map(just_below, self.starts[1:]), self.high]

    @property
    def middles(self) -> Floats:
        return np.array(self.starts, np.float64) / 2 + np.array(self.lasts, np.float64) / 2

    @cached_property
    def widths(self) -> Floats:
        """How many values each run holds; for floats, its length."""
        first, last = (ends[:-1].astype(np.float64) for ends in self._ends)
        return np.maximum(last - first + (self.facts.kind is not Kind.FLOAT), 1 / _LARGEST_WHOLE)

    def number(self, value: pl.Expr) -> pl.Expr:
        """As a float within the range, so that differences neither wrap nor overflow."""
        return as_number(value, self.facts.kind).cast(pl.Float64).clip(float(self.starts[0]), float(self.high))

    def locate(self, value: pl.Expr) -> pl.Expr:
        cuts = pl.Series(self.starts[1:], dtype=pl.Float64 if self.facts.kind is Kind.FLOAT else pl.Int64)
        return bin_among(as_number(value, self.facts.kind), cuts, right_closed=False).fill_null(self.size - 1)

    def cell_of(self, numbers: Floats) -> np.ndarray:
        """As `locate`, for numbers in which NaN stands for NULL."""
        return np.where(np.isnan(numbers), self.size - 1, np.searchsorted(self._ends[0][1:-1], numbers, side="right"))

    def draw(self, cells: np.ndarray, rng: np.random.Generator) -> pl.Series:
        return self._series(self.numbers(cells, rng), cells == self.size - 1)

    def numbers(self, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A number from within each cell; for NULL, the highest."""
        first, last = (ends.take(cells) for ends in self._ends)
        if self.facts.kind is Kind.FLOAT:
            return self._floats(first, last, rng)
        return first if self.starts == self.lasts else rng.integers(first, last, endpoint=True)

    def values(self, numbers: Floats) -> pl.Series:
        """The nearest values that the column can hold, with NULL for NaN."""
        known = np.nan_to_num(numbers)
        if self.facts.kind is not Kind.FLOAT:
            known = np.rint(known).clip(-_LARGEST_WHOLE, _LARGEST_WHOLE).astype(np.int64)
        elif self.decimals is not None:
            known = np.round(known.clip(-_LARGEST, _LARGEST), self.decimals)
        return self._series(known.clip(self.starts[0], self.high), np.isnan(numbers))

    @cached_property
    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array([*self.starts, self.high]), np.array([*self.lasts, self.high])

    def _series(self, numbers: np.ndarray, is_null: Flags) -> pl.Series:
        values = pl.Series(numbers * _MICROSECONDS if self.facts.kind is Kind.TIMESTAMP else numbers)
        values = values.cast(self.facts.dtype).scatter(np.flatnonzero(is_null), None)
        is_rounded = self.facts.kind is Kind.TIMESTAMP and self.facts.bounds
        return values.clip(*self.facts.bounds or ()) if is_rounded else values

    def _floats(self, first: Floats, last: Floats, rng: np.random.Generator) -> Floats:
        """Evenly among the round numbers in each run, or the nearest one if it has none."""
        if self.decimals is None:
            return np.minimum(rng.uniform(first, last), last)
        scale = 10.0**self.decimals
        low, high = (np.rint(np.clip(end, -_LARGEST, _LARGEST) * scale) for end in (first, last))
        low, high = low + (low / scale < first), high - (high / scale > last)
        nearest = np.round(np.clip(first / 2 + last / 2, -_LARGEST, _LARGEST), self.decimals)
        steps = np.minimum(low + np.floor(rng.random(len(low)) * (high - low + 1)), high)
        numbers: Floats = np.where(low <= high, steps / scale, nearest).clip(self.starts[0], self.high) + 0.0
        return numbers


Cells = Labels | Ranges


def has_ranges(facts: Facts) -> bool:
    return facts.kind in (Kind.INT, Kind.FLOAT, Kind.DATE, Kind.TIMESTAMP)


def is_moment(facts: Facts) -> bool:
    return facts.kind in (Kind.DATE, Kind.TIMESTAMP)


def whole_numbers_below(count: int) -> Ranges:
    """A cell for each."""
    return Ranges(Facts(Kind.INT), list(range(count)), count - 1)


def steps_within(low: float, high: float, kind: Kind) -> Ranges:
    """One cell for the differences between values of this kind."""
    if kind is Kind.FLOAT:
        return Ranges(Facts(kind), [max(low, -_LARGEST)], min(high, _LARGEST))
    return Ranges(Facts(Kind.INT), [int(max(low, -_LARGEST_WHOLE))], int(min(high, _LARGEST_WHOLE)))


def as_number(value: pl.Expr, kind: Kind) -> pl.Expr:
    """Dates count days, and timestamps whole seconds, from 1970."""
    if kind is Kind.FLOAT:
        return value
    whole = value.to_physical().cast(pl.Int64)
    return whole // _MICROSECONDS if kind is Kind.TIMESTAMP else whole


def as_numbers(values: Sequence[object], facts: Facts) -> list[Number]:
    return pl.select(as_number(pl.lit(pl.Series(values, dtype=facts.dtype)), facts.kind)).to_series().to_list()
