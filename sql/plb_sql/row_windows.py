"""Window functions over one unit's rows, in a subquery.

Claim: a row's value depends on its own unit's rows alone, whatever their order.
Why: PARTITION BY must hold the unit and its period, and `Extend` breaks ties by the rows' contents.
"""

from dataclasses import replace

import polars as pl
from sqlglot import exp

from plb_sql.blocks import QueryBlock, SelectItem
from plb_sql.calls import COUNTS, read_call, refuse_aggregates
from plb_sql.errors import SqlError, allow_only, blaming
from plb_sql.exact import GroupInputs, any_or_all, exact_total, ordering
from plb_sql.expressions.rules import constant_int
from plb_sql.expressions.term import as_term
from plb_sql.facts import Facts, Kind, Value
from plb_sql.keys import canonical
from plb_sql.relations import Relation
from plb_sql.row_width import width
from plb_sql.steps import Extend
from plb_sql.trees import (
    Role,
    computed,
    evaluate,
    frame_columns,
    identity,
    is_owned,
    is_unit,
    names_people,
    placed_at,
    read_sorts,
)

PERIOD_FIX = "or run one period at a time, with `period` in a job file."


def with_row_windows(block: QueryBlock) -> QueryBlock:
    """An ungrouped block in which each window has become a column, and QUALIFY has been applied."""
    relation = block.relation
    columns: dict[str, exp.Expr] = {}

    def as_column(node: exp.Expr) -> exp.Expr:
        nonlocal relation
        if not isinstance(node, exp.Window):
            return node
        if identity(node) not in columns:
            with blaming(node):
                relation, columns[identity(node)] = _extended(relation, node, frame_columns(columns.values()))
        return placed_at(node, columns[identity(node)])

    items = tuple(SelectItem(item.name, item.tree.transform(as_column)) for item in block.items)
    tests = [test.transform(as_column) for test in block.qualify]
    return replace(block, relation=relation.where(tests), items=items, qualify=())


def _extended(relation: Relation, window: exp.Window, siblings: frozenset[str]) -> tuple[Relation, exp.Expr]:
    allow_only(window, "this", "partition_by", "order", "over")
    partition = window.args.get("partition_by") or []
    _require_one_unit(relation, partition)
    inputs = GroupInputs(list(relation.carried))
    for tree in partition:
        if not is_unit(tree):
            inputs.keys.append(inputs.of_rows(canonical(evaluate(tree))).meta.output_name())
    sorts = read_sorts(window.args.get("order"))
    order = [ordering(sort, inputs) for sort in sorts]
    value, arguments = _value(window.this.copy(), [each.expr for each in order], relation.max_rows, inputs)
    identified = f"window({relation.identity},{identity(window)})"
    role = Role.FROM_UNIT if any(map(names_people, arguments)) else Role.DATA
    name, leaf = computed(identified, value, role, width(window.this))
    build = Extend(relation.build, inputs.columns, tuple(order), name, value.expr, siblings)
    extended = replace(relation, build=build, identity=identified, evaluated=(*relation.evaluated, window))
    return extended, leaf.tree(window.sql("duckdb"))


def _require_one_unit(relation: Relation, partition: list[exp.Expr]) -> None:
    if not any(map(is_owned, partition)):
        raise SqlError(
            "This window function lets one person's rows change other people's values.",
            fix="Start it with PARTITION BY the unit, or apply it to aggregates, as in SUM(COUNT(*)) OVER ().",
        )
    if not relation.keeps_to_a_period(partition):
        raise SqlError(
            "Each period of a person is protected apart, and this window would reach across periods.",
            fix=f"Also partition by the `unit.per` expression, {PERIOD_FIX}",
        )


def _value(
    function: exp.Expr, order: list[pl.Expr], most: int | None, inputs: GroupInputs
) -> tuple[Value, list[exp.Expr]]:
    """The column, for rows that are in order, and the trees whose values it shows."""
    if isinstance(function, exp.RowNumber | exp.Rank | exp.DenseRank):
        allow_only(function)
        return Value(_rank(function, order, inputs), Facts(Kind.INT, (1, most) if most else None)), []
    if isinstance(function, exp.Lag | exp.Lead | exp.FirstValue):
        allow_only(function, "this", "offset")
        refuse_aggregates(function.this, "a window over rows")
        value, offset = evaluate(function.this), function.args.get("offset")
        steps = constant_int(as_term(evaluate(offset)), "offset") if offset else 1
        cells = inputs.of_rows(canonical(value))
        shifted = cells.shift(steps if isinstance(function, exp.Lag) else -steps)
        chosen = cells.first() if isinstance(function, exp.FirstValue) else shifted
        return Value(chosen.over(inputs.keys), value.facts), [function.this]
    if order:
        raise SqlError(
            "Over rows, ORDER BY works in ROW_NUMBER, RANK, DENSE_RANK, LAG, LEAD and FIRST_VALUE only.",
            fix="Leave it out to aggregate the whole partition. For the last value, use FIRST_VALUE with DESC.",
        )
    call = any_or_all(function) or read_call(function)
    total = exact_total(call, most, inputs)
    return Value(total.expr.over(inputs.keys), total.facts), [] if call.function in COUNTS else list(call.arguments)


def _rank(function: exp.Expr, order: list[pl.Expr], inputs: GroupInputs) -> pl.Expr:
    number = pl.int_range(1, pl.len() + 1, dtype=pl.Int64)
    if isinstance(function, exp.RowNumber):
        return number.over(inputs.keys)
    differs = pl.any_horizontal(number == 1, *(key.ne_missing(key.shift()) for key in order)).cast(pl.Int64)
    return (differs.cum_sum() if isinstance(function, exp.DenseRank) else (differs * number).cum_max()).over(
        inputs.keys
    )
