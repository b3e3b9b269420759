"""A statement's SELECTs and FROM clauses, read from the inside out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, groupby
from typing import Self

import polars as pl
from sqlglot import exp

from plb_sql.absent_groups import ids_refusal
from plb_sql.blocks import Clauses, QueryBlock, SelectItem, distinct_as_grouping, inside_aggregate
from plb_sql.calls import is_aggregate, refuse_aggregates
from plb_sql.chosen_keys import with_chosen_keys
from plb_sql.derived import (
    Derived,
    from_sources,
    is_bracketed_join,
    name_for,
    nested_queries,
    over_results,
    query_in,
)
from plb_sql.equated import equated_columns
from plb_sql.errors import SqlError, allow_only, suggestion
from plb_sql.facts import UNIT, Table
from plb_sql.join_order import is_listed, joined_in_best_order
from plb_sql.joins import join
from plb_sql.keys import make_key
from plb_sql.lifting import Lifter
from plb_sql.noisy_tables import needs_duckdb, standing_for, taken_apart
from plb_sql.outputs import to_query
from plb_sql.overall_totals import with_totals_as_windows
from plb_sql.parsing import Parsed
from plb_sql.plan_trial import try_query
from plb_sql.query import Composite, Query
from plb_sql.relations import Relation, TableScope, lookup
from plb_sql.rewrites import as_distinct_count, grouped_for_pivot, simplified
from plb_sql.row_windows import with_row_windows
from plb_sql.subqueries import combined, rows_of
from plb_sql.trees import Binder, conjuncts, evaluate, identity, leaves
from plb_sql.window_stages import with_window_stages

_CLAUSES = (
    "expressions",
    "distinct",
    "from_",
    "joins",
    "where",
    "group",
    "having",
    "qualify",
    "order",
    "limit",
    "offset",
)
_KEPT = "kept"


@dataclass(frozen=True, eq=False)
class _Kept:
    """What a query was read as. It stays with copies of the node, so that none is read twice."""

    meaning: QueryBlock | Derived

    def __deepcopy__(self, memo: object) -> Self:
        return self


class StatementReader:
    def __init__(self, parsed: Parsed, tables: Mapping[str, Table]) -> None:
        self._parsed, self._tables = parsed, tables
        self.binder = Binder()
        self._scans, self._unnamed = 0, count(1)
        self._results: dict[str, Derived] = {}
        self._chosen: dict[str, tuple[Derived, str]] = {}
        self._noisy: dict[str, tuple[str, str]] = {}

    def read(self) -> Query | Composite:
        tree = simplified(self._parsed.tree, self._tables)
        if not isinstance(tree, exp.Query | exp.Pivot):
            raise SqlError("Only SELECT is supported.", fix="Write SELECT aggregates FROM table.", node=tree)
        meaning = self._query(tree)
        if isinstance(meaning, QueryBlock) and not (meaning.grouping and needs_duckdb(meaning)):
            return self._measured(meaning)
        derived = meaning if isinstance(meaning, Derived) else taken_apart(meaning, self._measured)
        if not derived.parts:
            raise SqlError(
                "This query reads only public tables, so it needs no privacy budget.",
                fix="Join a private table, or read the lookup file directly.",
                node=tree.args.get("from_") or tree,
            )
        return derived.composite()

    def _measured(self, block: QueryBlock) -> Query:
        query = to_query(block, self._tables)
        try_query(query, self._tables)
        return replace(query, equated=equated_columns(block, self._noisy)) if query.stages else query

    def _query(self, node: exp.Expr) -> QueryBlock | Derived:
        if isinstance(node, exp.Subquery):
            allow_only(node, "this")
            return self._query(node.this)
        if _KEPT not in node.meta:
            node.meta[_KEPT] = _Kept(self._first_reading(node))
        kept: _Kept = node.meta[_KEPT]
        return kept.meaning

    def _first_reading(self, node: exp.Expr) -> QueryBlock | Derived:
        if isinstance(node, exp.SetOperation):
            sides = [self._query(node.this), self._query(node.expression)]
            if not any(map(_is_private_rows, sides)):
                return over_results(node, self.result, self._lookup)
            allow_only(node, "this", "expression", "distinct")
            first, second = (side if isinstance(side, QueryBlock) else self._as_block(side) for side in sides)
            return combined(node, first, second)
        if not isinstance(node, exp.Select | exp.Pivot):
            raise SqlError("Only SELECT is supported.", fix="Write SELECT aggregates FROM table.", node=node)
        for source in from_sources(node):
            pivot = node if isinstance(node, exp.Pivot) else next(iter(source.args.get("pivots") or ()), None)
            if pivot is not None and not pivot.args.get("unpivot") and self._is_private(source):
                self._group_first(pivot, source)
        if not any(map(self._is_private, from_sources(node))):
            if (
                isinstance(node, exp.Select)
                and (direct := as_distinct_count(node))
                and any(map(self._is_private, from_sources(direct)))
            ):
                return self._select(direct)
            return over_results(self._with_names(node), self.result, self._lookup)
        if not isinstance(node, exp.Select):
            raise _unpivot_refusal(node)
        allow_only(node, *_CLAUSES)
        if (shorter := with_totals_as_windows(node)) is not node:
            block = self._select(shorter)
            if block.grouping and all(make_key(evaluate(key), "").public is not None for key in block.grouping.keys):
                return block  # Only public groups add up to the total.
        return self._select(node)

    def _with_names(self, node: exp.Expr) -> exp.Expr:
        """Each item is named by what was written, and not by what DuckDB is given."""
        node = node.copy()
        for item in list(node.expressions) if isinstance(node, exp.Select) else ():
            if not (isinstance(item, exp.Alias | exp.Column) or item.is_star or item.find(exp.Columns)):
                item.replace(exp.Alias(this=item.copy(), alias=exp.to_identifier(self._default_name(item), True)))
        return node

    def _group_first(self, pivot: exp.Pivot, source: exp.Expr) -> None:
        plain = source.copy()
        plain.set("pivots", None)
        names = [name.column for name in self.source(plain).names if name.column != UNIT and not name.merged]
        grouped = exp.Subquery(this=grouped_for_pivot(pivot, plain, names), pivots=source.args.get("pivots"))
        source.replace(grouped)

    def _is_private(self, source: exp.Expr) -> bool:
        if query := query_in(source):
            return _is_private_rows(self._query(query))
        is_named = isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier)
        return is_named and self._table(source).public_rows is None

    def result(self, node: exp.Expr) -> Derived:
        """A query as a noisy or public table. One that is written twice is measured once."""
        meaning = self._query(node)
        return meaning if isinstance(meaning, Derived) else self._taken_apart(meaning, node)

    def _taken_apart(self, block: QueryBlock, node: exp.Expr) -> Derived:
        if (name := name_for(node)) not in self._results:
            self._results[name] = taken_apart(block, self._measured)
        return self._results[name]

    def _select(self, select: exp.Select) -> QueryBlock:
        relation = self.joined(select.args["from_"].this, select)
        written, select = select, select.copy()
        lifter = Lifter(self, relation, written)
        is_grouped = bool(select.args.get("group")) or any(map(_own_aggregates, select.expressions))
        for query in list(nested_queries(select)):
            clause = _clause_of(query, select)
            if clause.arg_key in ("from_", "joins", "where"):
                continue
            is_key = clause.arg_key == "group" or (clause.arg_key == "expressions" and _is_key(clause))
            if is_grouped and not is_key and not inside_aggregate(query):
                query.replace(standing_for(self.result(query)))
            else:
                lifter.lift(query, partial(self._bound, names=relation))
        _open_placeholders(select)
        clauses = Clauses(select, relation.names, self.binder, self._default_name)
        if where := select.args.get("where"):
            for query in list(nested_queries(where)):
                lifter.lift(query, clauses.bind)
            tree = clauses.bind(where.this)
            refuse_aggregates(tree, "WHERE")
            lifter.relation = lifter.relation.where(conjuncts(tree))
        block = replace(clauses.block(lifter.relation), node=written)
        block = with_window_stages(block, lambda each: self._staged(self._taken_apart(each, each.node), "", each.node))
        block = distinct_as_grouping(block if block.grouping else with_row_windows(block))
        return with_chosen_keys(block, self._chosen)

    def _bound(self, node: exp.Expr, names: Relation) -> exp.Expr:
        return self.binder.bind(node, partial(lookup, names.names))

    def joined(self, first: exp.Expr, holder: exp.Expr) -> Relation:
        """`holder` has the joins: a SELECT, or the first table of a bracket."""
        relation = self.source(first)
        where = holder.args["where"].this if holder.args.get("where") else None
        written, after_comma = holder.args.get("joins") or (), False
        # Rows that an earlier join dropped for WHERE's sake would come back as NULLs in a RIGHT JOIN.
        early = None if any(node.side == "RIGHT" for node in written) else where
        for are_listed, nodes in groupby(written, is_listed):
            others = [(self.source(node.this), node) for node in nodes]
            if are_listed:
                relation = joined_in_best_order(relation, others, partial(join, where=where, binder=self.binder))
                after_comma = True
                continue
            for other, node in others:
                if after_comma and node.side == "RIGHT":  # A comma binds more loosely, but sqlglot lists them alike.
                    fix = "Use JOIN ... ON throughout."
                    raise SqlError("RIGHT JOIN cannot follow a comma join.", fix=fix, node=node)
                relation = join(relation, other, node, early, self.binder)
        return relation

    def source(self, node: exp.Expr) -> Relation:
        """A table, subquery or bracketed join in FROM."""
        if node.args.get("joins"):
            first = node.copy()
            first.set("joins", None)
            return self.joined(first, node)
        if is_bracketed_join(node):
            allow_only(node, "this")
            return self.source(node.this)
        alias = node.alias_or_name or f"unnamed_subquery{next(self._unnamed)}"
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            allow_only(node, "this", "alias")
            if node.args.get("alias"):
                allow_only(node.args["alias"], "this")
            return self._scan(self._table(node), alias)
        if isinstance(node, exp.Subquery) and not node.args.get("pivots"):
            allow_only(node, "this", "alias")
            return self.rows(node.this, alias, node)
        if isinstance(node, exp.Lateral):
            raise SqlError("LATERAL cannot be joined to private rows.", fix="Join a subquery on the unit.", node=node)
        if self._is_private(node):
            raise _unpivot_refusal(node)
        return self.rows(exp.select("*").from_(node.copy()), alias)

    def rows(self, query: exp.Expr, alias: str, naming: exp.Expr | None = None) -> Relation:
        names, meaning = naming.alias_column_names if naming else [], self._query(query)
        if isinstance(meaning, Derived) or meaning.mixes_people:
            return self._staged(self.result(query).renamed(names), alias, query)
        if len(names) > len(meaning.items):
            raise SqlError("There are more names than columns.", fix="Give each column one name.", node=naming)
        items = [SelectItem(name, item.tree) for name, item in zip(names, meaning.items, strict=False)]
        return rows_of(replace(meaning, items=(*items, *meaning.items[len(names) :])), alias)

    def _staged(self, derived: Derived, alias: str, node: exp.Expr) -> Relation:
        if derived.open_ids:
            raise ids_refusal(min(derived.open_ids), node)
        table = derived.table()
        relation = self._scan(table, alias)
        if derived.has_noisy_rows:
            self._chosen |= {identity(name.tree()): (derived, name.column) for name in relation.names}
        noisy = (name for name in relation.names if table.late and name.column.lower() not in derived.exact)
        self._noisy |= {leaf.identity: (table.name, name.column) for name in noisy for leaf in leaves(name.tree())}
        # The SQL chose these cells, and a sort or a grouping may copy them all for each row, so they count as made.
        relation = replace(relation, evaluated=tuple(exp.Coalesce(this=name.tree()) for name in relation.names))
        return replace(relation, stages={table.name: derived.composite()}) if table.late else relation

    def _as_block(self, derived: Derived) -> QueryBlock:
        relation = self._staged(derived, "", derived.tree)
        return QueryBlock(
            derived.tree, relation, tuple(SelectItem(each.column, each.tree()) for each in relation.names)
        )

    def _scan(self, table: Table, alias: str) -> Relation:
        prefix = f"__{self._scans}." if self._scans else ""
        self._scans += 1
        relation = TableScope(table, self.binder, prefix).relation()
        return replace(relation, names=tuple(map(partial(replace, table=alias), relation.names)))

    def _table(self, node: exp.Expr) -> Table:
        table = next((table for name, table in self._tables.items() if name.lower() == node.name.lower()), None)
        if table is None:
            raise SqlError(
                f"The dataset file declares no table {node.name}.", fix=suggestion(node.name, self._tables), node=node
            )
        return table.opened()

    def _lookup(self, node: exp.Table) -> tuple[str, pl.DataFrame]:
        table = self._table(node)
        if table.public_rows is None:
            raise SqlError("A private table cannot be read here.", fix="Name it in FROM or JOIN.", node=node)
        scope = TableScope(table, self.binder)
        slices = {name: evaluate(scope.expression(sql, f"slices.{name}")).expr for name, sql in table.slices.items()}
        return table.name, table.public_rows.with_columns(**slices)

    def _default_name(self, item: exp.Expr) -> str:
        """DuckDB's name for an item with no alias. DuckDB only parses the text; nothing is run."""
        import duckdb

        text = self._parsed.written(item).strip()
        try:
            return duckdb.SQLExpression(text).get_name()
        except duckdb.Error:
            return text


def _unpivot_refusal(node: exp.Expr) -> SqlError:
    return SqlError("Private rows cannot be unpivoted.", fix="Aggregate first, or use UNION ALL.", node=node)


def _is_private_rows(meaning: QueryBlock | Derived) -> bool:
    return isinstance(meaning, QueryBlock) and not meaning.mixes_people


def _clause_of(node: exp.Expr, select: exp.Select) -> exp.Expr:
    while node.parent is not select:
        assert node.parent is not None
        node = node.parent
    return node


def _own_parts(item: exp.Expr) -> list[exp.Expr]:
    return list(item.walk(prune=lambda node: isinstance(node, exp.Query)))


def _own_aggregates(item: exp.Expr) -> bool:
    return any(map(is_aggregate, _own_parts(item)))


def _is_key(item: exp.Expr) -> bool:
    """Whether an item of a grouped SELECT is worked out for each row. One that uses an alias is not."""
    aliases = {each.alias.lower() for each in item.parent.expressions if _own_aggregates(each)} if item.parent else ()
    columns = [part.name.lower() for part in _own_parts(item) if isinstance(part, exp.Column)]
    return not _own_aggregates(item) and bool(columns) and not any(name in aliases for name in columns)


def _open_placeholders(select: exp.Select) -> None:
    """The brackets around a subquery are a kind of query too, which a bound tree must not hold."""
    for node in list(select.find_all(exp.Subquery)):
        if isinstance(node.this, exp.Anonymous):
            node.replace(exp.Paren(this=node.this))
