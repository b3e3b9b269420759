"""Exact aggregates over one unit's rows, for GROUP BY inside a subquery.

Claim: each result is the same whatever the order or partitioning of the rows, and no value makes one raise or wrap.
Why: sums are taken in integers on a fixed grid, and everything else is a count, an order statistic or a row-by-row
function of those.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import polars as pl
from sqlglot import exp

from plb_sql.calls import SELECTIONS, TEMPORAL, WEIGHTED, Call, read_call
from plb_sql.errors import SqlError, allow_only
from plb_sql.expressions.categories import is_numeric
from plb_sql.expressions.term import as_term
from plb_sql.facts import Facts, Kind, Value
from plb_sql.keys import canonical, sortable
from plb_sql.query import Function, Ordering, from_number, sort_arguments
from plb_sql.trees import Sort, all_hold, evaluate, not_null, read_sorts

_Kept = Callable[[pl.Expr], pl.Expr]

LIMB = 2.0**90  # leaves room in Int128 for 2^36 rows
_HUGE_TERM = 2**43
"""A million such terms outgrow an Int64."""
_INT_LIMIT = 2**63 - 1


@dataclass
class GroupInputs:
    """The columns added before the grouping, which leave only plain, fast aggregates to do within it."""

    keys: list[str]
    columns: dict[str, pl.Expr] = field(default_factory=dict)

    def of_rows(self, expr: pl.Expr) -> pl.Expr:
        name = f"__input_{len(self.columns)}"
        self.columns[name] = expr
        return pl.col(name)

    def of_groups(self, total: pl.Expr) -> pl.Expr:
        return self.of_rows(total.over(self.keys))


def any_or_all(node: exp.Expr) -> Call | None:
    """BOOL_OR and BOOL_AND, which make sense only where they are exact, as MAX and MIN."""
    if not isinstance(node, exp.LogicalOr | exp.LogicalAnd):
        return None
    extreme = exp.Max if isinstance(node, exp.LogicalOr) else exp.Min
    return read_call(extreme(this=exp.cast(node.this, "boolean")))


@dataclass(frozen=True, eq=False)
class Pick:
    """A value from the first row in some order."""

    tree: exp.Expr
    order: list[Sort]
    needed: list[exp.Expr]
    """A row in which one of these is NULL is passed over."""
    is_commonest: bool = False


def read_pick(node: exp.Expr) -> Pick | None:
    """ARG_MIN, ARG_MAX, ANY_VALUE, MODE, and FIRST or LAST with ORDER BY."""
    if isinstance(node, exp.WithinGroup) and isinstance(node.this, exp.Mode) and len(node.expression.expressions) == 1:
        node = exp.Mode(this=node.expression.expressions[0].this.copy())
    if isinstance(node, exp.Mode) and node.this:
        allow_only(node, "this")
        return Pick(node.this, [], [node.this], is_commonest=True)
    if isinstance(node, exp.ArgMin | exp.ArgMax) and node.this and node.expression:
        allow_only(node, "this", "expression")
        return Pick(
            node.this, [Sort(node.expression, isinstance(node, exp.ArgMax), True)], [node.this, node.expression]
        )
    if isinstance(node, exp.IgnoreNulls) and isinstance(node.this, exp.AnyValue) and (tree := node.this.this):
        return Pick(tree, [], [tree])
    if not isinstance(node, exp.First | exp.Last) or not isinstance(node.this, exp.Order):
        return None
    allow_only(node, "this")
    last = isinstance(node, exp.Last)
    return Pick(
        node.this.this, [Sort(s.tree, s.descending ^ last, s.nulls_last ^ last) for s in read_sorts(node.this)], []
    )


def picked(pick: Pick, inputs: GroupInputs) -> Value:
    """Among rows that tie, the value itself decides."""
    value = evaluate(pick.tree)
    counts = all_hold(map(not_null, pick.needed)) if pick.needed else pl.lit(True)
    cells = inputs.of_rows(pl.when(counts).then(canonical(value)))
    order = [Ordering(inputs.of_rows(counts), True, True), *(ordering(sort, inputs) for sort in pick.order)]
    if pick.is_commonest:
        order.append(Ordering(inputs.of_rows(pl.len().over(*inputs.keys, cells)), True, True))
    by, descending, nulls_last = sort_arguments([*order, Ordering(cells, False, True)])
    return Value(cells.sort_by(by, descending=descending, nulls_last=nulls_last).first(), value.facts)


def ordering(sort: Sort, inputs: GroupInputs) -> Ordering:
    return Ordering(inputs.of_rows(sortable(evaluate(sort.tree))), sort.descending, sort.nulls_last)


def exact_total(call: Call, max_rows: int | None, inputs: GroupInputs) -> Value:
    """An expression for `agg`. `max_rows` may be false in the data, so it gives bounds but no closed set of values."""

    def kept(expr: pl.Expr) -> pl.Expr:
        return inputs.of_rows(pl.when(all_hold(call.tests)).then(expr) if call.tests else expr)

    if call.function in WEIGHTED:
        reason = "Weighted aggregates work on the whole table, not within a person."
        raise SqlError(reason, fix="Write SUM(w * x) / SUM(w) here.", node=call.arguments[0])
    if call.function is Function.COUNT:
        return _count(kept(pl.lit(True)).count(), 0, max_rows) if call.tests else _count(pl.len(), 1, max_rows)
    first = evaluate(call.arguments[0])
    if call.function is Function.COUNT_DISTINCT:
        return _count(kept(as_counted(first)).drop_nulls().n_unique(), 0, max_rows)
    if call.function in SELECTIONS:
        return _selection(call, first, kept)
    numbers = [call.number(argument)[0] for argument in call.arguments]
    if call.function is Function.SUM:
        return _bounded_sum(first if first.facts.kind is Kind.INT else numbers[0], call, kept, max_rows)
    columns = [kept(clamped(number)) for number in numbers]
    if call.function in (Function.AVG, Function.QUANTILE_CONT):
        level = call.quantile
        centre = (
            _mean(columns[0], numbers[0].facts)
            if level is None
            else columns[0].quantile(float(level), "linear").fill_nan(None)
        )
        if first.facts.kind in TEMPORAL:
            return Value(from_number(centre, first.facts.kind), replace(first.facts, values=None))
        return Value(clamped(Value(centre, numbers[0].facts)), Facts(Kind.FLOAT, numbers[0].facts.bounds))
    return _moment(call.function, columns[0], columns[-1], inputs)


def as_counted(value: Value) -> pl.Expr:
    """The argument of COUNT(DISTINCT), which is clamped like any other aggregate's."""
    return clamped(Value(canonical(value), value.facts))


def clamped(value: Value) -> pl.Expr:
    """Also without negative zero, whose place among zeros would depend on the order of the rows."""
    expr = value.expr.clip(*value.facts.bounds) if value.facts.bounds else value.expr
    return pl.when(expr == 0).then(0.0).otherwise(expr) if value.facts.kind is Kind.FLOAT else expr


def _count(rows: pl.Expr, least: int, max_rows: int | None) -> Value:
    return Value(rows.cast(pl.Int64), Facts(Kind.INT, (least, min(max_rows, _INT_LIMIT)) if max_rows else None))


def _selection(call: Call, value: Value, kept: _Kept) -> Value:
    facts = value.facts
    if facts.kind is Kind.CATEGORY:
        if is_numeric(facts):
            return _selection(call, call.number(call.arguments[0])[0], kept)
        column = kept(value.expr.cast(pl.String))
    else:
        column = kept(clamped(value))
    if call.quantile is None:
        chosen = column.min() if call.function is Function.MIN else column.max()
    else:
        rank = (column.count().cast(pl.Float64) * float(call.quantile)).ceil().clip(1).cast(pl.Int64)
        chosen = column.sort(nulls_last=True).get(rank - 1, null_on_oob=True)
    return Value(chosen.cast(facts.dtype, strict=False), facts)


def _bounded_sum(value: Value, call: Call, kept: _Kept, max_rows: int | None) -> Value:
    column = kept(clamped(value))
    kind = call.result_kind(evaluate(call.arguments[0]).facts.kind)
    is_huge = kind is Kind.INT and max(map(abs, as_term(value).span)) > _HUGE_TERM and value.facts.bounds is not None
    if is_huge and _sum_bounds(value.facts, kind, max_rows) is None:
        kind, column = Kind.FLOAT, column.cast(pl.Float64)
    if kind is Kind.INT:
        total = column.cast(pl.Int128).sum().clip(-_INT_LIMIT, _INT_LIMIT).cast(pl.Int64)
    else:
        total = _sum(column, value.facts)
    return Value(pl.when(column.count() > 0).then(total), Facts(kind, _sum_bounds(value.facts, kind, max_rows)))


def _sum_bounds(facts: Facts, kind: Kind, max_rows: int | None) -> tuple[float, float] | None:
    match facts.bounds:
        case (int() | float() as low, int() | float() as high) if max_rows and max_rows <= _INT_LIMIT:
            low, high = min(low, low * max_rows), max(high, high * max_rows)
            if max(-low, high) < (_INT_LIMIT if kind is Kind.INT else LIMB):
                return (int(low), int(high)) if kind is Kind.INT else (low, high)
    return None


def _sum(column: pl.Expr, facts: Facts | None = None) -> pl.Expr:
    """Whole parts and fractions are added apart, as integers. Terms saturate at 2^90; the grid is 2^-90."""
    match facts and facts.bounds:
        case (int() | float() as low, int() | float() as high) if 2**-20 < max(-low, high) < 2**20:
            # One integer is faster than two, and still holds every digit of a term down to 2^-37 of the bounds.
            scale = math.ldexp(LIMB, -math.frexp(max(-low, high))[1])
            return (column * scale).cast(pl.Int128, strict=False).sum().cast(pl.Float64) / scale
    whole, fraction = limbs(column)
    return whole.sum().cast(pl.Float64) + fraction.sum().cast(pl.Float64) / LIMB


def limbs(column: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    term = column.clip(-LIMB, LIMB)
    whole = term.cast(pl.Int128, strict=False)
    return whole, ((term - whole.cast(pl.Float64)) * LIMB).cast(pl.Int128, strict=False)


def _mean(column: pl.Expr, facts: Facts | None = None) -> pl.Expr:
    return (_sum(column, facts) / column.count()).fill_nan(None)


def _moment(function: Function, y: pl.Expr, x: pl.Expr, inputs: GroupInputs) -> Value:
    both = y.is_not_null() & x.is_not_null()
    dy, mean_y = _centred(pl.when(both).then(y), inputs)
    dx, mean_x = (dy, mean_y) if x is y else _centred(pl.when(both).then(x), inputs)
    count, product = dy.count().cast(pl.Float64), _sum(dy * dx)
    sample = int(function in (Function.VAR_SAMP, Function.STDDEV_SAMP, Function.COVAR_SAMP))
    result = product / (count - sample)
    if function in (Function.STDDEV_POP, Function.STDDEV_SAMP):
        result = result.sqrt()
    elif function is Function.CORR:
        result = product / (_sum(dy * dy) * _sum(dx * dx)).sqrt()
    elif function in (Function.REGR_SLOPE, Function.REGR_INTERCEPT):
        slope = product / _sum(dx * dx)
        result = slope if function is Function.REGR_SLOPE else mean_y - slope * mean_x
    defined = (count > sample) & result.is_finite()
    return Value(pl.when(defined).then(result), Facts(Kind.FLOAT, (-1.0, 1.0) if function is Function.CORR else None))


def _centred(column: pl.Expr, inputs: GroupInputs) -> tuple[pl.Expr, pl.Expr]:
    """Deviations from the group's mean, and that mean. Going by the least value, equal values deviate by just zero."""
    finite = inputs.of_rows(column.clip(-LIMB, LIMB))
    shifted = inputs.of_rows(finite - inputs.of_groups(finite.min()))
    return inputs.of_rows(shifted - inputs.of_groups(_mean(shifted))), _mean(finite)
