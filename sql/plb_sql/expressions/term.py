"""A value together with what translation knows about it, and the one way to derive a value from others."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import partial
from typing import Any

import polars as pl

from plb_sql.errors import SqlError
from plb_sql.expressions import domains
from plb_sql.expressions.domains import Domain, Outcomes
from plb_sql.expressions.spans import EVERYTHING, Span, to_bounds, to_position
from plb_sql.expressions.trial import try_later
from plb_sql.facts import OOD, Facts, Kind, Scalar, Value

MAX_SIZE = 10_000
"""Operations in one expression, with its slices written out."""
_SEARCHED_SIZE = 64
"""Larger expressions are evaluated over small domains only, which limits both time and recursion."""
_KINDS = {bool: Kind.BOOL, int: Kind.INT, float: Kind.FLOAT, str: Kind.TEXT, date: Kind.DATE, datetime: Kind.TIMESTAMP}

Build = Callable[..., pl.Expr]


@dataclass(frozen=True, eq=False)
class Term(Value):
    span: Span = EVERYTHING
    domain: Domain = domains.unknown
    size: int = 1
    is_constant: bool = False
    constant: Any = None
    scale: int | None = None
    """The digits after the point, for a float that stands for one of DuckDB's exact decimals."""
    may_be_ood: bool = False
    unit: pl.Expr | None = None
    """For the undeclared unit column, the column itself: Int64 or String."""

    @property
    def kind(self) -> Kind:
        return self.facts.kind

    @property
    def is_null(self) -> bool:
        return self.is_constant and self.constant is None

    def __reduce__(self) -> tuple[type[Value], tuple[pl.Expr, Facts, frozenset[str]]]:
        """Workers need the plain value only, and domains are closures."""
        return Value, (self.expr, self.facts, self.columns)


def as_term(value: Value) -> Term:
    if isinstance(value, Term):
        return value
    facts, span = value.facts, EVERYTHING
    if facts.kind is Kind.BOOL:
        span = (0, 1)
    elif facts.kind not in (Kind.TEXT, Kind.CATEGORY) and (ends := facts.bounds or facts.values):
        span = (to_position(min(ends)), to_position(max(ends)))
    source = (value.expr.meta.output_name(), facts) if value.expr.meta.is_column() else object()
    domain = domains.remembered(partial(domains.declared, facts, source=source))
    may_be_ood = facts.kind is Kind.CATEGORY or OOD in (facts.values or ())
    return Term(value.expr, facts, value.columns, span, domain, may_be_ood=may_be_ood)


def literal(value: Scalar | None, kind: Kind | None = None) -> Term:
    """A constant. NULL is an integer until it meets another kind."""
    kind = kind or _KINDS.get(type(value), Kind.INT)
    span = EVERYTHING if value is None or kind is Kind.TEXT else (to_position(value), to_position(value))
    facts = Facts(kind, to_bounds(span, kind), () if value is None else (value,))

    def domain(limit: int) -> Outcomes:
        return Outcomes(pl.Series([value], dtype=facts.dtype), object())

    return Term(pl.lit(value, facts.dtype), facts, span=span, domain=domain, is_constant=True, constant=value)


def derive(
    kind: Kind,
    build: Build,
    *operands: Term,
    span: Span = EVERYTHING,
    repeats: bool = False,
    fallback: Domain = domains.unknown,
) -> Term:
    """Apply a total, row-by-row operation.

    `span` holds its results for in-bounds operands. `repeats` says that `build` uses an operand more than once.
    `fallback` lists the results when the operands' own values cannot be listed.
    """
    if all(operand.is_constant for operand in operands):
        return literal(pl.select(build(*(operand.expr for operand in operands))).item(), kind)
    varying = [operand for operand in operands if not operand.is_constant]

    def fill(*exprs: pl.Expr) -> pl.Expr:
        supplied = iter(exprs)
        return build(*(operand.expr if operand.is_constant else next(supplied) for operand in operands))

    def domain(limit: int) -> Outcomes | None:
        return domains.evaluated(fill, [operand.domain for operand in varying], limit) or fallback(limit)

    try_later(fill, (operand.facts for operand in varying))
    exprs = [operand.expr for operand in varying]
    bind = repeats and any(operand.size > 1 for operand in varying)
    return assemble(kind, _bound(fill, exprs) if bind else fill(*exprs), operands, span, domain)


def image(build: Build, term: Term) -> Span:
    """The span of a monotonic operation, from its results at the two ends of its operand's span."""
    ends = term.span if term.kind is Kind.FLOAT else to_bounds(term.span, term.kind)
    if ends is None:
        return EVERYTHING
    first, last = (
        pl.DataFrame({"end": pl.Series(ends, dtype=term.facts.dtype)}).select(build(pl.col("end"))).to_series()
    )
    if first is None or last is None:
        return EVERYTHING
    return to_position(min(first, last)), to_position(max(first, last))


def monotonic(kind: Kind, build: Build, term: Term, *, repeats: bool = False) -> Term:
    return derive(kind, build, term, span=image(build, term), repeats=repeats)


def _bound(build: Build, exprs: Sequence[pl.Expr]) -> pl.Expr:
    """Name the operands as struct fields, so that using them twice does not double the tree at each level."""
    fields = {f"operand_{position}": expr for position, expr in enumerate(exprs)}
    result = build(*map(pl.field, fields)).alias("result")
    return (
        pl.struct([expr.alias(name) for name, expr in fields.items()]).struct.with_fields(result).struct.field("result")
    )


def assemble(kind: Kind, expr: pl.Expr, operands: Sequence[Term], span: Span, domain: Domain) -> Term:
    """Give an expression its facts: exact ones from its domain if that is small, and otherwise from its span."""
    size = check_size(1 + sum(operand.size for operand in operands if not operand.is_constant))
    columns = frozenset[str]().union(*(operand.columns for operand in operands))
    if kind is Kind.BOOL:
        return Term(expr, Facts(kind), columns, (0, 1), partial(domains.declared, Facts(kind)), size)
    domain, values = domains.remembered(domain), None
    if outcomes := domain(domains.SMALL):
        values = tuple(outcomes.values.drop_nulls().unique().sort())
        if values and kind is not Kind.TEXT:
            span = (to_position(values[0]), to_position(values[-1]))
    facts = Facts(kind, to_bounds(span, kind), values)
    reach = math.inf if size <= _SEARCHED_SIZE else domains.SMALL

    def widened(limit: int) -> Outcomes | None:
        return domain(int(min(limit, reach))) or domains.declared(facts, limit)

    return Term(expr, facts, columns, span, domains.remembered(widened), size)


def check_size(size: int) -> int:
    if size > MAX_SIZE:
        raise SqlError(f"This expression takes more than {MAX_SIZE:,} operations.", fix="Use IN or a lookup table.")
    return size


def with_span(term: Term, span: Span) -> Term:
    """The same expression, with stated bounds in place of all that was inferred."""
    stated = as_term(Value(term.expr, Facts(term.kind, to_bounds(span, term.kind)), term.columns))
    return replace(stated, span=span, size=term.size, scale=term.scale)


def without_nan(expr: pl.Expr) -> pl.Expr:
    # `fill_nan` would name its operand three times.
    return expr.replace(float("nan"), None)
