"""A year of two digits is read only where the column's bounds, or its nearness to today, settle the century."""

from dataclasses import replace
from datetime import date, datetime

import polars as pl

from plb_engine.dataset.cells.date_patterns import USUAL_CENTURY, DatePattern, century_within, has_short_year
from plb_engine.dataset.cells.shortcuts import apply
from plb_engine.dataset.spec import ColumnSpec

_YEARS_AHEAD = 5


def century_problem(spec: ColumnSpec, text: pl.Series) -> tuple[str, str] | None:
    if not has_short_year(spec.format):
        return None
    bounds = [
        bound.date() if isinstance(bound, datetime) else bound
        for bound in spec.facts.bounds or ()
        if isinstance(bound, date)
    ]
    pattern = DatePattern(str(spec.format), century_within(*bounds) if bounds else USUAL_CENTURY)
    day = text.str.replace(r"[T ]+[0-9]{1,2}:[0-9]{2}.*$", "")
    days, usual = (
        apply(each.read, text).zip_with(apply(each.read, text).is_not_null(), apply(each.read, day)).dt.date()
        for each in (pattern, replace(pattern, century=USUAL_CENTURY))
    )
    in_full = "Export it again with four digits to the year"
    if spec.decides_period and not days.equals(usual):
        return "decides periods, and has two-digit years outside 1970 to 2069", f"{in_full}."
    if not bounds:
        is_open = days.filter(days.dt.year() > date.today().year + _YEARS_AHEAD).n_unique() > 1
    else:
        is_open = any(days.dt.offset_by(step).is_between(bounds[0], bounds[1]).any() for step in ("-100y", "100y"))
        is_open = is_open and bounds[1].year - bounds[0].year >= 100
    if is_open:
        return "has two-digit years of an unclear century", f"{in_full}, or give it `bounds` under 100 years apart."
    return None
