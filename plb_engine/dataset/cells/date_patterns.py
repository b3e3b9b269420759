"""A column's `format`, read as Python's strptime would, with two-digit years placed by the column's bounds."""

import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta

import polars as pl

from plb_engine.dataset.cells.shortcuts import shared
from plb_engine.dataset.cells.text import from_microseconds, only

USUAL_CENTURY = date(1970, 1, 1)
"""Where the hundred years start in which Polars puts a two-digit year."""

_YEAR_1000 = (datetime(1000, 1, 1) - datetime(1970, 1, 1)) // timedelta(microseconds=1)
_DIRECTIVE = r"%[-_0.:#0-9]*."
_SHAPES = {
    "Y": "[0-9]{4}",
    **dict.fromkeys("ymdeHkIlMS", " ?[0-9]{1,2}"),
    **dict.fromkeys("aAbBhpP", "[A-Za-z]+"),
    "F": "[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}",
    "T": "[0-9]{1,2}:[0-9]{2}:[0-9]{2}",
    "R": "[0-9]{1,2}:[0-9]{2}",
    "f": r"\.?[0-9]*",
}


@dataclass(frozen=True)
class DatePattern:
    text: str
    century: date = USUAL_CENTURY
    ignores_zone: bool = False

    def read(self, cells: pl.Expr) -> pl.Expr:
        """`%Y` would take the 24 of 01/02/24 for the year 24, so early years are unreadable."""
        pattern, cells = self.text.replace(".%f", "%.f"), cells.str.strip_chars()
        if self.ignores_zone and (zone := re.search("%[:#]*z", pattern)):
            before = f"^({_shape(pattern[: zone.start()])})"
            cells = cells.str.replace(before + r"\s*[+-][0-9]{2}(?::?[0-9]{2})?", "${1}+00:00")
        if fraction := re.search(r"([^%\w]?)%f", pattern):
            # To Polars, `%f` counts nanoseconds. It reads a fraction only after a point.
            before = f"^({_shape(pattern[: fraction.start()])}){pl.escape_regex(fraction[1])}"
            cells, pattern = cells.str.replace(before, "${1}."), pattern.replace(fraction[0], "%.f")
        moments = shared(_from_year_1000, microseconds(cells, pattern), pl.Datetime("us"))
        is_moved = self.century != USUAL_CENTURY and has_short_year(pattern)
        return shared(self._in_century, moments, pl.Datetime("us")) if is_moved else moments

    def _in_century(self, moment: pl.Expr) -> pl.Expr:
        day_of_year = moment.dt.month().cast(pl.Int32) * 100 + moment.dt.day()
        years = moment.dt.year() - self.century.year - (day_of_year < self.century.month * 100 + self.century.day)
        return moment.dt.offset_by((years // 100 * -100).cast(pl.String) + "y")


def has_short_year(pattern: str | None) -> bool:
    return bool({"%y", "%D", "%x"}.intersection(re.findall(_DIRECTIVE, pattern or "")))


def century_within(low: date, high: date) -> date:
    """The start of the hundred years, nearest to the usual ones, that hold the bounds or else lie within them."""
    first, last = date(low.year, low.month, low.day), date(high.year, high.month, high.day)
    latest = date(max(last.year - 100, 1), last.month, min(last.day, 28) if last.month == 2 else last.day) + timedelta(
        1
    )
    return sorted([first, latest, USUAL_CENTURY])[1]


def microseconds(text: pl.Expr, pattern: str, *, cache: bool = True) -> pl.Expr:
    return text.str.to_datetime(pattern, time_unit="us", strict=False, cache=cache).to_physical()


def _from_year_1000(count: pl.Expr) -> pl.Expr:
    return from_microseconds(only(count >= _YEAR_1000, count))


def _shape(pattern: str) -> str:
    """A regular expression for the text that part of a pattern reads."""
    pieces = re.findall(f"{_DIRECTIVE}|.", pattern)
    return "".join(
        _SHAPES.get(piece[-1], ".*?") if piece[1:] else r"\s*" if piece.isspace() else pl.escape_regex(piece)
        for piece in pieces
    )
