"""Estimates as table cells and as chart geometry."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby

from plb_engine.release.report.content import Cell, Dots, Lines, Mark, Series, ShownValue
from plb_engine.release.report.numbers import Axis, number, places_for

SUPPRESSED = Cell("suppressed", is_blank=True)
_MOST_POINTS_MARKED = 24

Points = Sequence[tuple[float, ShownValue | None]]


def cells(estimates: Sequence[ShownValue | None]) -> list[Cell]:
    """A column, with no more digits than its narrowest interval supports. None is a suppressed cell."""
    known = [each for each in estimates if each is not None and each.value is not None]
    widths = [each.high - each.low for each in known if each.low is not None and each.high is not None]
    widths = list(filter(math.isfinite, widths))
    largest = max((abs(each.value or 0) for each in known), default=0)
    places = min(places_for(widths), places_for([largest], 6)) if any(widths) else places_for([largest], 4)
    places = 0 if all(isinstance(each.value, int) for each in known) else places
    return [SUPPRESSED if each is None else _cell(each, places) for each in estimates]


def _cell(estimate: ShownValue, places: int) -> Cell:
    value, low, high = estimate
    if value is None or low is None or high is None:
        return Cell(number(value, places), is_blank=value is None)
    ends = [number(end, places) if math.isfinite(end) else "unbounded" for end in (low, high)]
    return Cell(number(value, places), "unbounded" if (low, high) == (-math.inf, math.inf) else " to ".join(ends))


def dots(title: str, labels: Sequence[str], estimates: Sequence[ShownValue | None], *, from_zero: bool = True) -> Dots:
    """Bars from zero, or else dots on an axis that fits the values."""
    axis = Axis.covering([*(end for each in estimates if each for end in each), *[0] * from_zero])
    marks = [
        Mark(name, None, 0, 0, cell.text)
        if each is None or each.value is None
        else Mark(name, axis.at(each.value), *_ends(each, axis), cell.text)
        for name, each, cell in zip(labels, estimates, cells(estimates), strict=True)
    ]
    return Dots(title, marks, axis.marks, axis.at(0) if from_zero else None)


def _ends(estimate: ShownValue, axis: Axis) -> tuple[float, float]:
    """An unbounded interval runs to the axis's end, and a missing one has no length."""
    value, low, high = estimate
    if low is None or high is None:
        low = high = value or 0
    return axis.at(low), axis.at(high)


def lines(title: str, series: Mapping[str, Points], x_title: str, x: Axis) -> Lines:
    y = Axis.covering([0, *(end for points in series.values() for _, each in points if each for end in each)])
    return Lines(title, [trace(name, points, x, y) for name, points in series.items()], x_title, x.marks, y.marks)


def trace(name: str, points: Points, x: Axis, y: Axis) -> Series:
    """The line and its band break wherever a value is missing."""
    placed = [
        None if each is None or each.value is None else (x.at(at), y.at(each.value), *_ends(each, y))
        for at, each in points
    ]
    runs = [list(filter(None, run)) for is_drawn, run in groupby(placed, bool) if is_drawn]
    line = "".join(_path([(at, value) for at, value, _, _ in run]) for run in runs)
    band = "".join(
        _path([(at, low) for at, _, low, _ in run] + [(at, high) for at, _, _, high in reversed(run)]) + "Z"
        for run in runs
    )
    marked = [point for run in runs if len(run) == 1 or len(points) <= _MOST_POINTS_MARKED for point in run]
    return Series(name, line, band, [(at, value) for at, value, _, _ in marked])


def _path(points: Sequence[tuple[float, float]]) -> str:
    return "M" + "L".join(f"{x:g} {100 - y:.4g}" for x, y in points)
