"""Window functions over one unit's rows, in a subquery.

Claim: a row's value depends on its own unit's rows alone, whatever their order.
Why: PARTITION BY must hold the unit and its period, and `Extend` breaks ties by the rows' contents.
"""

from dataclasses import replace

import polars as pl
from sqlglot import exp

from plb_sql.blocks import QueryBlock, SelectItem
from plb_sql.calls import COUNTS, TEMPORAL, read_call, refuse_aggregates
from plb_sql.errors import SqlError, allow_only, blaming
from plb_sql.exact import GroupInputs, any_or_all, clamped, exact_total, ordering
from plb_sql.expressions.arithmetic import quotient
from plb_sql.expressions.conversions import floating, number, timestamp
from plb_sql.expressions.rules import constant_int
from plb_sql.expressions.term import as_term
from plb_sql.expressions.translate import translate
from plb_sql.facts import Facts, Kind, Value
from plb_sql.keys import canonical
from plb_sql.parameters import MissingParameter
from plb_sql.query import Function, Ordering
from plb_sql.relations import Relation
from plb_sql.row_facts import least_of
from plb_sql.row_frames import Frame, Framed, FrameEnd, Reduction
from plb_sql.row_width import width
from plb_sql.steps import Extend
from plb_sql.trees import (
    Role,
    Sort,
    all_hold,
    choice,
    computed,
    evaluate,
    frame_columns,
    identity,
    is_owned,
    is_unit,
    leaf_value,
    leaves,
    marker,
    names_people,
    placed_at,
    read_sorts,
)

PERIOD_FIX = "or run one period at a time, with --period, or `period` in a job file."
_RANKS = (exp.RowNumber, exp.Rank, exp.DenseRank, exp.Ntile, exp.PercentRank, exp.CumeDist)
_PLACES: dict[type[exp.Expr], int] = {exp.FirstValue: 0, exp.NthValue: 0, exp.LastValue: -1}
_REDUCTIONS: dict[Function, Reduction] = {
    Function.COUNT: "count",
    Function.SUM: "sum",
    Function.AVG: "mean",
    Function.MIN: "min",
    Function.MAX: "max",
}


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
    allow_only(window, "this", "partition_by", "order", "spec", "over")
    partition = window.args.get("partition_by") or []
    relation.require_matched(window)
    _require_one_unit(relation, partition)
    inputs = GroupInputs(list(relation.carried))
    for tree in partition:
        if not is_unit(tree):
            inputs.keys.append(inputs.of_rows(canonical(evaluate(tree))).meta.output_name())
    sorts = read_sorts(window.args.get("order"))
    order = [ordering(sort, inputs) for sort in sorts]
    function = window.this.copy()
    column: pl.Expr | Framed
    if needs_frame(window):
        frame = _frame(window.args.get("spec"), sorts, order, inputs)
        column, facts, arguments = _framed(function, frame, relation.max_rows, inputs)
        order = [*(Ordering(pl.col(key), False, True) for key in inputs.keys), *order]
    else:
        value, arguments = _value(function, [each.expr for each in order], relation.max_rows, inputs)
        column, facts = value.expr, value.facts
    identified = f"window({relation.identity},{identity(window)})"
    role = Role.FROM_UNIT if any(map(names_people, arguments)) else Role.DATA
    name, leaf = computed(identified, Value(pl.lit(None), facts), role, width(window.this))
    leaf = replace(leaf, least_of=least_of(function, relation.facts), made_from=function)
    build = Extend(relation.build, inputs.columns, tuple(order), name, column, siblings)
    extended = replace(relation, build=build, identity=identified, evaluated=(*relation.evaluated, window))
    return extended, leaf.tree(window.sql("duckdb"))


def _require_one_unit(relation: Relation, partition: list[exp.Expr]) -> None:
    if not any(map(is_owned, partition)):
        raise SqlError(
            "This window function lets one person's rows change other people's values.",
            fix="Start it with PARTITION BY the unit, or apply it to aggregates, as in SUM(COUNT(*)) OVER (). "
            "Across people, NTILE, PERCENT_RANK and CUME_DIST work, and aggregates with no ORDER BY.",
        )
    if not relation.keeps_to_a_period(partition):
        raise MissingParameter(
            "Each period of a person is protected apart, and this window would reach across periods.",
            fix=f"Also partition by the `unit.per` expression, {PERIOD_FIX}",
        )


def needs_frame(window: exp.Window) -> bool:
    function = window.this.this if isinstance(window.this, exp.IgnoreNulls | exp.RespectNulls) else window.this
    if isinstance(function, (*_RANKS, exp.Lag, exp.Lead)):
        return False
    return isinstance(function, tuple(_PLACES)) or bool(window.args.get("order") or window.args.get("spec"))


def _value(
    function: exp.Expr, order: list[pl.Expr], most: int | None, inputs: GroupInputs
) -> tuple[Value, list[exp.Expr]]:
    """The column, for rows that are in order, and the trees whose values it shows."""
    if isinstance(function, _RANKS):
        return _ranked(function, order, most, inputs), []
    if isinstance(function, exp.IgnoreNulls) and isinstance(function.this, exp.Lag | exp.Lead):
        fix = "Use LAST_VALUE(x IGNORE NULLS) with ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING."
        raise SqlError("LAG and LEAD do not take IGNORE NULLS.", fix=fix)
    if isinstance(function, exp.Lag | exp.Lead):
        allow_only(function, "this", "offset", "default")
        refuse_aggregates(function.this, "a window over rows")
        offset, default = function.args.get("offset"), function.args.get("default")
        steps = constant_int(as_term(evaluate(offset)), "offset") if offset else 1
        steps = steps if isinstance(function, exp.Lag) else -steps
        # Either branch of a choice between the two has the type and the facts of both.
        either = [choice(marker("")[1], function.this, default)] if default else []
        value = evaluate(either[0] if either else function.this)
        own, other = (_branch(either[0], side) for side in (True, False)) if either else (value, value)
        shifted = inputs.of_rows(canonical(own)).shift(steps).over(inputs.keys)
        if default:
            is_there = inputs.of_rows(pl.lit(True)).shift(steps).over(inputs.keys)
            shifted = pl.when(is_there).then(shifted).otherwise(inputs.of_rows(canonical(other)))
        return Value(shifted, value.facts), [function.this, *filter(None, [default])]
    call = any_or_all(function) or read_call(function)
    total = exact_total(call, most, inputs)
    return Value(total.expr.over(inputs.keys), total.facts), [] if call.function in COUNTS else list(call.arguments)


def _branch(either: exp.Expr, side: bool) -> Value:
    test = either.args["ifs"][0].this
    given = Value(pl.lit(side), Facts(Kind.BOOL))
    return translate(either, lambda node: given if node is test else leaf_value(node))


def _frame(spec: exp.Expr | None, sorts: list[Sort], order: list[Ordering], inputs: GroupInputs) -> Frame:
    spec = spec or exp.WindowSpec(kind="RANGE", start="UNBOUNDED", start_side="PRECEDING")
    allow_only(spec, "kind", "start", "start_side", "end", "end_side")
    unit, ends, ranged = spec.text("kind").upper(), [], None
    for name, wrong_way in (("start", "FOLLOWING"), ("end", "PRECEDING")):
        size, side = spec.args.get(name) or "CURRENT ROW", spec.text(f"{name}_side").upper()
        if isinstance(size, str):
            if size.upper() == "UNBOUNDED" and side == wrong_way:
                raise SqlError("This window's frame is not valid.", fix="Write its start before its end.")
            ends.append(FrameEnd(None if size.upper() == "UNBOUNDED" else 0))
        elif unit != "RANGE":
            steps = constant_int(as_term(evaluate(size)), "size of a frame")
            ends.append(FrameEnd(-steps if side == "PRECEDING" else steps))
        elif len(sorts) != 1 or any(leaves(size)):
            raise SqlError("RANGE takes a constant size, and one expression in ORDER BY.", fix="Or count in ROWS.")
        else:
            move = exp.Sub if (side == "PRECEDING") != sorts[0].descending else exp.Add
            moved = move(this=exp.paren(sorts[0].tree), expression=size.copy())
            widened = _widest(sorts[0].tree, spec), _widest(moved, spec)
            ranged, target = (inputs.of_rows(canonical(each)).meta.output_name() for each in widened)
            ends.append(FrameEnd(0, target))
    names = [each.expr.meta.output_name() for each in order]
    return Frame(tuple(inputs.keys), names, unit, ends[0], ends[1], ranged, bool(sorts) and sorts[0].descending)


def _widest(tree: exp.Expr, spec: exp.Expr) -> Value:
    """An order's value, in the one type that holds it at both ends of a RANGE."""
    term = as_term(evaluate(tree))
    if term.kind in TEMPORAL:
        return timestamp(term)
    sizes = [evaluate(size) for size in (spec.args.get("start"), spec.args.get("end")) if isinstance(size, exp.Expr)]
    return number(term) if all(size.facts.kind is Kind.INT for size in sizes) else floating(term)


def _framed(
    function: exp.Expr, frame: Frame, most: int | None, inputs: GroupInputs
) -> tuple[Framed, Facts, list[exp.Expr]]:
    """The column, its facts, and the trees whose values it shows."""
    bare = function.this if isinstance(function, exp.IgnoreNulls | exp.RespectNulls) else function
    if type(bare) in _PLACES:
        allow_only(bare, "this", "offset")
        refuse_aggregates(bare.this, "a window over rows")
        value, offset = evaluate(bare.this), bare.args.get("offset")
        nth = max(constant_int(as_term(evaluate(offset)), "place") - 1, 0) if offset else _PLACES[type(bare)]
        cells = inputs.of_rows(canonical(value)).meta.output_name()
        is_skipping = isinstance(function, exp.IgnoreNulls)
        return Framed(frame, "nth", cells, value.facts.dtype, nth, is_skipping), value.facts, [bare.this]
    call = any_or_all(function) or read_call(function)
    if call.function not in _REDUCTIONS:
        raise SqlError(
            "Over rows, a running or framed aggregate must be COUNT, SUM, AVG, MIN, MAX, BOOL_OR or BOOL_AND.",
            fix="Leave out ORDER BY and the frame to aggregate the whole partition.",
        )
    facts = exact_total(replace(call, tests=(*call.tests, exp.true())), most, GroupInputs([])).facts
    value = evaluate(call.arguments[0] if call.arguments else exp.true())
    if value.facts.kind is Kind.CATEGORY and facts.kind is Kind.CATEGORY:
        value = Value(value.expr.cast(pl.String), Facts(Kind.TEXT))
    elif call.arguments and value.facts.kind is not facts.kind:
        value = call.number(call.arguments[0])[0]
    elif call.function is Function.AVG and facts.kind in TEMPORAL:
        raise SqlError("A running mean needs a number.", fix="Use a difference, such as date_diff('day', a, b).")
    cells = inputs.of_rows(pl.when(all_hold([*call.tests, exp.true()])).then(clamped(value))).meta.output_name()
    return Framed(frame, _REDUCTIONS[call.function], cells, facts.dtype), facts, list(call.arguments)


def _ranked(function: exp.Expr, order: list[pl.Expr], most: int | None, inputs: GroupInputs) -> Value:
    allow_only(function, *["this"] * isinstance(function, exp.Ntile))
    size, place = pl.len().cast(pl.Int64), pl.int_range(1, pl.len() + 1, dtype=pl.Int64)
    differs = pl.any_horizontal(place == 1, *(key.ne_missing(key.shift()) for key in order))
    rank, facts = (differs * place).cum_max(), Facts(Kind.INT, (1, most) if most else None)
    match function:
        case exp.RowNumber():
            rank = place
        case exp.DenseRank():
            rank = differs.cast(pl.Int64).cum_sum()
        case exp.Ntile():
            tiles = max(constant_int(as_term(evaluate(function.this or exp.Null())), "number of tiles"), 1)
            each, larger = size // tiles, size % tiles
            later = larger + (place - 1 - larger * (each + 1)) // each.clip(1)
            rank = 1 + pl.when(place <= larger * (each + 1)).then((place - 1) // (each + 1)).otherwise(later)
            facts = Facts(Kind.INT, (1, tiles))
        case exp.PercentRank() | exp.CumeDist():
            last = pl.when(differs.shift(-1, fill_value=True)).then(place).backward_fill()
            part, whole = (last, size) if isinstance(function, exp.CumeDist) else (rank - 1, (size - 1).clip(1))
            share = quotient(part.over(inputs.keys).cast(pl.Float64), whole.over(inputs.keys))
            return Value(share, Facts(Kind.FLOAT, (0.0, 1.0)))
    return Value(rank.over(inputs.keys), facts)
