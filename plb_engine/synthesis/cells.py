"""A column's fine cells: how values fall into them, and how values are drawn back. The last cell is NULL."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from plb_engine.execution.grid import Floats, bin_among
from plb_engine.synthesis.grids import Number, just_below
from plb_sql.facts import OOD, Facts, Kind

_MICROSECONDS = 1_000_000
_LARGEST = 1e301
"""Scaling to whole steps must not overflow."""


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

    def locate(self, value: pl.Expr) -> pl.Expr:
        cuts = pl.Series(self.starts[1:], dtype=pl.Float64 if self.facts.kind is Kind.FLOAT else pl.Int64)
        return bin_among(as_number(value, self.facts.kind), cuts, right_closed=False).fill_null(self.size - 1)

    def draw(self, cells: np.ndarray, rng: np.random.Generator) -> pl.Series:
        first, last = (np.array([*ends, self.high])[cells] for ends in (self.starts, self.lasts))
        if self.facts.kind is Kind.FLOAT:
            numbers = self._floats(first, last, rng)
        else:
            numbers = first if self.starts == self.lasts else rng.integers(first, last, endpoint=True)
        values = pl.Series(numbers * _MICROSECONDS if self.facts.kind is Kind.TIMESTAMP else numbers)
        values = values.cast(self.facts.dtype).scatter(np.flatnonzero(cells == self.size - 1), None)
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


def as_number(value: pl.Expr, kind: Kind) -> pl.Expr:
    """Dates count days, and timestamps whole seconds, from 1970."""
    if kind is Kind.FLOAT:
        return value
    whole = value.to_physical().cast(pl.Int64)
    return whole // _MICROSECONDS if kind is Kind.TIMESTAMP else whole


def as_numbers(values: Sequence[object], facts: Facts) -> list[Number]:
    return pl.select(as_number(pl.lit(pl.Series(values, dtype=facts.dtype)), facts.kind)).to_series().to_list()
