"""Estimates as table cells and as chart geometry."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TypeVar

from plb_engine.release.report.content import Dots, Lines, Mark, Panels, Series, ShownValue
from plb_engine.release.report.numbers import Axis, number, places_for
from plb_engine.release.report.shown_tables import Cell

SUPPRESSED = Cell("suppressed", is_blank=True)
_MOST_POINTS_MARKED = 24

Points = Sequence[tuple[float, ShownValue | None]]
_Place = TypeVar("_Place")


def cells(estimates: Sequence[ShownValue | None], *, is_noisy: bool = False) -> list[Cell]:
    """A column, with no more digits than its narrowest interval supports. None is a suppressed cell.

    `is_noisy` means that the intervals come from noise, so that a vague figure is one that noise swamps.
    """
    known = [each for each in estimates if each is not None and each.value is not None]
    widths = [each.high - each.low for each in known if each.low is not None and each.high is not None]
    widths = list(filter(math.isfinite, widths))
    largest = max((abs(each.value or 0) for each in known), default=0)
    places = min(places_for(widths), places_for([largest], 6)) if any(widths) else places_for([largest], 4)
    places = 0 if all(isinstance(each.value, int) for each in known) else places
    return [SUPPRESSED if each is None else _cell(each, places, is_noisy) for each in estimates]


def _cell(estimate: ShownValue, places: int, is_noisy: bool) -> Cell:
    value, low, high = estimate
    if value is None or low is None or high is None:
        return Cell(number(value, places), is_blank=value is None)
    ends = [number(end, places) if math.isfinite(end) else "unbounded" for end in (low, high)]
    interval = "unbounded" if (low, high) == (-math.inf, math.inf) else " to ".join(ends)
    return Cell(number(value, places), interval, is_swamped=is_noisy and estimate.is_vague)


def dots(
    title: str,
    labels: Sequence[str],
    estimates: Sequence[ShownValue | None],
    *,
    from_zero: bool = True,
    is_noisy: bool = False,
    shown: Sequence[Cell] = (),
) -> Dots:
    """Bars from zero, or else dots on an axis that fits the values. `shown` is how a table prints them."""
    axis = Axis.covering([*(end for each in estimates if each for end in each), *[0] * from_zero])
    marks = [
        Mark(name, None, 0, 0, cell)
        if each is None or each.value is None
        else Mark(name, axis.at(each.value), *_ends(each, axis), cell)
        for name, each, cell in zip(labels, estimates, shown or cells(estimates, is_noisy=is_noisy), strict=True)
    ]
    return Dots(title, marks, axis.marks, axis.at(0) if from_zero else None)


def _ends(estimate: ShownValue, axis: Axis) -> tuple[float, float]:
    """An unbounded interval runs to the axis's end, and a missing one has no length."""
    value, low, high = estimate
    if low is None or high is None:
        low = high = value or 0
    return axis.at(low), axis.at(high)


def panels(title: str, series: Mapping[str, Points], x_title: str, x: Axis) -> Panels:
    y = Axis.covering([0, *(end for points in series.values() for _, each in points if each for end in each)])
    traces = {name: trace(name, points, x, y, is_noisy=True) for name, points in series.items()}
    return Panels(title, [Lines(name, [drawn], x_title, x.marks, y.marks) for name, drawn in traces.items()])


def trace(name: str, points: Points, x: Axis, y: Axis, *, is_noisy: bool = False) -> Series:
    """The band breaks wherever a value is missing. So does the line, and also where it would only follow noise."""
    spans = [None if each is None or each.value is None else (x.at(at), *_ends(each, y)) for at, each in points]
    values = [
        None if each is None or each.value is None or (is_noisy and each.is_vague) else (x.at(at), y.at(each.value))
        for at, each in points
    ]
    band = "".join(
        _path([(at, low) for at, low, _ in run] + [(at, high) for at, _, high in reversed(run)]) + "Z"
        for run in _runs(spans)
    )
    runs = _runs(values)
    marked = [point for run in runs if len(run) == 1 or len(points) <= _MOST_POINTS_MARKED for point in run]
    return Series(name, "".join(map(_path, runs)), band, marked)


def _runs(places: Sequence[_Place | None]) -> list[list[_Place]]:
    return [list(filter(None, run)) for is_drawn, run in groupby(places, bool) if is_drawn]


def _path(points: Sequence[tuple[float, float]]) -> str:
    return "M" + "L".join(f"{x:g} {100 - y:.4g}" for x, y in points)
