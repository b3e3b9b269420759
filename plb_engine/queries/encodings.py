"""How a row's values become integer parts, and how sums of their powers are read back from the parts' totals."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from plb_engine.execution import bernstein
from plb_engine.execution.grid import Floats
from plb_engine.execution.measures import Group
from plb_sql.query import Argument

Powers = tuple[int, ...]
"""A power for each variable; all zero for the count of rows that have every variable."""


@dataclass(frozen=True, eq=False)
class Variable:
    expr: pl.Expr
    low: float
    high: float

    @classmethod
    def of(cls, argument: Argument, low: float, high: float) -> "Variable":
        """A weight's range starts at 0, so that a weighted sum needs no unweighted one."""
        return cls(argument.expr.clip(low, high), 0.0, high) if argument.is_weight else cls(argument.expr, low, high)

    def with_null_as_zero(self) -> "Variable":
        return Variable(self.expr.clip(self.low, self.high).fill_null(0.0), min(self.low, 0), max(self.high, 0))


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
    """One group whose parts add up to ONE in every row, so that one measurement gives the count and all sums."""
    if _is_lone_sum(powers):
        return encode_separately(variables, powers, passes, counts_absent=False)
    origins, spans = [v.low for v in variables], [v.high - v.low or 1.0 for v in variables]
    degrees = tuple(max(each) for each in zip(*powers, strict=True))
    ratios = tuple(_ratio(variable).fill_null(0.0) for variable in variables)
    group = Group(
        *_counts(variables, passes, with_absent=counts_absent),
        ratios=ratios,
        degrees=degrees,
        counts_rows=not variables,
    )
    sums = {
        each: np.array(bernstein.weights(degrees, each) + [0] * counts_absent) for each in bernstein.indexes(degrees)
    }
    return Encoding([group], origins, spans, sums, group.width - 1 if counts_absent else None)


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
            addend, absent = _masked(functools.reduce(operator.mul, factors), passes), None
        else:
            addend, absent = _counts(variables, passes, with_absent=counts_absent)
        is_signed = any(p % 2 and v.low < 0 < v.high for v, p in zip(variables, power, strict=True))
        groups.append(Group(addend, absent, is_signed, counts_rows=not any(power)))
    firsts = np.cumsum([0, *(group.width for group in groups)])
    sums = {power: np.eye(firsts[-1])[first] for power, first in zip(ordered, firsts, strict=False)}
    return Encoding(groups, origins, spans, sums, 1 if counts_absent else None)


def encode_weighted(variables: Sequence[Variable], passes: pl.Expr | None) -> Encoding:
    """One group for a weighted mean, in which a row's value splits its weight in two. So only weights are clipped."""
    value, weight = variables
    addend = _masked(pl.when(value.expr.is_not_null()).then(_ratio(weight)), passes)
    group = Group(addend, ratios=(_ratio(value).fill_null(0.0),), degrees=(1,), splits_weight=True)
    sums: dict[Powers, Floats] = {(0, 1): np.array([1.0, 1.0]), (1, 1): np.array([0.0, 1.0])}
    return Encoding([group], [value.low, 0.0], [value.high - value.low or 1.0, weight.high or 1.0], sums)


def _is_lone_sum(powers: set[Powers]) -> bool:
    return powers == {(1,)}


def _ratio(variable: Variable) -> pl.Expr:
    """From 0 at its low bound to 1 at its high one. The grid clamps it."""
    span = variable.high - variable.low
    return (variable.expr - variable.low if variable.low else variable.expr) * (1 / span if span else 0.0)


def _unit_value(variable: Variable, origin: float, span: float) -> pl.Expr:
    # Polars divides a lone row differently from a row among others; a product is always the same.
    clamped = variable.expr.clip(variable.low, variable.high)
    return (clamped - origin if origin else clamped) * (1 / span)


def _counts(
    variables: Sequence[Variable], passes: pl.Expr | None, *, with_absent: bool
) -> tuple[pl.Expr, pl.Expr | None]:
    """The rows that pass and have every variable; and, if asked for, the others that pass."""
    passes = pl.lit(True) if passes is None else passes
    is_present = pl.all_horizontal(passes, *(variable.expr.is_not_null() for variable in variables))
    return is_present, passes if with_absent else None


def _masked(part: pl.Expr, passes: pl.Expr | None) -> pl.Expr:
    return part.fill_null(0.0) if passes is None else part.fill_null(0.0) * passes.cast(pl.Float64)
