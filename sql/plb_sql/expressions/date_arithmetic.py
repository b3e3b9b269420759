"""Intervals and differences, and + and - for every kind."""

import operator
import re
from functools import partial, reduce

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.expressions.arithmetic import combine, divide, divide_whole, negative
from plb_sql.expressions.conversions import MOMENTS, day, in_calendar, mismatch, moment, number, position, timestamp
from plb_sql.expressions.rounding import to_digits
from plb_sql.expressions.rules import Form, Rules, ScalarFunction, Visit, check_slots, constant_text
from plb_sql.expressions.spans import DAY, EVERYTHING, is_finite
from plb_sql.expressions.term import Term, derive, image, literal, monotonic
from plb_sql.expressions.time_units import (
    MICROSECONDS,
    MONTHS,
    duration_name,
    month_number,
    months_later,
    months_since,
    periods_since,
)
from plb_sql.facts import Kind

Interval = list[tuple[Term, str]]
"""Counts of units, with months and years first."""


def read_interval(node: exp.Expr, visit: Visit) -> Interval | None:
    """The interval that a node spells, if it spells one."""
    if isinstance(node, exp.Paren):
        return read_interval(node.this, visit)
    if isinstance(node, exp.ToDays):
        return [(_whole(visit(node.this)), "day")]
    if isinstance(node, exp.Mul):
        for factor, other in ((node.this, node.expression), (node.expression, node.this)):
            if isinstance(other, exp.Interval) and (parts := read_interval(other, visit)):
                return [(combine(operator.mul, count, _whole(visit(factor))), unit) for count, unit in parts]
    if not isinstance(node, exp.Interval):
        return None
    check_slots(node, "this unit")
    if node.unit:
        return [(_whole(visit(node.this)), duration_name(node.unit.name))]
    spelt, part = constant_text(visit(node.this), "interval"), r"\s*([+-]?[0-9]{1,18})\s*([A-Za-z]+)"
    if not re.fullmatch(f"(?:{part})+\\s*", spelt):
        raise SqlError(f"{spelt!r} cannot be read as an interval.", fix="Write it like INTERVAL '1 year 2 days'.")
    parts = [(literal(int(count)), duration_name(unit)) for count, unit in re.findall(part, spelt)]
    months = sum(count.constant * MONTHS[unit] for count, unit in parts if unit in MONTHS)
    return [(literal(max(-(2**62), min(months, 2**62))), "month")] * bool(months) + [
        p for p in parts if p[1] not in MONTHS
    ]


def _whole(term: Term) -> Term:
    if (term := number(term)).kind is not Kind.INT:
        raise mismatch(term, "a whole number of days or other units")
    return term


def _shift(term: Term, count: Term, unit: str) -> Term:
    if unit in MONTHS:
        return _shift_months(term, combine(operator.mul, count, literal(MONTHS[unit])))
    width = MICROSECONDS[unit]
    if term.kind is Kind.DATE and width % DAY == 0:
        width //= DAY
    else:
        term = timestamp(term)
    steps = combine(operator.add, position(term), combine(operator.mul, count, literal(width)))
    return derive(term.kind, lambda x: in_calendar(x, term.kind), steps, span=steps.span, repeats=True)


def _shift_months(term: Term, months: Term) -> Term:
    def build(x: pl.Expr, count: pl.Expr) -> pl.Expr:
        return in_calendar(months_later(x, count).to_physical(), term.kind)

    span = EVERYTHING
    if is_finite(months.span) and max(map(abs, months.span)) < 2**62:
        earliest, latest = (pl.lit(int(end), pl.Int64) for end in months.span)
        # Cutting a month short can swap the order of two times of day, so timestamps get a day's margin.
        margin = DAY if term.kind is Kind.TIMESTAMP else 0
        span = (
            image(lambda x: build(x, earliest), term)[0] - margin,
            image(lambda x: build(x, latest), term)[1] + margin,
        )
    return derive(term.kind, build, term, months, span=span, repeats=True)


def _plus(node: exp.Add | exp.Sub | exp.DateAdd, visit: Visit) -> Term:
    first, second, subtract = node.this, node.expression, isinstance(node, exp.Sub)
    if isinstance(first, exp.Interval) and not subtract:
        first, second = second, first
    left = visit(first)
    if (interval := read_interval(second, visit)) is not None:
        left = moment(left)
        for count, unit in interval:
            left = _shift(left, negative(count) if subtract else count, unit)
        return left
    if subtract and (bucket := _bucket(left, second.unnest(), visit)):
        return bucket
    return _minus(left, visit(second)) if subtract else _add(left, visit(second))


def _bucket(term: Term, taken: exp.Expr, visit: Visit) -> Term | None:
    """`x - x % 20` on floats, spelt so that its buckets can be listed."""
    if term.kind is not Kind.FLOAT or not isinstance(taken, exp.Mod) or not isinstance(taken.expression, exp.Literal):
        return None
    width = number(visit(taken.expression))
    # Visiting an operand that then proves to differ, and so again, would double the work at each level.
    if (
        taken.this.find(exp.Mod)
        or width.kind is not Kind.INT
        or not width.constant
        or not visit(taken.this).expr.meta.eq(term.expr)
    ):
        return None
    return combine(operator.mul, to_digits(pl.Expr.truncate, divide(term, width)), width)


def _add(left: Term, right: Term) -> Term:
    if right.kind is Kind.DATE:
        left, right = right, left
    if left.kind is Kind.DATE:
        return _shift(left, _whole(right), "day")
    if Kind.TIMESTAMP in (left.kind, right.kind):
        raise SqlError("Only an interval can be added to a timestamp.", fix="Write it like + INTERVAL 1 DAY.")
    return combine(operator.add, left, right)


def _minus(left: Term, right: Term) -> Term:
    if left.kind not in MOMENTS and right.kind not in MOMENTS:
        return combine(operator.sub, left, right)
    if right.kind not in (*MOMENTS, Kind.TEXT):
        return _add(left, negative(right))
    if Kind.TIMESTAMP in (moment(left).kind, moment(right).kind):
        raise SqlError("The difference of timestamps has no unit.", fix="Use date_diff('second', earlier, later).")
    return combine(operator.sub, position(day(left)), position(day(right)))


def _boundaries(end: Term, start: Term, unit: Term) -> Term:
    """date_diff: the boundaries crossed, except that DuckDB counts whole weeks."""
    name = duration_name(constant_text(unit, "unit"))
    if name in MONTHS:
        return combine(operator.sub, months_since(end, MONTHS[name]), months_since(start, MONTHS[name]))
    if name in ("day", "week"):
        days = _minus(day(end), day(start))
        return days if name == "day" else divide_whole(days, literal(7))
    return combine(operator.sub, periods_since(end, MICROSECONDS[name]), periods_since(start, MICROSECONDS[name]))


def elapsed(unit: Term, start: Term, end: Term) -> Term:
    """date_sub: the whole units that have passed."""
    name, start, end = duration_name(constant_text(unit, "unit")), timestamp(start), timestamp(end)
    if name in MICROSECONDS:
        return divide_whole(combine(operator.sub, position(end), position(start)), literal(MICROSECONDS[name]))
    low, high = _boundaries(end, start, literal("month")).span
    span = (low - (low > 0), high + (high < 0))
    return divide_whole(derive(Kind.INT, _whole_months, start, end, span=span, repeats=True), literal(MONTHS[name]))


def _whole_months(start: pl.Expr, end: pl.Expr) -> pl.Expr:
    early, late = pl.min_horizontal(start, end), pl.max_horizontal(start, end)
    months = month_number(late) - month_number(early)
    whole = months - (months_later(early, months) > late).cast(pl.Int64)
    return whole * (end.to_physical() - start.to_physical()).sign()


def as_durations(first: exp.Expr, second: exp.Expr, visit: Visit) -> list[Term] | None:
    """For `a - b` beside an interval, both in microseconds."""
    intervals = [read_interval(side, visit) for side in (first, second)]
    if not any(intervals):
        return None
    lengths = []
    for side, interval in zip((first.unnest(), second.unnest()), intervals, strict=True):
        if interval and all(unit in MICROSECONDS for _, unit in interval):
            parts = [combine(operator.mul, count, literal(MICROSECONDS[unit])) for count, unit in interval]
            lengths.append(reduce(partial(combine, operator.add), parts))
        elif isinstance(side, exp.Sub) and read_interval(side.expression, visit) is None:
            end, start = (position(timestamp(visit(each))) for each in (side.this, side.expression))
            lengths.append(combine(operator.sub, end, start))
        else:
            reason = "Only a difference of times can be compared with an interval, of weeks or shorter units."
            raise SqlError(reason, fix="Write later > earlier + INTERVAL 1 MONTH.")
    return lengths


def _from_seconds(term: Term) -> Term:
    steps = combine(operator.mul, term, literal(MICROSECONDS["second"]))
    return monotonic(Kind.TIMESTAMP, lambda x: in_calendar(x.round(), Kind.TIMESTAMP), steps, repeats=True)


RULES: Rules = {
    exp.Add: Form(_plus),
    exp.Sub: Form(_plus),
    exp.DateAdd: Form(_plus),
    exp.DateDiff: ScalarFunction(_boundaries, "this expression unit", "date_part_boundary"),
    "date_sub": ScalarFunction(elapsed),
    "datesub": ScalarFunction(elapsed),
    exp.UnixToTime: ScalarFunction(_from_seconds, "this"),
}
