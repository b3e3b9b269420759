"""Units of time, and moments counted in them."""

import polars as pl

from plb_sql.errors import SqlError
from plb_sql.expressions.conversions import day, in_calendar, moment, timestamp
from plb_sql.expressions.spans import DAY, SECOND
from plb_sql.expressions.term import Term, monotonic
from plb_sql.facts import Kind

MONTHS = {"month": 1, "quarter": 3, "year": 12, "decade": 120}
MICROSECONDS = {
    "microsecond": 1,
    "millisecond": 1_000,
    "second": SECOND,
    "minute": 60 * SECOND,
    "hour": 3_600 * SECOND,
    "day": DAY,
    "week": 7 * DAY,
}
_DAYS_TO_1970 = 719_468  # from 1 March of the year 0
_SHORT = {"y": "year", "yr": "year", "mon": "month", "w": "week", "d": "day", "h": "hour", "hr": "hour"}
_SHORT |= {"m": "minute", "min": "minute", "s": "second", "sec": "second", "ms": "millisecond", "us": "microsecond"}


def unit_name(written: str) -> str:
    name = written.lower()
    return _SHORT.get(name) or _SHORT.get(name.removesuffix("s")) or name.removesuffix("s")


def duration_name(written: str) -> str:
    if (name := unit_name(written)) not in MONTHS | MICROSECONDS:
        raise SqlError(f"{written!r} is not a supported unit of time.", fix=f"Use {', '.join(MONTHS | MICROSECONDS)}.")
    return name


def month_number(x: pl.Expr) -> pl.Expr:
    """Months since the start of the year 0."""
    return x.dt.year().cast(pl.Int64) * 12 + x.dt.month().cast(pl.Int64) - 1


def months_later(x: pl.Expr, months: pl.Expr) -> pl.Expr:
    """Perhaps outside the calendar, though never by enough to make Polars panic."""
    return x.dt.offset_by(months.clip(-130_000, 130_000).cast(pl.String) + "mo")


def months_since(term: Term, width: int, origin: int = 0) -> Term:
    """The number of the period, `width` months long, in which a moment falls."""
    return monotonic(Kind.INT, lambda x: (month_number(x) - origin) // width, day(term), repeats=True)


def periods_since(term: Term, width: int, origin: int = 0) -> Term:
    """The number of the period, `width` microseconds long, in which a moment falls."""
    return monotonic(Kind.INT, lambda x: (x.to_physical() - origin) // width, timestamp(term))


def _first_day(month: pl.Expr) -> pl.Expr:
    """The inverse of `month_number`. Years are counted from March, which puts the leap day last."""
    year, months = (month - 2) // 12, (month - 2) % 12
    days = year * 1461 // 4 - year // 100 + year // 400 + (months * 153 + 2) // 5 - _DAYS_TO_1970
    return in_calendar(days, Kind.DATE)


def start_of_months(term: Term, width: int, origin: int = 0) -> Term:
    periods = months_since(term, width, origin)
    first_month = monotonic(Kind.INT, lambda n: n * width + origin, periods)
    start = monotonic(Kind.DATE, _first_day, first_month, repeats=True)
    return start if moment(term).kind is Kind.DATE else timestamp(start)


def start_of_period(term: Term, width: int, origin: int = 0) -> Term:
    """A date stays a date. Going by period numbers lets a bounded timestamp give a public set."""
    periods = periods_since(term, width, origin)
    start = monotonic(Kind.TIMESTAMP, lambda n: in_calendar(n * width + origin, Kind.TIMESTAMP), periods, repeats=True)
    return day(start) if moment(term).kind is Kind.DATE and width % DAY == 0 else start
