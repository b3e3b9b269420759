"""Conversions between kinds, both those that CAST asks for and those that SQL makes unasked."""

import math
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from plb_sql.errors import SqlError
from plb_sql.expressions import categories
from plb_sql.expressions.spans import DAY, LIMITS
from plb_sql.expressions.term import Term, derive, literal, without_nan
from plb_sql.facts import Facts, Kind

NUMBERS = (Kind.INT, Kind.FLOAT)
MOMENTS = (Kind.DATE, Kind.TIMESTAMP)
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)
_MOMENT_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M")
_OFFSET = r"(:[0-9.]{2,})([+-])([0-9]{2})(?::?([0-9]{2}))?\s*$"
_MINUTE = 60_000_000


def mismatch(term: Term, wanted: str) -> SqlError:
    return SqlError(f"Expected {wanted}, but this is of type {term.kind}.", fix="Convert it with CAST or CASE.")


def number(term: Term) -> Term:
    """An INT or a FLOAT."""
    if term.kind in NUMBERS:
        return term
    if term.is_null:
        return literal(None)
    if term.unit is not None:
        return Term(term.unit.cast(pl.Int64, strict=False), Facts(Kind.INT), term.columns)
    if term.kind is Kind.BOOL:
        return derive(Kind.INT, lambda x: x.cast(pl.Int64), term)
    if categories.is_numeric(term.facts):
        return categories.numbers_of(term)
    if term.kind is Kind.TEXT and term.is_constant:
        whole = term.constant.strip().lstrip("+-").isdigit()
        return read_constant(term, Kind.INT if whole else Kind.FLOAT)
    raise mismatch(term, "a number")


def floating(term: Term) -> Term:
    term = number(term)
    if term.kind is Kind.FLOAT:
        return term
    span = (float(term.span[0]), float(term.span[1]))
    return replace(derive(Kind.FLOAT, lambda x: x.cast(pl.Float64), term, span=span), scale=0)


def boolean(term: Term) -> Term:
    if term.kind is Kind.BOOL:
        return term
    if term.kind is Kind.TEXT and term.is_constant:
        return read_constant(term, Kind.BOOL)
    if term.kind in NUMBERS or term.is_null or categories.is_numeric(term.facts):
        return derive(Kind.BOOL, lambda x: x != 0, number(term))
    raise SqlError(f"Expected true or false, but this is of type {term.kind}.", fix="Compare it with a value.")


def moment(term: Term) -> Term:
    """A DATE or a TIMESTAMP."""
    if term.kind in MOMENTS:
        return term
    if term.is_null:
        return literal(None, Kind.DATE)
    if term.kind is Kind.TEXT and term.is_constant:
        return read_constant(term, Kind.TIMESTAMP if ":" in term.constant else Kind.DATE)
    raise mismatch(term, "a date or a timestamp")


def timestamp(term: Term) -> Term:
    term = moment(term)
    if term.kind is Kind.TIMESTAMP:
        return term
    return derive(
        Kind.TIMESTAMP, lambda x: x.cast(pl.Datetime("us")), term, span=(term.span[0] * DAY, term.span[1] * DAY)
    )


def day(term: Term) -> Term:
    term = moment(term)
    if term.kind is Kind.DATE:
        return term
    first, last = (end // DAY if math.isfinite(end) else end for end in term.span)
    return derive(Kind.DATE, lambda x: x.dt.date(), term, span=(first, last))


def position(term: Term) -> Term:
    """A date's days, or a timestamp's microseconds, since 1970."""
    return derive(Kind.INT, lambda x: x.to_physical().cast(pl.Int64), term, span=term.span)


def in_calendar(steps: pl.Expr, kind: Kind) -> pl.Expr:
    """Days or microseconds as a moment; NULL outside the years 1 to 9999, where Polars can panic."""
    return pl.when(steps.is_between(*LIMITS[kind])).then(steps).cast(pl.Int64).cast(Facts(kind).dtype)


def text(term: Term) -> Term:
    """Any value, spelt as DuckDB spells it."""
    if term.kind is Kind.TEXT:
        return term
    if term.kind is Kind.TIMESTAMP:
        return derive(Kind.TEXT, _spell_timestamp, term)
    if term.kind is Kind.FLOAT:
        return derive(Kind.TEXT, lambda x: _spell_float(x, term.scale), term)
    return replace(derive(Kind.TEXT, lambda x: x.cast(pl.String), term), may_be_ood=term.may_be_ood)


def label_or_text(term: Term) -> Term:
    """An operand for `per_label`."""
    return term if term.kind is Kind.CATEGORY else text(term)


def _spell_timestamp(x: pl.Expr) -> pl.Expr:
    return x.dt.strftime("%Y-%m-%d %H:%M:%S%.6f").str.strip_chars_end("0").str.strip_suffix(".")


def _spell_float(x: pl.Expr, scale: int | None) -> pl.Expr:
    if scale is not None:
        return x.cast(pl.Decimal(38, scale), strict=False).cast(pl.String)
    # Polars writes 2.5e-6 and 0.000025 where DuckDB writes 2.5e-06 and 2.5e-05.
    spelt = without_negative_zero(x).cast(pl.String).str.replace(r"^(-?)0\.0000([1-9])(\d*)$", "${1}${2}.${3}e-5")
    return spelt.str.replace(".e", "e", literal=True).str.replace(r"e-(\d)$", "e-0${1}")


def without_negative_zero(x: pl.Expr) -> pl.Expr:
    """Needed wherever the sign of a zero would show: Polars gives `0 - x` a sign that depends on the chunk's length."""
    return x.replace(0.0, 0.0)


def read(term: Term, kind: Kind) -> Term:
    """Text as another kind; NULL where it is unreadable."""
    return categories.per_label(kind, _READERS[kind], term, repeats=True)


def read_in_utc(term: Term) -> Term:
    """Text as a TIMESTAMPTZ. Only that type heeds an offset."""

    def build(x: pl.Expr) -> pl.Expr:
        hours, minutes = (x.str.extract(_OFFSET, group).cast(pl.Int64, strict=False).fill_null(0) for group in (3, 4))
        ahead = (hours * 60 + minutes) * pl.when(x.str.extract(_OFFSET, 2) == "-").then(-1).otherwise(1)
        return in_calendar(_read_timestamp(x).to_physical() - ahead * _MINUTE, Kind.TIMESTAMP)

    return categories.per_label(Kind.TIMESTAMP, build, term, repeats=True)


def read_constant(term: Term, kind: Kind) -> Term:
    result = read(term, kind)
    if kind is Kind.TIMESTAMP and result.constant != read_in_utc(term).constant:
        fix = f"Write TIMESTAMPTZ {term.constant!r}."
        raise SqlError("Without a type, the offset of this time could be heeded or ignored.", fix=fix)
    if result.is_null and not term.is_null:
        example = {Kind.BOOL: "true", Kind.DATE: "'2026-01-31'", Kind.TIMESTAMP: "'2026-01-31 09:30:00'"}.get(
            kind, "42"
        )
        raise SqlError(f"{term.constant!r} cannot be read as type {kind}.", fix=f"Write it like {example}.")
    return result


def _read_float(x: pl.Expr) -> pl.Expr:
    return without_nan(x.str.strip_chars().cast(pl.Float64, strict=False))


def _read_int(x: pl.Expr) -> pl.Expr:
    rounded = _read_float(x).round(mode="half_away_from_zero").cast(pl.Int64, strict=False)
    return pl.coalesce(x.str.strip_chars().cast(pl.Int64, strict=False), rounded)


def _read_timestamp(x: pl.Expr) -> pl.Expr:
    shaped = x.str.replace(_OFFSET, "${1}").str.extract(r"^\s*([0-9]{4}[-/][0-9T:./ -]*?)Z?\s*$")
    shaped = shaped.str.replace("T", " ", literal=True)
    tried = [shaped.str.to_datetime(form, time_unit="us", strict=False) for form in _MOMENT_FORMATS]
    return in_calendar(pl.coalesce(tried).to_physical(), Kind.TIMESTAMP)


_READERS = {
    Kind.BOOL: lambda x: x.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean),
    Kind.INT: _read_int,
    Kind.FLOAT: _read_float,
    Kind.DATE: lambda x: _read_timestamp(x).dt.date(),
    Kind.TIMESTAMP: _read_timestamp,
}


def alike(terms: Sequence[Term]) -> list[Term]:
    """The terms in the one kind that SQL would compare them in. Quoted constants and NULL follow the others."""
    leaders = [term for term in terms if not _is_adaptable(term)]
    kinds = {term.kind for term in leaders}
    if kinds == {Kind.BOOL}:
        return [boolean(term) for term in terms]
    if kinds & set(MOMENTS):
        return [(timestamp if Kind.TIMESTAMP in kinds else day)(term) for term in terms]
    if kinds & {Kind.BOOL, *NUMBERS} or (leaders and all(categories.is_numeric(term.facts) for term in leaders)):
        numbers = [number(term) for term in terms]
        return numbers if all(term.kind is Kind.INT for term in numbers) else [floating(term) for term in numbers]
    return list(terms) if all(t.is_null and t.kind is Kind.INT for t in terms) else [text(term) for term in terms]


def _is_adaptable(term: Term) -> bool:
    return (
        (term.is_null and term.kind is Kind.INT)
        or (term.is_constant and term.kind is Kind.TEXT)
        or term.unit is not None
    )
