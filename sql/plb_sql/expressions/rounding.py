"""Rounding, which turns bounded floats into public buckets."""

from dataclasses import replace
from functools import partial

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.expressions import domains
from plb_sql.expressions.arithmetic import narrow, quotient
from plb_sql.expressions.conversions import floating, number, without_negative_zero
from plb_sql.expressions.rules import Rules, ScalarFunction, constant_int
from plb_sql.expressions.term import Build, Term, derive, image, monotonic
from plb_sql.facts import Kind

_MAX_DIGITS = 18


def half_away(x: pl.Expr) -> pl.Expr:
    return x.round(mode="half_away_from_zero")


def half_even(x: pl.Expr) -> pl.Expr:
    return x.round(mode="half_to_even")


def to_digits(whole: Build, term: Term, digits: int = 0) -> Term:
    """Round a float to a number of digits, given a way to round it to a whole number."""
    factor = 10.0 ** abs(digits)

    def unscaled(steps: pl.Expr) -> pl.Expr:
        return quotient(steps, factor) if digits > 0 else steps * factor

    def build(x: pl.Expr) -> pl.Expr:
        if digits == 0:
            return whole(x)
        scaled = x * factor if digits > 0 else quotient(x, factor)
        if term.scale is not None:
            scaled = scaled.round(max(term.scale - digits, 0))
        return pl.when(scaled.is_finite()).then(unscaled(whole(scaled))).otherwise(x)

    span = image(build, term)

    def grid(limit: int) -> domains.Outcomes | None:
        steps = domains.whole_numbers((span[0] * 10.0**digits, span[1] * 10.0**digits), limit)
        if steps is None:
            return None
        values = steps.cast(pl.Float64).to_frame("step").select(without_negative_zero(unscaled(pl.col("step"))))
        return domains.listed(values.filter(pl.col("step").is_between(*span)).to_series())

    rounded = derive(Kind.FLOAT, build, term, span=span, repeats=digits != 0, fallback=grid)
    return replace(rounded, scale=None if term.scale is None else min(term.scale, max(digits, 0)))


def _to_multiple(whole: Build, term: Term, step: int) -> Term:
    """Round an integer. Only the last digit kept and those dropped go through a float, so nothing is lost."""

    def build(x: pl.Expr) -> pl.Expr:
        size = x.cast(pl.Int128).abs()
        tail = size % (2 * step)
        steps = whole(quotient(tail.cast(pl.Float64), float(step))).cast(pl.Int128, strict=False)
        return narrow((size - tail + steps * step) * x.sign())

    span = image(build, term)

    def grid(limit: int) -> domains.Outcomes | None:
        steps = domains.whole_numbers((span[0] // step, span[1] // step), limit)
        return None if steps is None else domains.listed(steps * step)

    return derive(Kind.INT, build, term, span=span, repeats=True, fallback=grid)


def _round(whole: Build, term: Term, digits: Term | None = None) -> Term:
    term, places = number(term), constant_int(digits, "number of digits", _MAX_DIGITS) if digits else 0
    if term.kind is Kind.FLOAT:
        return to_digits(whole, term, places)
    return term if places >= 0 else _to_multiple(whole, term, 10**-places)


def _directed(whole: Build, term: Term) -> Term:
    """FLOOR and CEIL, which give a float even for an integer."""
    term = number(term)
    return replace(floating(term), scale=None) if term.kind is Kind.INT else to_digits(whole, term)


def _width_bucket(term: Term, low: Term, high: Term, count: Term) -> Term:
    start, end, buckets = number(low).constant, number(high).constant, constant_int(count, "number of buckets")
    if start is None or end is None or not 0 < end - start < 1e300 or buckets < 1:
        raise SqlError("width_bucket needs constant, rising limits.", fix="Write it like width_bucket(x, 0, 100, 10).")

    def build(x: pl.Expr) -> pl.Expr:
        return narrow((quotient((x - float(start)) * buckets, float(end - start)).floor() + 1).clip(0, buckets + 1))

    term = floating(term)
    return monotonic(Kind.INT, build, term, repeats=True)


RULES: Rules = {
    exp.Round: ScalarFunction(partial(_round, half_away), "this decimals"),
    "round_even": ScalarFunction(partial(_round, half_even)),
    exp.Trunc: ScalarFunction(partial(_round, pl.Expr.truncate), "this decimals"),
    exp.Floor: ScalarFunction(partial(_directed, pl.Expr.floor), "this"),
    exp.Ceil: ScalarFunction(partial(_directed, pl.Expr.ceil), "this"),
    exp.WidthBucket: ScalarFunction(_width_bucket, "this min_value max_value num_buckets"),
}
