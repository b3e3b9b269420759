"""A statement's SELECTs, WITH queries and FROM clauses, read from the inside out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from sqlglot import exp

from plb_sql.blocks import Clauses, QueryBlock, SelectItem, distinct_as_grouping, merged
from plb_sql.calls import first_aggregate, refuse_aggregates
from plb_sql.errors import SqlError, allow_only, suggestion
from plb_sql.facts import Table
from plb_sql.join_order import is_listed, joined_in_best_order
from plb_sql.joins import exists, join, membership
from plb_sql.limits import MAX_SOURCES
from plb_sql.overall_totals import with_totals_as_windows
from plb_sql.parsing import Parsed
from plb_sql.relations import Relation, TableScope, known
from plb_sql.rewrites import simplified
from plb_sql.row_windows import with_row_windows
from plb_sql.subqueries import combined, mixing_refusal, rows_of
from plb_sql.trees import Binder, conjuncts, unwrapped

_CLAUSES = (
    "with_",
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


@dataclass(frozen=True, eq=False)
class _Cte:
    node: exp.CTE
    visible: Mapping[str, "_Cte"]


_Ctes = Mapping[str, _Cte]


class StatementReader:
    def __init__(self, parsed: Parsed, tables: Mapping[str, Table]) -> None:
        self._parsed, self._tables = parsed, tables
        self._binder = Binder()
        self._sources = 0
        self._scans = 0
        self.pers: list[exp.Expr | None] = []
        """`unit.per` on each use of a table, or None where it takes its parent's period."""

    def read(self) -> QueryBlock:
        return self._query(simplified(self._parsed.tree), {})

    def _query(self, node: exp.Expr, ctes: _Ctes) -> QueryBlock:
        if isinstance(node, exp.Subquery):
            allow_only(node, "this")
            return self._query(node.this, ctes)
        if isinstance(node, exp.Select):
            allow_only(node, *_CLAUSES)
            return self._select(node, _with(node, ctes))
        if isinstance(node, exp.SetOperation):
            allow_only(node, "with_", "this", "expression", "distinct")
            self._count_source(node)
            ctes = _with(node, ctes)
            return combined(node, self._query(node.this, ctes), self._query(node.expression, ctes))
        raise SqlError("Only SELECT is supported.", fix="Write SELECT aggregates FROM table.", node=node)

    def _select(self, select: exp.Select, ctes: _Ctes) -> QueryBlock:
        if not select.args.get("from_"):
            raise SqlError("This SELECT has no FROM.", fix=f"Add FROM {next(iter(self._tables))}.", node=select)
        alias, source = self._source(select.args["from_"].this, ctes)
        if isinstance(source, QueryBlock) and source.mixes_people and not select.args.get("joins"):
            return self._over_aggregates(with_totals_as_windows(select, is_over_aggregates=True), alias, source)
        select = with_totals_as_windows(select, is_over_aggregates=False)
        relation = self._joined(_relation(alias, source), select, ctes)
        clauses = Clauses(select, relation.names, self._binder, self._default_name)
        if where := select.args.get("where"):
            relation = self._filtered(relation, where.this, clauses, ctes)
        block = clauses.block(relation)
        return distinct_as_grouping(block if block.grouping else with_row_windows(block))

    def _over_aggregates(self, select: exp.Select, alias: str, inner: QueryBlock) -> QueryBlock:
        written = [*select.expressions, *filter(None, map(select.args.get, ("order", "qualify")))]
        if select.args.get("group") or select.args.get("having") or any(map(first_aggregate, written)):
            raise mixing_refusal(inner)
        names = [known(alias, item.name, item.tree) for item in inner.items]
        clauses = Clauses(select, names, self._binder, self._default_name)
        tests = []
        if where := select.args.get("where"):
            refuse_aggregates(where, "WHERE")
            tests.append(clauses.bind(where.this))
        return merged(clauses.block(inner.relation), tests, inner)

    def _filtered(self, relation: Relation, where: exp.Expr, clauses: Clauses, ctes: _Ctes) -> Relation:
        holder = exp.Paren(this=where.copy())
        for node in list(holder.walk(prune=lambda node: isinstance(node, exp.Query))):
            if isinstance(node, exp.In) and node.args.get("query"):
                allow_only(node, "this", "query")
                members = self._query(node.args["query"], ctes)
                relation, test = membership(relation, clauses.bind(node.this), rows_of(members, ""), node)
                node.replace(test)
            elif isinstance(node, exp.Exists):
                relation, test = self._exists(relation, unwrapped(node.this), ctes)
                node.replace(test)
        tree = clauses.bind(holder)
        refuse_aggregates(tree, "WHERE")
        return relation.where(conjuncts(tree))

    def _exists(self, outer: Relation, select: exp.Expr, ctes: _Ctes) -> tuple[Relation, exp.Expr]:
        allow_only(select, "expressions", "from_", "joins", "where")
        if not isinstance(select, exp.Select) or not select.args.get("from_"):
            raise SqlError("EXISTS takes a SELECT with FROM.", fix="Write EXISTS (SELECT 1 FROM ...).", node=select)
        for item in select.expressions:
            refuse_aggregates(item, "the items of EXISTS")
        inner = self._joined(_relation(*self._source(select.args["from_"].this, ctes)), select, ctes)
        return exists(outer, inner, select, self._binder)

    def _joined(self, relation: Relation, select: exp.Select, ctes: _Ctes) -> Relation:
        where = select.args["where"].this if select.args.get("where") else None
        written, after_comma = select.args.get("joins") or (), False
        # Rows that an earlier join dropped for WHERE's sake would come back as NULLs in a RIGHT JOIN.
        early = None if any(node.side == "RIGHT" for node in written) else where
        for are_listed, nodes in groupby(written, is_listed):
            others = [(_relation(*self._source(node.this, ctes)), node) for node in nodes]
            if are_listed:
                relation = joined_in_best_order(relation, others, partial(join, where=where, binder=self._binder))
                after_comma = True
                continue
            for other, node in others:
                if after_comma and node.side == "RIGHT":  # A comma binds more loosely, but sqlglot lists them alike.
                    fix = "Use JOIN ... ON throughout."
                    raise SqlError("RIGHT JOIN cannot follow a comma join.", fix=fix, node=node)
                relation = join(relation, other, node, early, self._binder)
        return relation

    def _source(self, node: exp.Expr, ctes: _Ctes) -> tuple[str, Relation | QueryBlock]:
        """A table or subquery in FROM, and the name that qualifies its columns."""
        self._count_source(node)
        if isinstance(node, exp.Subquery):
            allow_only(node, "this", "alias")
            alias = node.alias or f"unnamed_subquery{self._sources}"
            return alias, _renamed(self._query(node.this, ctes), node)
        if not (isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier)):
            raise SqlError(
                "Only declared tables can be read, not files, functions or lists of values.",
                fix=f"Declare it under `tables` in the dataset file, or use: {', '.join(self._tables)}.",
                node=node,
            )
        allow_only(node, "this", "alias")
        if cte := ctes.get(node.name.lower()):
            return node.alias_or_name, _renamed(_renamed(self._query(cte.node.this, cte.visible), cte.node), node)
        if node.args.get("alias"):
            allow_only(node.args["alias"], "this")
        return node.alias_or_name, self._scan(node)

    def _scan(self, node: exp.Table) -> Relation:
        table = next((table for name, table in self._tables.items() if name.lower() == node.name.lower()), None)
        if table is None:
            raise SqlError(
                f"The dataset file declares no table {node.name}.", fix=suggestion(node.name, self._tables), node=node
            )
        prefix = f"__{self._scans}." if self._scans else ""
        self._scans += 1
        scope = TableScope(table, self._binder, prefix)
        self.pers += [scope.expression(table.per, "unit.per")] if table.per else [None] * table.inherits_period
        return scope.relation()

    def _count_source(self, node: exp.Expr) -> None:
        self._sources += 1
        if self._sources > MAX_SOURCES:
            raise SqlError(
                f"The query uses tables and subqueries more than {MAX_SOURCES} times.",
                fix="Split it into several queries.",
                node=node,
            )

    def _default_name(self, item: exp.Expr) -> str:
        """DuckDB's name for an item with no alias. DuckDB only parses the text; nothing is run."""
        import duckdb

        text = self._parsed.written(item).strip()
        try:
            return duckdb.SQLExpression(text).get_name()
        except duckdb.Error:
            return text


def _with(query: exp.Expr, ctes: _Ctes) -> _Ctes:
    if clause := query.args.get("with_"):
        allow_only(clause, "expressions")
        for node in clause.expressions:
            allow_only(node, "this", "alias", "materialized")
            ctes = {**ctes, node.alias.lower(): _Cte(node, ctes)}
    return ctes


def _renamed(block: QueryBlock, node: exp.Expr) -> QueryBlock:
    """Apply the column list of `AS name (a, b)`."""
    names = node.alias_column_names
    if len(names) > len(block.items):
        raise SqlError("There are more names than columns.", fix="Give each column one name.", node=node.args["alias"])
    items = [SelectItem(name, item.tree) for name, item in zip(names, block.items, strict=False)]
    return replace(block, items=(*items, *block.items[len(names) :]))


def _relation(alias: str, source: Relation | QueryBlock) -> Relation:
    if isinstance(source, QueryBlock):
        return rows_of(source, alias)
    return replace(source, names=tuple(map(partial(replace, table=alias), source.names)))
