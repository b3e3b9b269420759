"""Subqueries as rows for an outer query. Each keeps the unit, or is refused."""

from dataclasses import replace

import polars as pl
from sqlglot import exp

from plb_sql.blocks import QueryBlock, SelectItem
from plb_sql.calls import COUNTS, is_aggregate, read_call
from plb_sql.distinct_sums import distinct_total, without_distinct
from plb_sql.errors import SqlError, blaming
from plb_sql.exact import GroupInputs, any_or_all, exact_total, picked, read_pick
from plb_sql.facts import UNIT
from plb_sql.grouping import GroupingSets, plain_grouping, ungrouped_refusal
from plb_sql.keys import canonical
from plb_sql.parameters import MissingParameter
from plb_sql.relations import Relation, known
from plb_sql.row_facts import RowFacts, least_of
from plb_sql.row_width import width
from plb_sql.row_windows import PERIOD_FIX, with_row_windows
from plb_sql.steps import GroupRows, MarkRows, Stack
from plb_sql.trees import (
    Role,
    choice,
    computed,
    evaluate,
    identity,
    is_owned,
    is_unit,
    leaf_of,
    leaves,
    marker,
    names_people,
    not_null,
    placed_at,
    referent,
    unwrapped,
)


def rows_of(block: QueryBlock, alias: str) -> Relation:
    """The block's rows, with its items as their names. ORDER BY alone changes no rows, so it is dropped."""
    if block.mixes_people:
        reason = "This subquery mixes people, so its rows cannot be combined with private rows."
        raise SqlError(reason, fix="Add the unit to its GROUP BY, or aggregate both sides.", node=block.node)
    if block.is_cut:
        raise SqlError(
            "With LIMIT or OFFSET in a subquery, one person's rows decide whether another's are kept.",
            fix="Choose rows with WHERE, or limit the final result.",
            node=block.node.args.get("limit") or block.node.args.get("offset") or block.node,
        )
    if block.grouping:
        block = with_row_windows(grouped_within_unit(block))
    for item in block.items:
        # Even if unused, it must be on the allow-list: UNNEST would change the rows. A duration has no value alone.
        tree = unwrapped(item.tree)
        is_duration = isinstance(tree, exp.Sub) and not tree.find(exp.Interval)
        for part in tree.iter_expressions() if is_duration else () if leaf_of(tree) else [tree]:
            evaluate(part)
    return replace(block.relation, names=tuple(known(alias, item.name, item.tree) for item in block.items))


def grouped_within_unit(block: QueryBlock) -> QueryBlock:
    assert block.grouping is not None
    return _Grouper(block, block.grouping).rows()


class _Grouper:
    """GROUP BY inside a subquery: within each unit, and so exact."""

    def __init__(self, block: QueryBlock, grouping: GroupingSets) -> None:
        self._block, self._source = block, block.relation
        self._totals: dict[str, pl.Expr] = {}
        self._inputs = GroupInputs(list(self._source.carried))
        self._columns: dict[str, exp.Expr] = {}
        self._periods: set[str] = set()
        self._definitions: dict[str, exp.Expr] = {}
        self._one_row = True
        self._splitting: list[str] = []
        trees = [*grouping.keys, *block.having, *block.qualify, *(item.tree for item in block.items)]
        self._evaluated = (*self._source.evaluated, *trees)
        self._name = f"group({self._source.identity},{sorted(map(identity, grouping.keys))})"
        self._source.require_matched(block.node)
        self._check(grouping)
        for key in grouping.keys:
            self._columns[identity(key)] = self._key(key)

    def rows(self) -> QueryBlock:
        items = tuple(SelectItem(item.name, self._rewritten(item.tree)) for item in self._block.items)
        having = [self._rewritten(test) for test in self._block.having]
        qualify = tuple(map(self._rewritten, self._block.qualify))
        relation = replace(
            self._source,
            build=GroupRows(self._source.build, self._inputs.columns, tuple(self._inputs.keys), self._totals),
            identity=f"{self._name}{sorted(self._totals)}",
            max_rows=1 if self._one_row else self._source.max_rows,
            periods=frozenset(self._periods),
            evaluated=self._evaluated,
            fan_out=self._source.fan_out.one_row_each() if self._one_row else self._source.fan_out,
            facts=self._source.facts & RowFacts(definitions=self._definitions),
            unique=frozenset(self._splitting if len(self._splitting) == 1 else ()),
        )
        return QueryBlock(self._block.node, relation.where(having), items, qualify=qualify)

    def _check(self, grouping: GroupingSets) -> None:
        node = self._block.node.args.get("group") or self._block.node
        if len(grouping.sets) > 1 or self._block.distinct or not any(any(leaves(key)) for key in grouping.keys):
            raise SqlError(
                "A subquery may have one plain GROUP BY list or DISTINCT, and no margins.",
                fix="Move ROLLUP, CUBE, GROUPING SETS or DISTINCT to the outer query.",
                node=node,
            )
        if not self._source.keeps_to_a_period(grouping.keys):
            raise MissingParameter(
                "Each period of a person is protected apart, and this would group across periods.",
                fix=f"Also group by the `unit.per` expression, {PERIOD_FIX}",
                node=node,
            )

    def _key(self, key: exp.Expr) -> exp.Expr:
        value = evaluate(key)
        if identity(key) == UNIT or not value.columns:
            return key
        role = Role.UNIT if is_unit(key) else Role.FROM_UNIT if names_people(key) else Role.DATA
        name, leaf = computed(self._name + identity(key), value, role, width(key))
        leaf = replace(leaf, refers_to=referent(key), made_from=key)
        self._inputs.columns[name], self._definitions[leaf.identity] = canonical(value), key
        is_period = identity(key) in self._source.periods
        if is_period:
            self._periods.add(leaf.identity)
        if is_period or role is Role.UNIT:
            self._totals[name] = pl.col(name).min()  # one id can be spelt in several ways
        else:
            self._inputs.keys.append(name)
            self._one_row = False
            self._splitting.append(leaf.identity)
        return leaf.tree(key.sql("duckdb"))

    def _total(self, node: exp.Expr) -> exp.Expr:
        if pick := read_pick(node):
            total, spelling, of_ids = picked(pick, self._inputs), identity(node), names_people(pick.tree)
        elif plain := without_distinct(node):
            call = read_call(plain)
            total, spelling = distinct_total(call, self._inputs), identity(node)
            of_ids = all(map(names_people, call.arguments))
        else:
            call = any_or_all(node) or read_call(node)
            total = exact_total(call, self._source.max_rows if self._source.private_tables else None, self._inputs)
            spelling, of_ids = call.identity, call.function not in COUNTS and all(map(names_people, call.arguments))
        name, leaf = computed(self._name + spelling, total, Role.FROM_UNIT if of_ids else Role.DATA, width(node))
        self._totals[name] = total.expr
        return replace(leaf, least_of=least_of(node, self._source.facts), made_from=node).tree(node.sql("duckdb"))

    def _rewritten(self, tree: exp.Expr) -> exp.Expr:
        def rewrite(node: exp.Expr) -> exp.Expr:
            column = self._total(node) if is_aggregate(node) else self._columns.get(identity(node))
            if column is None:
                if leaf_of(node):
                    raise ungrouped_refusal(node)
                return node
            return placed_at(node, column)

        return tree.transform(rewrite)


def combined(node: exp.SetOperation, first: QueryBlock, second: QueryBlock) -> QueryBlock:
    """Rows are compared by grouping both sides together, which stays within a person if they are named."""
    stacked, from_top = _union_all(node, first, second)
    if isinstance(node, exp.Union) and not node.args.get("distinct"):
        return stacked
    grouped = replace(stacked, grouping=plain_grouping(item.tree for item in stacked.items))
    if isinstance(node, exp.Union):
        return grouped
    if not node.args.get("distinct"):
        raise SqlError(f"{node.key.upper()} ALL is not supported.", fix="Leave out ALL.", node=node.expression)
    if not any(is_owned(item.tree) for item in stacked.items):
        raise SqlError(
            f"Without the unit, {node.key.upper()} compares rows of different people.",
            fix="Select the unit on both sides.",
            node=node.expression,
        )
    on_top, rows = exp.CountIf(this=not_null(from_top)), exp.Count(this=exp.Star())
    tests = [on_top.eq(rows)] if isinstance(node, exp.Except) else [on_top > 0, on_top < rows]
    return replace(grouped, having=tuple(tests))


def _union_all(node: exp.Expr, first: QueryBlock, second: QueryBlock) -> tuple[QueryBlock, exp.Expr]:
    """The two sides' columns stay apart in the frame; each item chooses between them, row by row."""
    top, bottom = rows_of(first, ""), rows_of(second, "")
    top.require_matched(node)
    bottom.require_matched(node)
    if not top.carried or top.carried != bottom.carried:
        raise SqlError(
            f"Both sides of {node.key.upper()} must be private tables with a unit column.",
            fix="Query the two sides separately, or use FILTER.",
            node=node,
        )
    if len(top.names) != len(bottom.names):
        raise SqlError("The two sides differ in their number of columns.", fix="Select the same.", node=node)
    with blaming(node):
        fan_out = top.fan_out.stacked(bottom.fan_out)
    name = f"union({top.identity},{bottom.identity})"
    column, from_top = marker(name)
    items, periods = [], set()
    for upper, lower in zip(top.names, bottom.names, strict=True):
        above, below = upper.tree(), lower.tree()
        tree = above if identity(above) == identity(below) == UNIT else choice(from_top, above, below)
        items.append(SelectItem(upper.column, tree))
        if identity(above) in top.periods and identity(below) in bottom.periods:
            periods.add(identity(tree))
    relation = Relation(
        build=Stack(MarkRows(top.build, column), bottom.build),
        identity=name,
        names=(),
        private_tables=top.private_tables | bottom.private_tables,
        carried=top.carried,
        max_rows=top.max_rows + bottom.max_rows if top.max_rows and bottom.max_rows else None,
        periods=frozenset(periods),
        pers=(*top.pers, *bottom.pers),
        evaluated=(*top.evaluated, *bottom.evaluated),
        fan_out=fan_out,
        facts=top.facts.or_absent() & bottom.facts.or_absent(),
        stages={**top.stages, **bottom.stages},
    )
    return QueryBlock(node, relation, tuple(items)), from_top
