"""What a page is made of. The templates lay these out, and escape every text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

from plb_engine.release.report.shown_tables import Cell, ShownTable


class ShownValue(NamedTuple):
    """Ends of None mean that no interval was estimated. An unbounded end is infinite."""

    value: float | None
    low: float | None = None
    high: float | None = None

    @property
    def is_vague(self) -> bool:
        """Whether its interval reaches further from it than half its size."""
        value, low, high = self
        if value is None or low is None or high is None:
            return False
        return max(value - low, high - value) > abs(value) / 2


class Mark(NamedTuple):
    """One row of a dot chart. Positions are percentages, and a row with no value has none."""

    label: str
    at: float | None
    low: float
    high: float
    cell: Cell


@dataclass(frozen=True)
class Dots:
    kind: ClassVar[str] = "dots"
    title: str
    marks: Sequence[Mark]
    ticks: Sequence[tuple[float, str]]
    zero: float | None
    """Where bars start, if the axis includes zero."""
    has_points: bool = True


class Series(NamedTuple):
    """SVG paths and points, in a square of side 100."""

    label: str
    line: str
    band: str
    points: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Lines:
    title: str
    series: Sequence[Series]
    x_title: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    legend: str = ""
    """What the series are, if there are several."""


@dataclass(frozen=True)
class Panels:
    """A plot for each series, on the same axes, so that no band hides another."""

    kind: ClassVar[str] = "panels"
    title: str
    plots: Sequence[Lines]


class Swamping(NamedTuple):
    """Of a section's figures that have intervals, how many noise swamps."""

    swamped: int
    figures: int

    @property
    def is_most(self) -> bool:
        return 2 * self.swamped > self.figures


@dataclass(frozen=True)
class Section:
    title: str
    lead: str = ""
    figures: Sequence[tuple[str, Cell]] = ()
    """Single numbers, by name."""
    charts: Sequence[Dots | Panels] = ()
    chart_note: str = ""
    table: ShownTable | None = None
    left_out: Sequence[str] = ()
    """What was suppressed, withheld or clipped."""
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    method: Sequence[str] = ()
    sql: str = ""

    @cached_property
    def swamping(self) -> Swamping:
        rows = [[cell for _, cell in self.figures], *(self.table.rows if self.table else ())]
        flags = [cell.is_swamped for row in rows for cell in row if cell.interval]
        return Swamping(sum(flags), len(flags))


@dataclass(frozen=True)
class Body:
    kind: str
    reading: str
    """How to read the results."""
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    """What holds for every table."""
