"""How a row's values become integer parts, and how sums of their powers are read back from the parts' totals."""

import functools
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from plb_engine.execution.grid import ONE, Floats, on_grid
from plb_engine.execution.measures import Group

Powers = tuple[int, ...]
"""A power for each variable; all zero for the count of rows that have every variable."""


@dataclass(frozen=True, eq=False)
class Variable:
    expr: pl.Expr
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Encoding:
    """Each variable is measured as u = (x - origin) / span, which lies in [-1, 1]."""

    groups: Sequence[Group]
    origins: Sequence[float]
    spans: Sequence[float]
    sums: Mapping[Powers, Floats]
    """For each product of powers of u, the weights on the parts that give its sum."""
    absent_part: int | None = None
    """The part that counts rows in which a variable is NULL."""


def encode_together(
    variables: Sequence[Variable], powers: set[Powers], passes: pl.Expr | None, *, counts_absent: bool
) -> Encoding:
    """One group whose parts add up to ONE in every row, so that one measurement gives the count and all the sums.

    The parts are Bernstein polynomials: (1 - u, u), or ((1 - u)^2, 2u(1 - u), u^2), and their products.
    """
    if _is_lone_sum(powers):
        return encode_separately(variables, powers, passes, counts_absent=False)
    origins, spans = [v.low for v in variables], [v.high - v.low or 1.0 for v in variables]
    degrees = [max(each) for each in zip(*powers, strict=True)]
    parts: dict[Powers, pl.Expr] = {(0,) * len(variables): pl.lit(ONE, pl.Int64)}
    for axis, (variable, origin, span) in enumerate(zip(variables, origins, spans, strict=True)):
        for _ in range(degrees[axis]):
            parts = _split(parts, axis, on_grid(_unit_value(variable, origin, span)))
    sums = {
        power: np.array(
            [math.prod(map(_bernstein_weight, degrees, index, power)) for index in parts] + [0] * counts_absent
        )
        for power in itertools.product(*(range(degree + 1) for degree in degrees))
    }
    exprs = [*parts.values(), *([_absent(variables)] * counts_absent)]
    group = Group(tuple(_masked(expr, passes) for expr in exprs))
    return Encoding([group], origins, spans, sums, len(parts) if counts_absent else None)


def encode_separately(
    variables: Sequence[Variable], powers: set[Powers], passes: pl.Expr | None, *, counts_absent: bool
) -> Encoding:
    """A group for each sum, so that each gets a bound that fits how large people's totals really are."""
    origins = [0.0 if _is_lone_sum(powers) else min(max(0.0, v.low), v.high) for v in variables]
    reaches = [max(v.low - origin, v.high - origin, key=abs) for v, origin in zip(variables, origins, strict=True)]
    spans = [reach or 1.0 for reach in reaches]
    units = list(map(_unit_value, variables, origins, spans))
    groups, ordered = [], sorted(powers)
    for power in ordered:
        # A power of zero still makes the product NULL where that variable is.
        factors = [factor for u, p in zip(units, power, strict=True) for factor in ([u] * p or [u * 0.0 + 1.0])]
        if any(power):
            parts = [on_grid(functools.reduce(operator.mul, factors))]
        else:
            parts = [ONE - _absent(variables), *([_absent(variables)] * counts_absent)]
        is_signed = any(p % 2 and v.low < 0 < v.high for v, p in zip(variables, power, strict=True))
        groups.append(Group(tuple(_masked(part, passes) for part in parts), is_signed, counts_rows=not any(power)))
    firsts = np.cumsum([0, *(len(group.parts) for group in groups)])
    sums = {power: np.eye(firsts[-1])[first] for power, first in zip(ordered, firsts, strict=False)}
    return Encoding(groups, origins, spans, sums, 1 if counts_absent else None)


def _is_lone_sum(powers: set[Powers]) -> bool:
    return powers == {(1,)}


def _unit_value(variable: Variable, origin: float, span: float) -> pl.Expr:
    # Polars divides a lone row differently from a row among others; a product is always the same.
    return (variable.expr.clip(variable.low, variable.high) - origin) * (1 / span)


def _split(parts: dict[Powers, pl.Expr], axis: int, steps: pl.Expr) -> dict[Powers, pl.Expr]:
    """Divide each part in the ratio (1 - u) : u. The two shares are whole, not negative, and add up to the part."""
    split: dict[Powers, pl.Expr] = {}
    for index, part in parts.items():
        upper = steps if len(parts) == 1 else part * steps // ONE
        for rise, share in enumerate((part - upper, upper)):
            target = (*index[:axis], index[axis] + rise, *index[axis + 1 :])
            split[target] = split[target] + share if target in split else share
    return split


def _bernstein_weight(degree: int, index: int, power: int) -> float:
    return math.comb(index, power) / math.comb(degree, power)


def _absent(variables: Sequence[Variable]) -> pl.Expr:
    if not variables:
        return pl.lit(0, pl.Int64)
    return pl.any_horizontal(variable.expr.is_null() for variable in variables).cast(pl.Int64) * ONE


def _masked(part: pl.Expr, passes: pl.Expr | None) -> pl.Expr:
    return part.fill_null(0) if passes is None else part.fill_null(0) * passes.cast(pl.Int64)
