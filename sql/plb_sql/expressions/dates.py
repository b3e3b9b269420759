"""Parts of dates, truncation, and dates as text."""

import operator
import re
from functools import partial

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.expressions import time_units
from plb_sql.expressions.arithmetic import combine, divide
from plb_sql.expressions.categories import per_label
from plb_sql.expressions.conversions import day, in_calendar, moment, number, position, timestamp
from plb_sql.expressions.date_arithmetic import elapsed, read_interval
from plb_sql.expressions.rules import Form, Rules, ScalarFunction, Visit, constant_text
from plb_sql.expressions.spans import DAY, SECOND, Span
from plb_sql.expressions.strings import string
from plb_sql.expressions.term import Build, Term, derive, literal, monotonic
from plb_sql.expressions.time_units import MICROSECONDS, MONTHS
from plb_sql.facts import Kind

_MAX_FORMAT = 1_000  # keeps a formatted date within the limit on text
_BUCKET_MONTH = 2000 * 12
_BUCKET_MONDAY = 10_959 * DAY
"""DuckDB counts weeks and other buckets from 3 January 2000, and buckets of months from that January."""

_RISING: dict[str, Build] = {
    "year": lambda x: x.dt.year(),
    "isoyear": lambda x: x.dt.iso_year(),
    "decade": lambda x: x.dt.year() // 10,
    "century": lambda x: x.dt.century(),
    "yearweek": lambda x: x.dt.iso_year() * 100 + x.dt.week(),
}
_CYCLIC: dict[str, tuple[Build, Span]] = {
    "quarter": (lambda x: x.dt.quarter(), (1, 4)),
    "month": (lambda x: x.dt.month(), (1, 12)),
    "week": (lambda x: x.dt.week(), (1, 53)),
    "day": (lambda x: x.dt.day(), (1, 31)),
    "doy": (lambda x: x.dt.ordinal_day(), (1, 366)),
    "dow": (lambda x: x.dt.weekday() % 7, (0, 6)),
    "isodow": (lambda x: x.dt.weekday(), (1, 7)),
}
_CLOCK = {"hour": 24, "minute": 60, "second": 60}
_SYNONYMS = {"dayofmonth": "day", "dayofweek": "dow", "weekday": "dow", "dayofyear": "doy", "weekofyear": "week"}

_FIELDS = {
    **dict.fromkeys(["%", *"aAbBdGjmuUVwWyY", "-d", "-j", "-m"], DAY),
    **dict.fromkeys(["H", "I", "p", "-H", "-I"], MICROSECONDS["hour"]),
    **dict.fromkeys(["M", "-M"], MICROSECONDS["minute"]),
    **dict.fromkeys(["S", "-S"], SECOND),
}
"""The format fields that mean the same in Polars and DuckDB, with the finest period that each tells apart."""


def _part(written: str, term: Term) -> Term:
    name = _SYNONYMS.get(written.lower()) or time_units.unit_name(written)
    if name == "epoch":
        return divide(position(timestamp(term)), literal(SECOND))
    if name in _RISING:
        return monotonic(Kind.INT, lambda x: _RISING[name](x).cast(pl.Int64), day(term), repeats=True)
    if name in _CYCLIC:
        build, span = _CYCLIC[name]
        return derive(Kind.INT, lambda x: build(x).cast(pl.Int64), day(term), span=span)
    if name in _CLOCK:
        width, cycle = MICROSECONDS[name], _CLOCK[name]
        return derive(Kind.INT, lambda x: x.to_physical() // width % cycle, timestamp(term), span=(0, cycle - 1))
    names = ", ".join([*_RISING, *_CYCLIC, *_CLOCK, "epoch"])
    raise SqlError(f"{written!r} is not a supported part of a date.", fix=f"Use {names}.")


def _part_of(written: str, node: exp.Expr, visit: Visit) -> Term:
    """Also the two common ways to take a part of a duration: epoch(a - b) and year(age(a, b))."""
    name, inner = time_units.unit_name(written), node.unnest()
    if name == "epoch" and isinstance(inner, exp.Sub) and read_interval(inner.expression, visit) is None:
        end, start = (position(timestamp(visit(side))) for side in (inner.this, inner.expression))
        return divide(combine(operator.sub, end, start), literal(SECOND))
    if (
        name == "year"
        and isinstance(inner, exp.Anonymous)
        and inner.name.lower() == "age"
        and len(inner.expressions) == 2
    ):
        return elapsed(literal(name), visit(inner.expressions[1]), visit(inner.expressions[0]))
    return _part(written, visit(node))


def _named_part(name: str, flags: str = "") -> Form:
    return Form(lambda node, visit: _part_of(name, node.this, visit), f"this {flags}")


def _date_part(node: exp.Anonymous, visit: Visit) -> Term:
    if len(node.expressions) != 2:
        raise SqlError("date_part takes a part and a date.", fix="Write it like date_part('year', day).")
    return _part_of(constant_text(visit(node.expressions[0]), "part"), node.expressions[1], visit)


def _truncate(term: Term, unit: Term) -> Term:
    name = time_units.duration_name(constant_text(unit, "unit"))
    if name in MONTHS:
        return time_units.start_of_months(term, MONTHS[name])
    return time_units.start_of_period(term, MICROSECONDS[name], _BUCKET_MONDAY)


def _time_bucket(node: exp.DateBin, visit: Visit) -> Term:
    match read_interval(node.this, visit):
        case [(count, unit)] if 0 < (count.constant or 0) <= 100_000:
            if unit in MONTHS:
                return time_units.start_of_months(visit(node.expression), count.constant * MONTHS[unit], _BUCKET_MONTH)
            return time_units.start_of_period(
                visit(node.expression), count.constant * MICROSECONDS[unit], _BUCKET_MONDAY
            )
    raise SqlError("A bucket's width is 1 to 100,000 of one unit.", fix="Write time_bucket(INTERVAL 7 DAY, day).")


def _fields(form: str) -> list[str]:
    if len(form) > _MAX_FORMAT:
        raise SqlError(f"The format is longer than {_MAX_FORMAT:,} characters.", fix="Shorten it.")
    fields: list[str] = re.findall(r"%(-?.?)", form, flags=re.DOTALL)
    for field in fields:
        if field not in _FIELDS:
            raise SqlError(f"The format %{field} is not supported.", fix=f"Use {' '.join(f'%{f}' for f in _FIELDS)}.")
    return fields


def _format(term: Term, form: Term) -> Term:
    if term.kind is Kind.TEXT and form.kind is not Kind.TEXT:
        term, form = form, term
    written = constant_text(form, "format")
    finest = min((_FIELDS[field] for field in _fields(written)), default=DAY)
    coarse = day(term) if finest == DAY else time_units.start_of_period(moment(term), finest)
    if "%" not in written:  # Polars takes some plain words, such as `iso`, for the names of formats.
        return derive(Kind.TEXT, lambda x: pl.when(x.is_not_null()).then(pl.lit(written)), coarse)
    return derive(Kind.TEXT, lambda x: x.dt.strftime(written), coarse)


def _parse(term: Term, form: Term) -> Term:
    written = constant_text(form, "format")
    fields = "".join(sorted(re.sub("[bB]", "m", field).lstrip("-") for field in _fields(written)))
    if fields not in ("Ydm", "HMYdm", "HMSYdm"):
        raise SqlError(
            "The format needs %Y, a month and %d, and may add %H, %M and %S.", fix="Write it like '%d/%m/%Y'."
        )

    def build(x: pl.Expr) -> pl.Expr:
        parsed = x.str.to_datetime(written, time_unit="us", strict=False)
        return in_calendar(parsed.to_physical(), Kind.TIMESTAMP)

    return per_label(Kind.TIMESTAMP, build, string(term), repeats=True)


def _make_date(year: Term, month: Term, day_of_month: Term) -> Term:
    def build(*parts: pl.Expr) -> pl.Expr:
        # `pl.date` raises on a day that does not exist.
        padded = [part.cast(pl.String).str.zfill(width) for part, width in zip(parts, (4, 2, 2), strict=True)]
        parsed = pl.concat_str(padded, separator="-").str.to_date("%Y-%m-%d", strict=False)
        return in_calendar(parsed.to_physical(), Kind.DATE)

    parts = [number(part) for part in (year, month, day_of_month)]
    if any(part.kind is not Kind.INT for part in parts):
        raise SqlError("make_date takes whole numbers.", fix="Convert them with CAST.")
    return derive(Kind.DATE, build, *parts, repeats=True)


RULES: Rules = {
    exp.Extract: Form(lambda node, visit: _part_of(node.this.name, node.expression, visit)),
    "date_part": Form(_date_part, "this expressions"),
    "datepart": Form(_date_part, "this expressions"),
    exp.Year: _named_part("year"),
    exp.Quarter: _named_part("quarter"),
    exp.Month: _named_part("month"),
    exp.Week: _named_part("week"),
    exp.WeekOfYear: _named_part("week"),
    exp.Day: _named_part("day"),
    exp.DayOfMonth: _named_part("day"),
    exp.DayOfYear: _named_part("doy"),
    exp.DayOfWeek: _named_part("dow", "zero_based"),
    exp.DayOfWeekIso: _named_part("isodow"),
    exp.Hour: _named_part("hour"),
    exp.Minute: _named_part("minute"),
    exp.Second: _named_part("second"),
    exp.TimeToUnix: _named_part("epoch"),
    **{name: ScalarFunction(partial(_part, name)) for name in ("isoyear", "yearweek", "decade", "century")},
    exp.TimestampTrunc: ScalarFunction(_truncate, "this unit", "input_type_preserved"),
    exp.DateTrunc: ScalarFunction(_truncate, "this unit", "input_type_preserved"),
    exp.DateBin: Form(_time_bucket),
    exp.LastDay: ScalarFunction(lambda term: monotonic(Kind.DATE, lambda x: x.dt.month_end(), day(term)), "this"),
    exp.Dayname: ScalarFunction(lambda term: _format(term, literal("%A")), "this"),
    exp.Monthname: ScalarFunction(lambda term: _format(term, literal("%B")), "this"),
    exp.TimeToStr: ScalarFunction(_format, "this format"),
    exp.StrToTime: ScalarFunction(_parse, "this format", "safe"),
    exp.DateFromParts: ScalarFunction(_make_date, "year month day"),
}
