"""Public rows that stand for all that one column, or one lookup table, can hold in a row that passes some tests."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl
from sqlglot import exp

from plb_sql.expressions.conversions import alike
from plb_sql.expressions.domains import declared
from plb_sql.expressions.term import as_term
from plb_sql.facts import Facts, Kind
from plb_sql.keys import MAX_PUBLIC_VALUES
from plb_sql.row_facts import may_hold
from plb_sql.trees import Leaf, Role, evaluate, leaf_of, leaf_value, leaves, unwrapped

_ORDERED = (Kind.INT, Kind.FLOAT, Kind.DATE, Kind.TIMESTAMP)
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.In, exp.Is)
_MAX_HOURS = 1_000_000
_MAX_BEYOND_BOUNDS = 100_000
"""A range that reaches past a column's bounds is listed whole if it is no longer than this."""

Range = tuple[Any, Any]
"""Inclusive ends, of which None is open."""


@dataclass(frozen=True, eq=False)
class Candidates:
    rows: pl.DataFrame
    decides: Callable[[exp.Expr], bool]
    """Whether a tree over these columns takes no value but those that it has on the rows."""
    is_complete: bool = True
    """If not, cells beyond the column's bounds may pass too, and are not listed."""
    in_bounds: pl.Expr | bool = True

    def where(self, test: pl.Expr) -> "Candidates":
        return replace(self, rows=self.rows.filter(test))

    def values(self, expr: pl.Expr) -> pl.Series:
        return self.rows.with_columns(__value=expr)["__value"]


def origin_of(tree: exp.Expr) -> Hashable:
    """The one column or lookup table that the tree is made from, if any."""
    origins = {leaf.lookup or leaf.identity for leaf in leaves(tree)}
    return origins.pop() if len(origins) == 1 else None


def candidates(leaf: Leaf, tests: Sequence[exp.Expr]) -> Candidates | None:
    """None if they cannot be listed. A row of NULLs stands for an empty cell, and for no match in LEFT JOIN."""
    origin = leaf.lookup or leaf.identity
    if leaf.lookup:
        rows = leaf.lookup({}).collect()
        found: Candidates | None = Candidates(pl.concat([rows, rows.clear(1)]), lambda _: True)
    else:
        found = _cells(leaf, tests) if leaf.role is Role.DATA and leaf.value.expr.meta.is_column() else None
    if found is None:
        return None
    return found.where(may_hold(tests, lambda node: origin_of(node) == origin and found.decides(node), leaf_value))


def passing_range(leaf: Leaf, tests: Sequence[exp.Expr]) -> Range:
    """Where comparisons with constants confine an ordered column, whatever its bounds."""
    if leaf.value.facts.kind not in _ORDERED or not leaf.value.expr.meta.is_column():
        return None, None
    points = _turning_points(leaf, tests)
    frame = points.to_frame(leaf.value.expr.meta.output_name())
    passing = frame.filter(may_hold(tests, lambda node: _is_compared(leaf, node), leaf_value)).to_series()
    if passing.is_empty():
        return None, None
    low, high = (None if passing[end] == points[end] else passing[end] for end in (0, -1))
    return low, high


def within(ends: Range, bounds: Range | None) -> Range | None:
    """The part of a range that lies within bounds, if it is closed and not empty."""
    lows, highs = ([end for end in pair if end is not None] for pair in zip(ends, bounds or ends, strict=True))
    return (max(lows), min(highs)) if lows and highs and max(lows) <= min(highs) else None


def _cells(leaf: Leaf, tests: Sequence[exp.Expr]) -> Candidates | None:
    facts, column = leaf.value.facts, leaf.value.expr
    name, ends = column.meta.output_name(), passing_range(leaf, tests)
    if facts.kind not in _ORDERED:
        outcomes = declared(facts, MAX_PUBLIC_VALUES)
        is_closed = facts.kind is not Kind.TEXT
        return Candidates(outcomes.values.to_frame(name), lambda _: True, is_closed) if outcomes else None
    inner = within(ends, facts.bounds)
    is_complete = inner == ends
    if facts.kind in (Kind.INT, Kind.DATE):
        whole = declared(Facts(facts.kind, ends), _MAX_BEYOND_BOUNDS) if None not in ends else None
        if outcomes := whole or declared(Facts(facts.kind, inner), MAX_PUBLIC_VALUES):
            in_bounds = column.is_between(*facts.bounds).fill_null(True) if facts.bounds else True
            return Candidates(outcomes.values.to_frame(name), lambda _: True, is_complete or bool(whole), in_bounds)
    if inner is None:
        return None
    hours = _hours(*inner).to_frame(name) if facts.kind is Kind.TIMESTAMP else None
    points = pl.concat([_turning_points(leaf, tests), pl.Series(inner, dtype=facts.dtype)]).to_frame(name)
    rows = (points if hours is None else pl.concat([points, hours])).filter(column.is_between(*inner))
    known = set(points.to_series())

    def decides(tree: exp.Expr) -> bool:
        return all(_is_steady(use, leaf, known, hours) for use in tree.walk() if leaf_of(use))

    return Candidates(pl.concat([rows, rows.clear(1)]), decides, is_complete)


def _hours(low: datetime, high: datetime) -> pl.Series:
    if high - low >= timedelta(hours=_MAX_HOURS):
        return pl.Series(dtype=pl.Datetime("us"))
    return pl.datetime_range(low.replace(minute=0, second=0, microsecond=0), high, "1h", time_unit="us", eager=True)


def _is_steady(use: exp.Expr, leaf: Leaf, points: set[object], hours: pl.DataFrame | None) -> bool:
    """Whether a use of a float or timestamp is compared with one of the points, or is cut to an hour or more."""
    node = use.parent
    while isinstance(node, exp.Paren):
        node = node.parent
    if node is not None and _is_compared(leaf, node):
        return points.issuperset(_turning_points(leaf, [node]))
    if hours is None or hours.is_empty():
        return False
    ends = hours.select(pl.all() + timedelta(hours=1, microseconds=-1))
    while node is not None and origin_of(node) == leaf.identity and not isinstance(node, exp.If | exp.Interval):
        value = evaluate(node)
        if value.facts.kind is Kind.BOOL:  # It could change and change back within the hour.
            return False
        if hours.select(value.expr).equals(ends.select(value.expr)):
            return True
        node = node.parent
    return False


def _is_compared(leaf: Leaf, node: exp.Expr) -> bool:
    """Whether the node compares the bare column with constants."""
    if not isinstance(node, _COMPARISONS):
        return False
    varying = [leaf_of(unwrapped(operand)) for operand in node.iter_expressions() if any(leaves(operand))]
    is_bare = len(varying) == 1 and varying[0] is not None and varying[0].identity == leaf.identity
    return is_bare and (not isinstance(node, exp.Is) or isinstance(node.expression, exp.Null))


def _turning_points(leaf: Leaf, tests: Sequence[exp.Expr]) -> pl.Series:
    """The constants that the column is compared with and their neighbours, between which no comparison changes."""
    column, dtype = as_term(leaf.value), leaf.value.facts.dtype
    compared = (node for test in tests for node in test.walk() if _is_compared(leaf, node))
    operands = (each for node in compared for each in node.iter_expressions() if not any(leaves(each)))
    constants = (alike([column, as_term(evaluate(operand))])[1] for operand in operands)
    cells = [pl.Series([each.constant], dtype=each.facts.dtype).cast(dtype, strict=False) for each in constants]
    at = pl.concat([pl.Series(dtype=dtype), *cells]).drop_nulls().to_physical().to_numpy()
    beside = (np.nextafter(at, -np.inf), np.nextafter(at, np.inf)) if column.kind is Kind.FLOAT else (at - 1, at + 1)
    points = pl.Series(np.unique(np.concatenate([at, *beside]))).cast(dtype)
    return points.filter(points.dt.year().is_between(1, 9999)) if dtype.is_temporal() else points
