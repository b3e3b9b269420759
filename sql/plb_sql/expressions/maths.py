"""Powers, logarithms and trigonometry. Where a function has no value, it gives NULL."""

import math
from functools import partial

import polars as pl
from sqlglot import exp

from plb_sql.expressions import spans
from plb_sql.expressions.arithmetic import divide
from plb_sql.expressions.conversions import floating, without_negative_zero
from plb_sql.expressions.rules import Rules, ScalarFunction
from plb_sql.expressions.spans import EVERYTHING, Span
from plb_sql.expressions.term import Build, Term, derive, image, literal, without_nan
from plb_sql.facts import Kind

_NON_NEGATIVE: Span = (0.0, math.inf)
_SHORTCUT_EXPONENTS = (0.5, *map(float, range(2, 10)))


def _over(build: Build, term: Term, span: Span) -> Span:
    """The image of a span other than the term's own."""
    return image(build, Term(term.expr, term.facts, span=span))


def _monotonic(function: Build, term: Term, *, defined: Span = EVERYTHING, repeats: bool = False) -> Term:
    term = floating(term)

    def build(x: pl.Expr) -> pl.Expr:
        return without_nan(function(x))

    span = _over(build, term, (max(term.span[0], defined[0]), min(term.span[1], defined[1])))
    return derive(Kind.FLOAT, build, term, span=span, repeats=repeats)


def _ranging(function: Build, span: Span, *terms: Term) -> Term:
    return derive(
        Kind.FLOAT, lambda *xs: without_nan(function(*map(without_negative_zero, xs))), *map(floating, terms), span=span
    )


def _log2(x: pl.Expr) -> pl.Expr:
    """Exact at powers of two, which start the buckets of floor(log2(x))."""
    rough = x.log(2)
    return pl.when(pl.lit(2.0).pow(rough.round()) == x).then(rough.round()).otherwise(rough)


def _log(first: Term, second: Term | None = None) -> Term:
    base, term = (literal(10), first) if second is None else (first, second)
    if base.constant == 2:
        return _monotonic(_log2, term, defined=_NON_NEGATIVE, repeats=True)
    common = _monotonic(pl.Expr.log10, term, defined=_NON_NEGATIVE)
    return common if base.constant == 10 else divide(common, _log(base))


def _raised(base: pl.Expr, exponent: pl.Expr) -> pl.Expr:
    """Polars rounds some exponents differently in a chunk of one row, so they take that path in every chunk."""
    result = base.pow(exponent)
    for shortcut in _SHORTCUT_EXPONENTS:
        result = pl.when(exponent == shortcut).then(base.pow(shortcut)).otherwise(result)
    return without_nan(result)


def _power(base: Term, exponent: Term) -> Term:
    base, exponent = floating(base), floating(exponent)
    span = _power_span(base, exponent)
    base = derive(Kind.FLOAT, without_negative_zero, base)
    if exponent.constant is None:
        return derive(Kind.FLOAT, _raised, base, exponent, span=span, repeats=True)
    return derive(Kind.FLOAT, lambda x: without_nan(x.pow(exponent.constant)), base, span=span)


def _power_span(base: Term, exponent: Term) -> Span:
    """A power is monotonic in each operand on either side of a zero base."""
    low, high = base.span
    sides = [(max(low, 0.0), high)] if high >= 0 else []
    if low < 0:
        if exponent.constant is None or (exponent.constant < 0 and high >= 0):
            return EVERYTHING
        if exponent.constant.is_integer():
            sides.append((low, min(high, 0.0)))
    powers = [partial(pl.Expr.pow, exponent=float(end)) for end in exponent.span]
    return spans.union(_over(power, base, side) for side in sides for power in powers)


def _test(build: Build, term: Term) -> Term:
    return derive(Kind.BOOL, build, floating(term))


RULES: Rules = {
    exp.Pow: ScalarFunction(_power),
    exp.Sqrt: ScalarFunction(partial(_monotonic, pl.Expr.sqrt, defined=_NON_NEGATIVE), "this"),
    exp.Cbrt: ScalarFunction(partial(_monotonic, pl.Expr.cbrt), "this"),
    exp.Exp: ScalarFunction(partial(_monotonic, pl.Expr.exp), "this"),
    exp.Ln: ScalarFunction(partial(_monotonic, pl.Expr.log, defined=_NON_NEGATIVE), "this"),
    exp.Log: ScalarFunction(_log),
    exp.Pi: ScalarFunction(lambda: literal(math.pi)),
    exp.Degrees: ScalarFunction(partial(_monotonic, pl.Expr.degrees), "this"),
    exp.Radians: ScalarFunction(partial(_monotonic, pl.Expr.radians), "this"),
    exp.Sin: ScalarFunction(partial(_ranging, pl.Expr.sin, (-1.0, 1.0)), "this"),
    exp.Cos: ScalarFunction(partial(_ranging, pl.Expr.cos, (-1.0, 1.0)), "this"),
    exp.Tan: ScalarFunction(partial(_ranging, pl.Expr.tan, EVERYTHING), "this"),
    exp.Asin: ScalarFunction(partial(_monotonic, pl.Expr.arcsin, defined=(-1.0, 1.0)), "this"),
    exp.Acos: ScalarFunction(partial(_monotonic, pl.Expr.arccos, defined=(-1.0, 1.0)), "this"),
    exp.Atan: ScalarFunction(partial(_monotonic, pl.Expr.arctan), "this"),
    exp.Atan2: ScalarFunction(partial(_ranging, pl.arctan2, (-math.pi, math.pi))),
    exp.Tanh: ScalarFunction(partial(_monotonic, pl.Expr.tanh), "this"),
    exp.IsNan: ScalarFunction(partial(_test, pl.Expr.is_nan)),
    exp.IsInf: ScalarFunction(partial(_test, pl.Expr.is_infinite)),
    "isfinite": ScalarFunction(partial(_test, pl.Expr.is_finite)),
}
