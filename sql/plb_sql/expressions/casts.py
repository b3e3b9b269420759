"""CAST and TRY_CAST. Both give NULL for a cell that does not convert; CAST refuses a constant that does not."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.expressions import categories, conversions
from plb_sql.expressions.arithmetic import MAX_SCALE, narrow
from plb_sql.expressions.conversions import boolean, floating, number
from plb_sql.expressions.rounding import half_away, half_even, to_digits
from plb_sql.expressions.rules import Form, Rules, ScalarFunction, Visit
from plb_sql.expressions.spans import LIMITS, Span
from plb_sql.expressions.term import Term, derive
from plb_sql.facts import Kind

_INTEGERS: dict[str, Span] = {
    "TINYINT": (-(2**7), 2**7 - 1),
    "SMALLINT": (-(2**15), 2**15 - 1),
    "INT": (-(2**31), 2**31 - 1),
    "BIGINT": LIMITS[Kind.INT],
    "INT128": LIMITS[Kind.INT],
    "UTINYINT": (0, 2**8 - 1),
    "USMALLINT": (0, 2**16 - 1),
    "UINT": (0, 2**32 - 1),
    "UBIGINT": (0, 2**63 - 1),
}


def _is_text(term: Term) -> bool:
    return term.kind in (Kind.TEXT, Kind.CATEGORY) and not categories.is_numeric(term.facts)


def _parsed(term: Term, kind: Kind) -> Term:
    """Text is read as the kind; anything else is left for the conversion proper."""
    return conversions.read(term, kind) if _is_text(term) else term


def _within(term: Term, limits: Span) -> Term:
    # A type's limits are far too loose to serve as bounds, so the span stays as it is.
    kept = derive(term.kind, lambda x: pl.when(x.is_between(*limits)).then(x), term, span=term.span, repeats=True)
    return replace(kept, scale=term.scale)


def _integer(term: Term, limits: Span) -> Term:
    term = number(_parsed(term, Kind.INT))
    if term.kind is Kind.FLOAT:
        whole = to_digits(half_even if term.scale is None else half_away, term)
        term = derive(Kind.INT, narrow, whole, span=whole.span)
    return term if limits == LIMITS[Kind.INT] else _within(term, limits)


def _decimal(term: Term, precision: int = 18, scale: int = 3) -> Term:
    if not 0 <= scale <= precision <= 38:
        raise SqlError("A DECIMAL has at most 38 digits, and no more after the point.", fix="Write DECIMAL(18, 2).")
    largest = 10.0 ** (precision - scale) * (1 - 2**-53)
    rounded = _within(to_digits(half_away, floating(_parsed(term, Kind.FLOAT)), scale), (-largest, largest))
    return replace(rounded, scale=scale if scale <= MAX_SCALE else None)


def _date(term: Term) -> Term:
    return conversions.day(_parsed(term, Kind.DATE))


_CONVERSIONS: dict[str, Callable[[Term], Term]] = {
    "BOOLEAN": lambda term: boolean(_parsed(term, Kind.BOOL)),
    "DATE": _date,
    **dict.fromkeys(("DOUBLE", "FLOAT"), lambda term: replace(floating(_parsed(term, Kind.FLOAT)), scale=None)),
    **dict.fromkeys(("TEXT", "VARCHAR"), lambda term: replace(conversions.text(term), unit=None)),
    **dict.fromkeys(
        ("TIMESTAMP", "TIMESTAMPNTZ", "DATETIME"), lambda term: conversions.timestamp(_parsed(term, Kind.TIMESTAMP))
    ),
    "TIMESTAMPTZ": lambda term: conversions.read_in_utc(term) if _is_text(term) else conversions.timestamp(term),
}


def _convert(term: Term, target: exp.DataType) -> Term:
    name, sizes = getattr(target.this, "name", ""), [size.name for size in target.expressions]
    if name == "DECIMAL" and len(sizes) <= 2 and all(size.isdecimal() and len(size) < 3 for size in sizes):
        return _decimal(term, *map(int, [*sizes, "0"][:2] if sizes else []))
    if name in _INTEGERS and not sizes:
        return _integer(term, _INTEGERS[name])
    if name in _CONVERSIONS and not sizes:
        return _CONVERSIONS[name](term)
    raise SqlError(
        f"The type {target.sql('duckdb')} is not supported.",
        fix="Use BOOLEAN, INTEGER, BIGINT, DOUBLE, DECIMAL, VARCHAR, DATE or TIMESTAMP.",
    )


def _cast(node: exp.Cast, visit: Visit) -> Term:
    term = visit(node.this)
    result = _convert(term, node.to)
    if result.is_null and not term.is_null and not isinstance(node, exp.TryCast):
        raise SqlError(
            f"{term.constant!r} is no {node.to.sql('duckdb')}.", fix="Check the value; dates are like '2026-01-31'."
        )
    return result


RULES: Rules = {
    exp.Cast: Form(_cast, "this to"),
    exp.TryCast: Form(_cast, "this to safe"),
    exp.Date: ScalarFunction(_date, "this"),
}
