"""The outermost block as a `Query`: the keys and aggregates to measure, and what is done with them after the noise."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import polars as pl
from sqlglot import exp

from plb_sql import unmatched
from plb_sql.absent_groups import is_id
from plb_sql.blocks import QueryBlock, SelectItem
from plb_sql.calls import TEMPORAL, WEIGHTED, Call, first_aggregate, is_aggregate, is_grouping, read_call
from plb_sql.distinct_sums import as_distinct_counts
from plb_sql.errors import SqlError, blaming
from plb_sql.exact import as_counted
from plb_sql.expressions.arithmetic import quotient
from plb_sql.expressions.translate import as_number, condition, translate
from plb_sql.facts import PERIOD, Facts, Kind, Table, Value
from plb_sql.grouping import GroupingSets, ungrouped_refusal
from plb_sql.keys import make_key, most_values, sortable
from plb_sql.limits import MAX_ID_BUCKETS
from plb_sql.periods import periods_kept_to
from plb_sql.possible_keys import possible_keys
from plb_sql.pushdown import through_lookups
from plb_sql.query import (
    Aggregate,
    Argument,
    Condition,
    Function,
    Key,
    Ordering,
    Output,
    Query,
    Rows,
    aggregate_column,
    from_number,
    grouping_column,
    key_column,
    unique_names,
)
from plb_sql.relations import Relation
from plb_sql.row_width import USUAL_ROW_BYTES, require_room, row_size
from plb_sql.steps import private_scans
from plb_sql.structural_zeros import zero_cells
from plb_sql.trees import (
    UNIT_LEAF,
    all_hold,
    evaluate,
    identity,
    leaf_of,
    names_people,
    present_operand,
    referent,
    sources,
    unit_conditions,
    unwrapped,
)
from plb_sql.unit_growth import within_unit_limit
from plb_sql.weights import as_weight, weighted_ratio

_MAX_FLAGS = 62  # GROUPING() packs its flags into an Int64


def to_query(block: QueryBlock, tables: Mapping[str, Table]) -> Query:
    loose = frozenset((table.name, column) for table in tables.values() for column in table.loose_columns)
    grouping, block = _released_grouping(block), as_distinct_counts(block)
    cells = _Cells(grouping, block.relation, loose)
    outputs = [cells.output(item) for item in block.items]
    having = cells.all_hold(block.having)
    sorts = [(translate(sort.tree, cells.as_printed), sort) for sort in block.order]
    order = [Ordering(sortable(value), sort.descending, sort.nulls_last) for value, sort in sorts if value.columns]
    if not cells.keys and not cells.aggregates:
        raise SqlError("This query asks nothing about the table.", fix="Select an aggregate.", node=block.node)
    relation = block.relation
    evaluated = [*relation.evaluated, *grouping.keys, *cells.measured]
    require_room(evaluated, relation.fan_out)
    relation, notes = within_unit_limit(relation, evaluated)
    relation = replace(relation, build=through_lookups(relation.build))
    periods = periods_kept_to(relation.pers, relation.facts)
    needed = sources(evaluated)
    reads = {name: frozenset(c for table, c in needed if table == name) for name in sorted(relation.private_tables)}
    scans = [(scan.table, () if scan.limited else scan.tests) for scan in private_scans(relation.build)]
    is_public = all(key.public is not None for key in cells.keys)
    shared = {name.lower() for each in tables.values() if each.public_rows is not None for name in each.columns}
    ids = [tree for key in grouping.keys if is_id(tree := relation.facts.written_out(key), shared)]
    growth = relation.fan_out.lone_peak * -(-row_size(evaluated)[0] // USUAL_ROW_BYTES)
    return Query(
        text="",
        rows=Rows(relation.identity, reads, relation.build, relation.max_rows, scans, growth, periods),
        keys=cells.keys,
        grouping_sets=grouping.sets,
        aggregates=tuple(cells.aggregates),
        outputs=tuple(_uniquely_named(outputs)),
        having=having,
        order=tuple(order),
        distinct=block.distinct,
        limit=block.limit,
        offset=block.offset,
        notes=tuple(notes),
        stages=relation.stages,
        may_have_empty_groups=is_public and bool(cells.keys and cells.aggregates) and relation.unmatched is None,
        open_ids=frozenset(column for _, column in sources(ids)),
        zeros=partial(zero_cells, cells.keys, grouping.keys, relation.facts) if relation.facts.zeros else None,
        trusts_max_rows=any(each.unit and each.max_rows for each in tables.values() if each.name in reads),
    )


def _released_grouping(block: QueryBlock) -> GroupingSets:
    if block.grouping is None:
        for item in block.items:
            evaluate(item.tree)  # a mistyped aggregate is better reported as an unknown function
        raise SqlError(
            "This query would return individual rows; only aggregates can be released.",
            fix="Select aggregates such as COUNT(*) or AVG(x), with GROUP BY for the other columns.",
            node=block.items[0].tree if block.items else block.node,
        )
    return block.grouping


class _Cells:
    """The columns of the noisy table, gathered as the clauses ask for them."""

    def __init__(self, grouping: GroupingSets, relation: Relation, loose: frozenset[tuple[str, str]]) -> None:
        self._loose, self._unmatched = loose, relation.unmatched
        self._by_period = PERIOD in relation.carried
        self.keys = possible_keys(list(map(_key, grouping.keys)), grouping.keys, relation.facts)
        self._key_positions = {identity(tree): position for position, tree in enumerate(grouping.keys)}
        self.aggregates: list[Aggregate] = []
        self.measured: list[exp.Expr] = []
        """The trees that the aggregates evaluate on rows."""
        self._positions: dict[str, int] = {}

    def output(self, item: SelectItem) -> Output:
        calls = filter(_is_measured, item.tree.dfs(prune=_is_measured))
        used = sorted({self._measure(node)[0] for node in calls})
        if used and (column := self._column(unwrapped(item.tree))):
            return Output(item.name, pl.col(column[0]), column[1], tuple(used))
        value = translate(item.tree, self._unrounded if used else self.as_printed)
        expr = as_number(value).expr if used and value.facts.kind in TEMPORAL else value.expr
        is_whole = used and isinstance(node := unwrapped(item.tree), exp.IntDiv) and self._whole_quotient(node)
        return Output(item.name, expr, Kind.INT if is_whole else value.facts.kind, tuple(used))

    def all_hold(self, tests: Sequence[exp.Expr]) -> pl.Expr | None:
        conditions = [condition(test, self.as_printed).expr for test in tests]
        return pl.all_horizontal(conditions).fill_null(False) if tests else None

    def as_printed(self, node: exp.Expr) -> Value | None:
        """HAVING and ORDER BY see whole counts, so that they agree with the table that is shown."""
        return self._resolve(node, whole=node.find_ancestor(exp.DPipe) is not None or not _may_be_huge(node))

    def _unrounded(self, node: exp.Expr) -> Value | None:
        """Arithmetic stays smooth, for the sake of its interval, except where integers mean something else."""
        return self._resolve(node, whole=node.find_ancestor(exp.DPipe) is not None)

    def _whole_quotient(self, node: exp.IntDiv) -> Value | None:
        """As a float, so that a sum need not fit an Int64."""
        if (
            translate(node, lambda part: None if part is node else self._resolve(part, whole=True)).facts.kind
            is not Kind.INT
        ):
            return None
        top, bottom = (as_number(translate(side, self._unrounded)) for side in (node.this, node.expression))
        exact = quotient(top.expr.round(), bottom.expr.round().replace(0.0, None)).truncate()
        return Value(exact, Facts(Kind.FLOAT), top.columns | bottom.columns)

    def _resolve(self, node: exp.Expr, *, whole: bool) -> Value | None:
        if column := self._column(node):
            name, kind = column
            if kind in TEMPORAL or (whole and kind is Kind.INT):
                return Value(from_number(pl.col(name), kind), Facts(kind), frozenset({name}))
            return Value(pl.col(name), Facts(Kind.FLOAT), frozenset({name}))
        if isinstance(node, exp.IntDiv) and not whole and first_aggregate(node):
            return self._whole_quotient(node)
        if is_grouping(node):
            return self._flags(node)
        if (key := self._key_positions.get(identity(node))) is not None:
            return Value(pl.col(key_column(key)), self.keys[key].facts, frozenset({key_column(key)}))
        if leaf_of(node):
            raise ungrouped_refusal(node)
        return None

    def _column(self, node: exp.Expr) -> tuple[str, Kind] | None:
        """The name and kind of an aggregate's column."""
        if _is_measured(node):
            position, kind = self._measure(node)
            return aggregate_column(position), kind
        return None

    def _flags(self, node: exp.Expr) -> Value:
        positions = [self._key_positions.get(identity(argument)) for argument in node.expressions]
        names = [grouping_column(position) for position in positions if position is not None]
        if not 0 < len(names) == len(positions) <= _MAX_FLAGS:
            raise SqlError(f"GROUPING takes 1 to {_MAX_FLAGS} group keys.", fix="Name keys of GROUP BY.", node=node)
        bits = pl.sum_horizontal(pl.col(name) * 2**power for power, name in enumerate(reversed(names)))
        return Value(bits, Facts(Kind.INT, (0, 2 ** len(names) - 1)), frozenset(names))

    def _measure(self, node: exp.Expr) -> tuple[int, Kind]:
        """An aggregate's position, and the kind of its result."""
        call = weighted_ratio(node) or self._counting_people(read_call(node))
        position = self._positions.setdefault(call.identity, len(self.aggregates))
        if position == len(self.aggregates):
            _require_nothing_added(call, self._unmatched, node)
            arguments = tuple(
                replace(_argument(call, tree), is_loose=bool(sources([tree]) & self._loose)) for tree in call.arguments
            )
            if call.function in WEIGHTED:
                arguments = arguments[0], as_weight(arguments[1])
            self.aggregates.append(Aggregate(call.function, arguments, _filter(call), call.quantile))
            self.measured += [*call.arguments, *call.tests]
        arguments = self.aggregates[position].arguments
        return position, call.result_kind(arguments[0].kind if arguments else Kind.INT)

    def _counting_people(self, call: Call) -> Call:
        present = unit_conditions(call.arguments[0]) if call.function is Function.COUNT_DISTINCT else None
        if present is None:
            return call
        tests = (*call.tests, *present)
        if self._by_period:  # a person is then several units
            return Call(Function.COUNT_DISTINCT, (UNIT_LEAF.tree("unit"),), tests)
        return Call(Function.COUNT_UNITS, (), tests)


def _is_measured(node: exp.Expr) -> bool:
    return is_aggregate(node) or weighted_ratio(node) is not None


def _require_nothing_added(call: Call, rows: pl.DataFrame | None, node: exp.Expr) -> None:
    if (rows := unmatched.passing(rows, call.tests)) is not None:
        is_sum = call.function is Function.SUM
        if not any(unmatched.is_always_null(rows, each, or_zero=is_sum) for each in call.arguments):
            raise unmatched.refusal(node)


def _may_be_huge(node: exp.Expr) -> bool:
    """Whether it holds a sum, which can outgrow an Int64 and so stays a float."""
    return isinstance(node, exp.IntDiv | exp.Filter | exp.Sum) and node.find(exp.Sum) is not None


def _key(tree: exp.Expr) -> Key:
    with blaming(tree):
        key = make_key(evaluate(tree), identity(tree))
    is_owned = referent(tree) or unit_conditions(tree) is not None
    if is_owned or (names_people(tree) and (key.public is None or len(key.public) > MAX_ID_BUCKETS)):
        raise SqlError(
            "Grouping the result by the unit, by a key of its rows or by too fine a bucket would single out people.",
            fix="Use buckets such as hash(unit) % 10, or group by the unit in a subquery and aggregate its rows: "
            "SELECT n, COUNT(*) FROM (SELECT COUNT(*) AS n FROM t GROUP BY unit) GROUP BY n.",
            node=tree,
        )
    for division in tree.find_all(exp.IntDiv) if key.public is None and key.facts.kind is Kind.FLOAT else ():
        if evaluate(division).facts.kind is Kind.FLOAT:
            reason = "On floats // does not round, so nearly every row would be a group of its own."
            raise SqlError(reason, fix="Write floor(x / width), as in floor(amount / 20) * 20.", node=division)
    return key


def _argument(call: Call, tree: exp.Expr) -> Argument:
    text = unwrapped(tree).sql("duckdb", comments=False)
    if call.function is Function.COUNT_DISTINCT:
        value = evaluate(tree)
        return Argument(identity(tree), text, as_counted(value), value.facts.kind, None, most_values(tree))
    if unit_conditions(tree) is not None or (names_people(tree) and not _is_indicator(evaluate(tree).facts)):
        raise SqlError(
            f"{call.function.upper()} of the unit would describe people's ids.",
            fix="To count people, use COUNT(DISTINCT unit).",
            node=tree,
        )
    number, kind = call.number(tree)
    match number.facts.bounds:
        case (int() | float() as low, int() | float() as high):
            return Argument(identity(tree), text, number.expr, kind, (float(low), float(high)))
    if number.columns:
        return Argument(identity(tree), text, number.expr, kind, None)
    if number.facts.values:
        raise SqlError("This is infinite in every row.", fix="Check it for a division by zero.", node=tree)
    return Argument(identity(tree), text, number.expr, kind, (0.0, 0.0))  # always NULL, so there are none to find


def _is_indicator(facts: Facts) -> bool:
    return facts.kind is Kind.BOOL or (facts.values is not None and len(facts.values) <= 2)


def _filter(call: Call) -> Condition | None:
    if not call.tests:
        return None
    present = present_operand(call.tests[0]) if len(call.tests) == 1 else None
    return Condition(call.tests_identity, all_hold(call.tests), identity(present) if present else None)


def _uniquely_named(outputs: list[Output]) -> Iterator[Output]:
    names = unique_names([(output.name, bool(output.aggregates)) for output in outputs])
    return (replace(output, name=name) for output, name in zip(outputs, names, strict=True))
