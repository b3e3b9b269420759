"""Dates and timestamps. A cell is tried against fixed spellings, so no row decides how another is read."""

from datetime import date, datetime

import polars as pl

from plb_engine.dataset.cells.date_patterns import USUAL_CENTURY, DatePattern, microseconds
from plb_engine.dataset.cells.numbers import clean_float
from plb_engine.dataset.cells.shortcuts import apply, by_distinct, quick_then, shared
from plb_engine.dataset.cells.text import from_microseconds, is_calendar, only, spelt, stored_date, stored_timestamp

SERIAL_FORMATS = {"excel": (25569, 86_400_000), "unix": (0, 1000), "unix_ms": (0, 1)}
"""For dates kept as numbers: the number of 1970-01-01, and the milliseconds in a step."""

_TIMESTAMP = pl.Datetime("us")
_UTC = pl.Datetime("us", "UTC")
_ISO_DAY = "[12][0-9]{3}-[0-9]{2}-[0-9]{2}"
_ISO_ZONE = "Z| UTC| ?[+-][01][0-9](?::?[0-5][0-9])?"
_ISO = rf"^{_ISO_DAY}[T ](?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?)?(?:{_ISO_ZONE})?$"
_TO_THE_MINUTE = len("2026-01-31 12:00")
_CLOCK = (
    r"(?i)(?:T|,?\s+)(?<hour>[01]?[0-9]|2[0-3]):(?<minute>[0-5][0-9])(?::(?<second>[0-5][0-9])(?:[.,](?<part>[0-9]+))?)?"
    r"\s*(?<half>[ap]m)?\s*(?:Z|UTC|GMT)?(?:(?<sign>[+-])(?<hours>[01][0-9]):?(?<minutes>[0-5][0-9])?)?$"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|(?:tem|em|o)ber|ch|il|e|y|ust|t)?"
_SPELLINGS = {
    "%Y %m %d": r"^[0-9]{4} [0-9]{1,2} [0-9]{1,2}$",
    "%Y%m%d": r"^[12][0-9]{7}$",
    "%d %b %Y": r"^[0-9]{1,2} [a-z]{3} [0-9]{4}$",
    "%d%b%Y": r"^[0-9]{2}[a-z]{3}[0-9]{4}$",
    "%b %d %Y": r"^[a-z]{3} [0-9]{1,2} [0-9]{4}$",
    "%Y %b %d": r"^[0-9]{4} [a-z]{3} [0-9]{1,2}$",
}


def clean_timestamp(
    cells: pl.Expr,
    dtype: pl.DataType,
    pattern: str | None,
    decimal: str | None,
    century: date = USUAL_CENTURY,
    *,
    local: bool = False,
) -> pl.Expr:
    """In UTC, or with `local` as the clock showed it."""
    if local and isinstance(dtype, pl.Datetime) and dtype.time_zone not in (None, "UTC"):
        in_zone = stored_timestamp(cells, dtype).dt.replace_time_zone("UTC").dt.convert_time_zone(str(dtype.time_zone))
        return shared(from_microseconds, in_zone.dt.replace_time_zone(None).to_physical(), _TIMESTAMP)
    if is_calendar(dtype):
        return stored_timestamp(cells, dtype)
    if pattern in SERIAL_FORMATS:
        origin, step = SERIAL_FORMATS[pattern]
        number = clean_float(cells, dtype, decimal)
        milliseconds = ((number - origin) * step).round().clip(-1e15, 1e15).cast(pl.Int64, strict=False)
        written = clean_timestamp(only(number.is_null(), cells), dtype, None, decimal, local=local)
        return pl.coalesce(from_microseconds(milliseconds * 1000), written)
    declared = None if pattern is None else DatePattern(pattern, century, local)
    quick = declared.read if declared else lambda text: _iso(text, local=local)
    return quick_then([quick], lambda text: _thorough(text, declared, local=local), spelt(cells, dtype), _TIMESTAMP)


def clean_date(
    cells: pl.Expr,
    dtype: pl.DataType,
    pattern: str | None,
    decimal: str | None,
    century: date = USUAL_CENTURY,
    *,
    local: bool = True,
) -> pl.Expr:
    """A moment's own day, or without `local` its day in UTC."""

    def day_of_moment(stored: pl.Expr) -> pl.Expr:
        return clean_timestamp(stored, dtype, pattern, decimal, century, local=local).dt.date()

    if dtype == pl.String and pattern is None:
        return quick_then([_iso_day], day_of_moment, cells, pl.Date())
    return stored_date(cells) if dtype == pl.Date else day_of_moment(cells)


def is_usable_format(pattern: str) -> bool:
    """Whether a pattern can read back the year and month that it writes."""
    try:
        written = apply(lambda cell: cell.dt.to_string(pattern), pl.Series([datetime(2024, 11, 23)], dtype=_UTC))
        moment = apply(DatePattern(pattern).read, written).item()
    except pl.exceptions.PolarsError:
        return False
    return moment is not None and moment.year == 2024


def _parsed(text: pl.Expr, pattern: str) -> pl.Expr:
    return shared(from_microseconds, microseconds(text, pattern), _TIMESTAMP)


def _iso_day(text: pl.Expr) -> pl.Expr:
    return only(text.str.contains(f"^{_ISO_DAY}$"), text).str.to_date("%Y-%m-%d", strict=False, cache=False)


def _iso(text: pl.Expr, *, local: bool = False) -> pl.Expr:
    """Polars is fast only on fields of fixed width, so the seconds and the zone are read apart."""
    start = only(text.str.contains(_ISO), text).str.head(_TO_THE_MINUTE).str.replace("T", " ", literal=True)
    rest = text.str.slice(_TO_THE_MINUTE)
    zone = rest.str.strip_chars_start(":.0123456789")
    digits = rest.str.strip_suffix(zone).str.slice(1, len("59.999999"))
    seconds = (digits.cast(pl.Float64, strict=False) * 1e6).round().cast(pl.Int64, strict=False).fill_null(0)
    shift = quick_then([_no_shift], lambda cell: _time_of_day("T00:00" + cell), zone, pl.Int64())
    return (microseconds(start, "%Y-%m-%d %H:%M", cache=False) + seconds + (0 if local else shift)).cast(_TIMESTAMP)


def _no_shift(zone: pl.Expr) -> pl.Expr:
    return only((zone == "") | (zone == "Z"), pl.lit(0, pl.Int64))


def _thorough(text: pl.Expr, pattern: DatePattern | None, *, local: bool = False) -> pl.Expr:
    def midnight(day: pl.Expr) -> pl.Expr:
        return pl.coalesce(*([] if pattern is None else [pattern.read(day)]), _unambiguous_day(day))

    text = text.str.strip_chars()
    start = by_distinct(midnight, text.str.replace(_CLOCK, ""), _TIMESTAMP)
    return shared(from_microseconds, start.to_physical() + _time_of_day(text, local=local), _TIMESTAMP)


def _unambiguous_day(text: pl.Expr) -> pl.Expr:
    """Dates with the year first or the month in words, and four digits to the year."""

    def by_shape(words: pl.Expr) -> pl.Expr:
        return pl.coalesce(_parsed(only(words.str.contains(shape), words), form) for form, shape in _SPELLINGS.items())

    words = (
        text.str.to_lowercase()
        .str.replace(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]*\s+", "")
        .str.replace(r"([0-9])(?:st|nd|rd|th)\b", "${1}")
        .str.replace(_MONTH, "${1}")
        .str.replace_all(r"[-/.,\s年月日]+", " ")
        .str.strip_chars_end()
    )
    return shared(by_shape, words, _TIMESTAMP)


def _time_of_day(text: pl.Expr, *, local: bool = False) -> pl.Expr:
    """Microseconds from midnight, in UTC unless `local`, or 0 where no time is written."""

    def field(name: str) -> pl.Expr:
        return pl.field(name).cast(pl.Int64, strict=False).fill_null(0)

    half = pl.field("half").str.to_lowercase()
    hour = (
        pl.when(half.is_null()).then(field("hour")).otherwise(field("hour") % 12 + (half == "pm").cast(pl.Int64) * 12)
    )
    offset = (field("hours") * 60 + field("minutes")) * pl.when(pl.field("sign") == "-").then(-1).otherwise(1)
    part = pl.field("part").str.pad_end(6, "0").str.head(6).cast(pl.Int64, strict=False).fill_null(0)
    total = ((hour * 60 + field("minute") - (0 if local else offset)) * 60 + field("second")) * 1_000_000 + part
    return text.str.extract_groups(_CLOCK).struct.with_fields(total.alias("total")).struct.field("total").fill_null(0)
