"""The arithmetic operators. Integer overflow and NaN give NULL."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import polars as pl
from sqlglot import exp

from plb_sql.expressions import spans
from plb_sql.expressions.conversions import floating, number, without_negative_zero
from plb_sql.expressions.rules import Rules, ScalarFunction
from plb_sql.expressions.spans import EVERYTHING, Span
from plb_sql.expressions.term import Build, Term, derive, without_nan
from plb_sql.facts import Kind

MAX_SCALE = 12
"""Decimals with more digits are treated as floats."""


def quotient(a: pl.Expr, b: pl.Expr | float) -> pl.Expr:
    """Correctly rounded float division.

    Given a scalar divisor, Polars multiplies by its reciprocal, except in a chunk of one row. Then 49 / 49 is not 1,
    and a row's value depends on its neighbours. So the divisor is made as long as the dividend.
    """
    return a / (a.clip(1.0, 1.0) * b)


def _on_floats(build: Build, left: Term, right: Term, span: Span, scale: int | None, *, repeats: bool = False) -> Term:
    """DuckDB computes with integers and decimal literals exactly, so that 3 * 0.1 = 0.3: round to their `scale`."""
    if scale is None or scale > MAX_SCALE:
        return derive(Kind.FLOAT, build, left, right, span=span, repeats=repeats)
    span = (round(span[0], scale), round(span[1], scale))
    exact = derive(Kind.FLOAT, lambda a, b: build(a, b).round(scale), left, right, span=span, repeats=repeats)
    return replace(exact, scale=scale)


def combine(operation: Callable[[Any, Any], Any], left: Term, right: Term) -> Term:
    """Add, subtract or multiply."""
    left, right = number(left), number(right)
    span = spans.corners(operation, _tame(left.span), _tame(right.span))
    if left.kind is right.kind is Kind.INT:
        return derive(
            Kind.INT, lambda a, b: narrow(operation(a.cast(pl.Int128), b.cast(pl.Int128))), left, right, span=span
        )
    left, right = floating(left), floating(right)
    scale = None
    if left.scale is not None and right.scale is not None:
        scale = left.scale + right.scale if operation is operator.mul else max(left.scale, right.scale)
    return _on_floats(_guarded(operation, left, right), left, right, span, scale)


def narrow(x: pl.Expr) -> pl.Expr:
    return x.cast(pl.Int64, strict=False)


def _guarded(operation: Build, left: Term, right: Term) -> Build:
    """With a finite constant other than zero as one operand, + - * and / cannot give NaN."""
    if any(term.constant and math.isfinite(term.constant) for term in (left, right)):
        return operation
    return lambda a, b: without_nan(operation(a, b))


def _tame(span: Span) -> Span:
    """Keeps repeated products of Python integers from outgrowing floats."""
    return span if spans.magnitude(span)[1] <= 2**63 else (float(span[0]), float(span[1]))


def divide(left: Term, right: Term) -> Term:
    left, right = floating(left), floating(right)
    span = EVERYTHING if spans.holds_zero(right.span) else spans.corners(operator.truediv, left.span, right.span)
    if not right.constant:
        right = derive(Kind.FLOAT, without_negative_zero, right)
    return derive(Kind.FLOAT, _guarded(quotient, left, right), left, right, span=span, repeats=True)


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
    if right.constant is not None and right.constant > 0:
        return derive(
            Kind.INT, lambda a, b: (a + (a < 0).cast(pl.Int64) * (b - 1)) // b, left, right, span=span, repeats=True
        )
    return derive(Kind.INT, _whole_quotient, left, right, span=span, repeats=True)


def _whole_quotient(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return narrow(a.cast(pl.Int128).abs() // b.cast(pl.Int128).abs() * a.sign() * b.sign())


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
        return derive(Kind.INT, _whole_remainder, left, right, span=span, repeats=True)
    left, right = floating(left), floating(right)
    if left.scale is None or right.scale is None:
        return _on_floats(_float_remainder, left, right, span, None, repeats=True)
    scale = max(left.scale, right.scale)

    def exact(a: pl.Expr, b: pl.Expr) -> pl.Expr:
        return _float_remainder((a * 10.0**scale).round(), (b * 10.0**scale).round()) * 10.0**-scale

    return _on_floats(exact, left, right, span, scale, repeats=True)


def _whole_remainder(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    floored = a % b
    return pl.when((floored != 0) & ((a < 0) != (b < 0))).then(floored - b).otherwise(floored)


def _float_remainder(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    left_over = without_nan(a - quotient(a, b).truncate() * b).abs().clip(upper_bound=b.abs())
    return pl.when(a.abs() < b.abs()).then(a).otherwise(left_over * a.sign())


def _signed(build: Build, term: Term, span: Span) -> Term:
    if term.kind is Kind.INT:
        return derive(Kind.INT, lambda x: narrow(build(x.cast(pl.Int128))), term, span=span)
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
    return derive(Kind.INT, lambda x: narrow(x.sign()), term, span=(low, high))


RULES: Rules = {
    exp.Mul: ScalarFunction(lambda left, right: combine(operator.mul, left, right)),
    exp.Div: ScalarFunction(divide),
    exp.IntDiv: ScalarFunction(divide_whole),
    exp.Neg: ScalarFunction(negative),
    exp.Abs: ScalarFunction(_absolute),
    exp.Sign: ScalarFunction(_sign),
}
