"""A count, sum or histogram of rows, in which each person is scaled down to the weight of `group_size` rows."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import polars as pl

from plb_engine.dataset.cleaning import column
from plb_engine.dataset.spec import ColumnSpec
from plb_engine.execution.cells import GridCells, Level
from plb_engine.execution.grid import Floats
from plb_engine.execution.measures import Group, Measure
from plb_engine.kernel.context import Context
from plb_engine.standalone.row_mechanisms import RowsConfig
from plb_engine.standalone.rows import ALL_ROWS, checked_name, declared
from plb_engine.standalone.values import checked_bounds
from plb_sql.facts import OOD

_EACH_ROW = pl.lit(True)


@dataclass(frozen=True, kw_only=True)
class TotalsConfig(RowsConfig):
    def release(self, context: Context, group_size: int) -> Any:
        cells = self.cells
        measure = Measure(ALL_ROWS, cells, (Level(cells.size),), (Group(self.addend, is_signed=True),))
        (totals,) = context.limited_totals(measure, group_size)
        return self.answer(totals.add_noise(context.remaining).values[0] / context.sampling_rate)

    @property
    def cells(self) -> GridCells:
        return GridCells()

    @property
    def addend(self) -> pl.Expr:
        """What a row adds to its cell, as a `Group` takes it."""
        return _EACH_ROW

    @abstractmethod
    def answer(self, totals: Floats) -> Any:
        """From each cell's noisy total, in units of the most that a row adds."""


@dataclass(frozen=True)
class CountConfig(TotalsConfig):
    def answer(self, totals: Floats) -> int:
        return round(float(totals[0]))


@dataclass(frozen=True)
class SumConfig(TotalsConfig):
    """Each value is clamped to the bounds. One that is missing or unreadable adds nothing."""

    column: str
    lower: float
    upper: float

    def __post_init__(self) -> None:
        super().__post_init__()
        lower, upper = checked_bounds(self.lower, self.upper)
        self._normalise(column=checked_name(self.column, "column"), lower=lower, upper=upper)

    @property
    def columns(self) -> list[ColumnSpec]:
        return [declared(self.column, {"type": "float"})]

    @property
    def addend(self) -> pl.Expr:
        return (column(self.column).clip(self.lower, self.upper) / self._reach).fill_null(0.0)

    def answer(self, totals: Floats) -> float:
        return float(totals[0]) * self._reach

    @property
    def _reach(self) -> float:
        return max(abs(self.lower), abs(self.upper))


@dataclass(frozen=True)
class HistogramConfig(TotalsConfig):
    """Counts for each of the public `values`, then for all others as "<OOD>", then for missing ones as None."""

    column: str
    values: tuple[str | int | float, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_name(self.column, "column")
        self._normalise(values=self.columns[0].facts.values)

    @property
    def columns(self) -> list[ColumnSpec]:
        return [declared(self.column, {"values": self.values})]

    @property
    def cells(self) -> GridCells:
        size = len(self.values) + 2
        return GridCells([column(self.column).to_physical().cast(pl.Int64).fill_null(size - 1)], [size])

    def answer(self, totals: Floats) -> dict[object, int]:
        return dict(zip([*self.values, OOD, None], map(round, totals.tolist()), strict=True))
