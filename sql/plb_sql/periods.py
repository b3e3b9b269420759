"""The periods that a query provably keeps to. Only the SQL is used, and no declared bound: rows may lie beyond one.

Claim: every row that the query aggregates is in one of the periods returned. Why: a row comes from one unit in one
period, which is the value of `per` on any table that takes part in it, and every day that passes the tests is tried.
A mistake here would lose rows but leak none, as the kernel reads only the periods that it charges.
Checked by: tests/jobs/test_periods.py.
"""

from collections.abc import Sequence
from datetime import date

import polars as pl
from sqlglot import exp

from plb_sql.candidates import origin_of, passing_range
from plb_sql.facts import Kind
from plb_sql.row_facts import RowFacts, may_hold
from plb_sql.trees import Leaf, evaluate, leaf_of, leaf_value, leaves

MAX_PERIODS = 400
_MAX_DAYS = 100 * 366
_TEMPORAL = (Kind.DATE, Kind.TIMESTAMP)
_OF_THE_DAY = (exp.Year, exp.Quarter, exp.Month, exp.Week, exp.Day, exp.DayOfMonth, exp.DayOfWeek, exp.DayOfYear)
_WITH_A_UNIT = (exp.DateTrunc, exp.TimestampTrunc, exp.Extract)
_WHOLE_DAYS = ("year", "quarter", "month", "week", "day")


def periods_kept_to(pers: Sequence[exp.Expr | None], facts: RowFacts) -> frozenset[date] | None:
    """`pers` has `per` for each use of a private table. None if they cannot be listed, or are too many."""
    tests = list(map(facts.written_out, facts.tests))
    found: list[set[date] | None] = []
    for per in pers:
        periods, may_be_absent = (None, True) if per is None else _periods(per, tests)
        if periods is not None and not may_be_absent:
            found = [periods]
            break
        found.append(periods)
    union = frozenset().union(*filter(None, found))
    return union if None not in found and 0 < len(union) <= MAX_PERIODS else None


def _periods(per: exp.Expr, tests: Sequence[exp.Expr]) -> tuple[set[date] | None, bool]:
    """One table's periods, and whether a row may lack it, as on one side of a union, where its columns are NULL."""
    leaf, value = next(leaves(per), None), evaluate(per)
    if leaf is None or leaf.value.facts.kind not in _TEMPORAL or value.facts.kind not in _TEMPORAL:
        return None, True
    tests = [test for test in tests if any(each.identity == leaf.identity for each in leaves(test))]
    if not tests or not _follows_the_day(per, leaf):
        return None, True
    name, dtype = leaf.value.expr.meta.output_name(), leaf.value.facts.dtype
    low, high = passing_range(leaf, tests)
    ends = pl.Series([low, high], dtype=dtype).cast(pl.Date)
    days = pl.date_range(ends[0] or date.min, ends[1] or date.max, eager=True).cast(dtype).to_frame(name)
    days = days.filter(may_hold(tests, lambda node: _follows_the_day(node, leaf), leaf_value))
    if days.height > _MAX_DAYS:
        return None, True
    null = days.clear(1).filter(may_hold(tests, lambda node: origin_of(node) == leaf.identity, leaf_value))
    values = pl.concat([days, null]).with_columns(__period=value.expr)["__period"].drop_nulls().unique()
    are_dates = (values.cast(pl.Date).cast(values.dtype) == values).all()
    return set(values.cast(pl.Date)) if are_dates else None, bool(null.height)


def _follows_the_day(tree: exp.Expr, leaf: Leaf) -> bool:
    """Whether a tree is made from this column alone, and is the same at every time of a day."""
    if origin_of(tree) != leaf.identity:
        return False
    return leaf.value.facts.kind is Kind.DATE or all(_drops_the_time(use) for use in tree.walk() if leaf_of(use))


def _drops_the_time(use: exp.Expr) -> bool:
    node = use.parent
    while isinstance(node, exp.Paren):
        node = node.parent
    if isinstance(node, _WITH_A_UNIT):
        return node.text("this" if isinstance(node, exp.Extract) else "unit").lower() in _WHOLE_DAYS
    return (
        isinstance(node, _OF_THE_DAY)
        or (isinstance(node, exp.Is) and isinstance(node.expression, exp.Null))
        or (isinstance(node, exp.Cast) and node.to.is_type("date"))
    )
