"""Subqueries inside expressions over private rows. Each becomes a join, and so follows the rules for joins."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from sqlglot import exp

from plb_sql import correlated
from plb_sql.calls import refuse_aggregates
from plb_sql.derived import (
    Derived,
    from_sources,
    keys_alone_refusal,
    nested_queries,
)
from plb_sql.errors import SqlError, allow_only
from plb_sql.join_conditions import bound_over
from plb_sql.joins import exists, join, membership
from plb_sql.relations import Name, Relation
from plb_sql.trees import Binder, choice, not_null, placed_at


class Reader(Protocol):
    binder: Binder

    def rows(self, query: exp.Expr, alias: str) -> Relation: ...

    def result(self, node: exp.Expr) -> Derived: ...

    def joined(self, first: exp.Expr, holder: exp.Expr) -> Relation: ...

    def source(self, node: exp.Expr) -> Relation: ...


class Lifter:
    def __init__(self, reader: Reader, relation: Relation, select: exp.Select) -> None:
        self._select = select
        self.relation, self._reader, self._names = relation, reader, relation.names
        self._lifted: dict[str, exp.Expr] = {}

    def lift(self, query: exp.Expr, bind: Callable[[exp.Expr], exp.Expr]) -> None:
        node = query
        while isinstance(node.parent, exp.Subquery | exp.Paren):
            node = node.parent
        if node.arg_key == "query" or isinstance(node.parent, exp.Exists):
            assert node.parent is not None
            node = node.parent
        if (text := node.sql("duckdb")) not in self._lifted:
            if isinstance(node, exp.In):
                self._lifted[text] = self._membership(node, query, bind)
            else:
                self._lifted[text] = self._exists(query) if isinstance(node, exp.Exists) else self._scalar(query)
        node.replace(placed_at(node, exp.Paren(this=self._lifted[text].copy())))

    def _membership(self, node: exp.In, query: exp.Expr, bind: Callable[[exp.Expr], exp.Expr]) -> exp.Expr:
        allow_only(node, "this", "query")
        members = self._reader.rows(query, "")
        if members.late and self._reader.result(query).has_keys_alone:
            raise keys_alone_refusal(query)
        tested = node.this.expressions if isinstance(node.this, exp.Tuple) else [node.this]
        self.relation, test = membership(self.relation, list(map(bind, tested)), members, node)
        return test

    def _exists(self, select: exp.Expr) -> exp.Expr:
        allow_only(select, "expressions", "from_", "joins", "where")
        if not isinstance(select, exp.Select) or not select.args.get("from_"):
            raise SqlError("EXISTS takes a SELECT with FROM.", fix="Write EXISTS (SELECT 1 FROM ...).", node=select)
        for item in select.expressions:
            refuse_aggregates(item, "the items of EXISTS")
        inner = self._reader.joined(select.args["from_"].this, select)
        select, own = select.copy(), Lifter(self._reader, inner, select)
        for nested in list(nested_queries(select.args["where"])) if select.args.get("where") else ():
            own.lift(nested, lambda node: bound_over(node, self._reader.binder, inner))
        self.relation, test = exists(self.relation, own.relation, select, self._reader.binder)
        return test

    def _scalar(self, query: exp.Expr) -> exp.Expr:
        reader, alias = self._reader, f"__scalar_{len(self._lifted)}"
        outside: list[exp.Expr] = []
        default = None
        if isinstance(query, exp.Select) and query.args.get("from_") and _may_refer_to(query, self._names):
            inner = [name for source in from_sources(query) for name in reader.source(correlated.alone(source)).names]
            if correlated.outer_columns(query, inner, self._names):
                default = correlated.when_empty(query)
                query, outside = correlated.as_grouping(query, inner, self._names)
                query = correlated.for_wanted_keys(query, outside, self._select, self._names)
        other = reader.rows(query, alias)
        if len(other.names) != len(outside) + 1 or not (outside or _has_one_row(other)):
            fix = "Select one aggregate, or add LIMIT 1. For a value of the same person, equate the unit in its WHERE."
            raise SqlError("This subquery must give one value.", fix=fix, node=query)
        hidden = replace(other, names=tuple(replace(name, merged=True) for name in other.names))
        on = [side.copy().eq(exp.column(f"key_{place}", alias)) for place, side in enumerate(outside)]
        node = exp.Join(this=query.copy(), side="LEFT", on=exp.and_(*on) if on else None)
        joined = join(self.relation, hidden, node, None, reader.binder)
        self.relation = replace(joined, names=self.relation.names)
        first, value = joined.names[-len(other.names)].tree(), joined.names[-1].tree()
        return value if default is None else choice(not_null(first), value, default)


def _may_refer_to(query: exp.Expr, names: Sequence[Name]) -> bool:
    known = {name.column.lower() for name in names}
    return bool(query.args.get("where")) and any(each.name.lower() in known for each in query.find_all(exp.Column))


def _has_one_row(relation: Relation) -> bool:
    if relation.private_tables:
        return False
    return relation.late.most == 1 if relation.late else relation.build({}).collect().height <= 1
