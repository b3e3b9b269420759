"""The arithmetic operators. Integer overflow and NaN give NULL."""

import math
import operator
from dataclasses import replace

import polars as pl
from sqlglot import exp

from plb_sql.expressions import spans
from plb_sql.expressions.conversions import floating, number
from plb_sql.expressions.rules import Function, Rules
from plb_sql.expressions.spans import EVERYTHING, Span
from plb_sql.expressions.term import Build, Term, derive, without_nan
from plb_sql.facts import Kind

MAX_SCALE = 12
"""Decimals with more digits are treated as floats."""


def quotient(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return a / b


def _operate(build: Build, left: Term, right: Term, span: Span, *, repeats: bool = False) -> Term:
    if left.kind is right.kind is Kind.INT:

        def exact(a: pl.Expr, b: pl.Expr) -> pl.Expr:
            return build(a.cast(pl.Int128), b.cast(pl.Int128)).cast(pl.Int64, strict=False)

        return derive(Kind.INT, exact, left, right, span=span, repeats=repeats)
    left, right = floating(left), floating(right)
    scale = None
    if left.scale is not None and right.scale is not None:
        scale = left.scale + right.scale if build is operator.mul else max(left.scale, right.scale)
    if scale is None or scale > MAX_SCALE:
        return derive(Kind.FLOAT, lambda a, b: without_nan(build(a, b)), left, right, span=span, repeats=repeats)
    # DuckDB computes with integers and decimal literals exactly, so that 3 * 0.1 = 0.3.
    span = (round(span[0], scale), round(span[1], scale))
    exactly = derive(
        Kind.FLOAT, lambda a, b: without_nan(build(a, b)).round(scale), left, right, span=span, repeats=repeats
    )
    return replace(exactly, scale=scale)


def combine(operation: Build, left: Term, right: Term) -> Term:
    """Add, subtract or multiply."""
    left, right = number(left), number(right)
    return _operate(operation, left, right, spans.corners(operation, _tame(left.span), _tame(right.span)))


def _tame(span: Span) -> Span:
    """Keeps repeated products of Python integers from outgrowing floats."""
    return span if spans.magnitude(span)[1] <= 2**63 else (float(span[0]), float(span[1]))


def divide(left: Term, right: Term) -> Term:
    left, right = floating(left), floating(right)
    span = EVERYTHING if spans.holds_zero(right.span) else spans.corners(operator.truediv, left.span, right.span)
    return derive(Kind.FLOAT, lambda a, b: without_nan(quotient(a, b)), left, right, span=span, repeats=True)


def divide_whole(left: Term, right: Term) -> Term:
    """Rounds towards zero for integers. On floats, DuckDB's // is plain division."""
    left, right = number(left), number(right)
    if Kind.FLOAT in (left.kind, right.kind):
        right = floating(right)
        return divide(left, derive(Kind.FLOAT, lambda x: x.replace(0.0, None), right, span=right.span))
    if spans.holds_zero(right.span):
        largest = spans.magnitude(left.span)[1]
        span = (0 if min(left.span[0], right.span[0]) >= 0 else -largest, largest)
    else:
        span = spans.corners(_towards_zero, left.span, right.span)
    return _operate(lambda a, b: a.abs() // b.abs() * a.sign() * b.sign(), left, right, span, repeats=True)


def _towards_zero(a: float, b: float) -> float:
    if math.isinf(a) or math.isinf(b):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def remainder(left: Term, right: Term) -> Term:
    """Has the sign of the dividend."""
    left, right = number(left), number(right)
    whole = left.kind is right.kind is Kind.INT
    largest = max(spans.magnitude(right.span)[1] - whole, 0)
    span = (max(min(left.span[0], 0), -largest), min(max(left.span[1], 0), largest))
    if whole:
        return _operate(lambda a, b: a.abs() % b.abs() * a.sign(), left, right, span, repeats=True)
    left, right = floating(left), floating(right)
    if left.scale is None or right.scale is None:
        return _operate(_float_remainder, left, right, span, repeats=True)
    steps = 10.0 ** max(left.scale, right.scale)
    return _operate(
        lambda a, b: _float_remainder((a * steps).round(), (b * steps).round()) / steps, left, right, span, repeats=True
    )


def _float_remainder(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return pl.when(b.is_infinite() & a.is_finite()).then(a).otherwise(a - quotient(a, b).truncate() * b)


def _signed(build: Build, term: Term, span: Span) -> Term:
    if term.kind is Kind.INT:
        return derive(Kind.INT, lambda x: build(x.cast(pl.Int128)).cast(pl.Int64, strict=False), term, span=span)
    return replace(derive(Kind.FLOAT, build, term, span=span), scale=term.scale)


def negative(term: Term) -> Term:
    term = number(term)
    return _signed(lambda x: x * -1, term, (-term.span[1], -term.span[0]))


def _absolute(term: Term) -> Term:
    term = number(term)
    return _signed(pl.Expr.abs, term, spans.magnitude(term.span))


def _sign(term: Term) -> Term:
    term = number(term)
    low, high = ((end > 0) - (end < 0) for end in term.span)
    return derive(Kind.INT, lambda x: x.sign().cast(pl.Int64, strict=False), term, span=(low, high))


RULES: Rules = {
    exp.Add: Function(lambda left, right: combine(operator.add, left, right)),
    exp.Sub: Function(lambda left, right: combine(operator.sub, left, right)),
    exp.Mul: Function(lambda left, right: combine(operator.mul, left, right)),
    exp.Div: Function(divide),
    exp.IntDiv: Function(divide_whole),
    exp.Mod: Function(remainder),
    exp.Neg: Function(negative),
    exp.Abs: Function(_absolute),
    exp.Sign: Function(_sign),
}
