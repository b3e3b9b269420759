"""What a page is made of. The templates lay these out, and escape every text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple


class ShownValue(NamedTuple):
    """Ends of None mean that no interval was estimated. An unbounded end is infinite."""

    value: float | None
    low: float | None = None
    high: float | None = None


class Cell(NamedTuple):
    text: str
    interval: str = ""
    is_blank: bool = False


@dataclass(frozen=True)
class ShownTable:
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    keys: int = 1
    """How many of the first columns are labels."""
    caption: str = ""

    @property
    def has_intervals(self) -> list[bool]:
        """For each column."""
        return [any(row[at].interval for row in self.rows) for at in range(len(self.headings))]


class Mark(NamedTuple):
    """One row of a dot chart. Positions are percentages, and a row with no value has none."""

    label: str
    at: float | None
    low: float
    high: float
    text: str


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
    kind: ClassVar[str] = "lines"
    title: str
    series: Sequence[Series]
    x_title: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]


@dataclass(frozen=True)
class Section:
    title: str
    lead: str = ""
    figures: Sequence[tuple[str, Cell]] = ()
    """Single numbers, by name."""
    charts: Sequence[Dots | Lines] = ()
    chart_note: str = ""
    table: ShownTable | None = None
    left_out: Sequence[str] = ()
    """What was suppressed, withheld or clipped."""
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    sql: str = ""


@dataclass(frozen=True)
class Body:
    kind: str
    reading: str
    """How to read the results."""
    sections: Sequence[Section]
