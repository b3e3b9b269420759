"""A SELECT that aggregates people, taken apart: a noisy table, and the SQL that DuckDB then runs on it."""

import math
from collections.abc import Callable
from dataclasses import replace

from sqlglot import exp

from plb_sql.blocks import QueryBlock, SelectItem
from plb_sql.calls import LOCATIONS, first_aggregate, is_aggregate, is_grouping, is_windowed
from plb_sql.derived import Derived, name_for
from plb_sql.errors import SqlError
from plb_sql.expressions.categories import is_numeric
from plb_sql.facts import Facts, Kind, LateRows
from plb_sql.query import PLACE, Function, Output, Query, key_column, output_column
from plb_sql.trees import evaluate, identity, leaf_of, leaves, unwrapped

_RESULT = "result"


def standing_for(derived: Derived) -> exp.Expr:
    """What takes a subquery's place among a SELECT's noisy values."""
    node = exp.Anonymous(this=name_for(derived.tree))
    node.meta[_RESULT] = derived
    return node


def needs_duckdb(block: QueryBlock) -> bool:
    trees = [*(item.tree for item in block.items), *block.having, *(sort.tree for sort in block.order)]
    return bool(block.qualify) or any(map(_has_late_parts, trees))


def _has_late_parts(tree: exp.Expr) -> bool:
    return any(isinstance(node, exp.Window) or _RESULT in node.meta for node in tree.walk())


def taken_apart(block: QueryBlock, to_query: Callable[[QueryBlock], Query]) -> Derived:
    """Every largest piece that needs no window and no subquery is a column of the noisy table."""
    if late := next((test for test in block.having if test.find(exp.Window)), None):
        raise SqlError("A window function cannot be used in HAVING.", fix="Use QUALIFY.", node=late)
    pieces = _Pieces(block)
    items = [exp.alias_(pieces.over_table(item.tree, item.name), item.name, quoted=True) for item in block.items]
    having, qualify = (list(map(pieces.over_table, tests)) for tests in (block.having, block.qualify))
    order = [
        exp.Ordered(this=pieces.over_table(sort.tree), desc=sort.descending, nulls_first=not sort.nulls_last)
        for sort in block.order
        if any(leaves(sort.tree)) or first_aggregate(sort.tree) or _has_late_parts(sort.tree)
    ]
    query = to_query(QueryBlock(block.node, block.relation, tuple(pieces.items.values()), block.grouping))
    query = replace(query, is_part=True)
    name, noisy = name_for(block.node), {output_column(i) for i, each in enumerate(query.outputs) if each.aggregates}
    tree = exp.select(*items).from_(_typed(name, query)).where(*having).qualify(*qualify)
    tree = tree.distinct() if block.distinct else tree
    if order := order + [exp.Ordered(this=exp.column(PLACE))] * (not block.distinct):
        tree = tree.order_by(*order)
    tree = tree if block.limit is None else tree.limit(block.limit)
    tree = tree.offset(block.offset) if block.offset else tree
    is_filtered = any(column.name in noisy for test in having for column in test.find_all(exp.Column))

    def is_noisy(node: exp.Expr) -> bool:
        return bool(node.find(exp.Query) or (is_filtered and node.find(exp.Window))) or any(
            column.name in noisy for column in node.find_all(exp.Column)
        )

    bare = {
        item.alias.lower(): query.outputs[pieces.place(item.this)] for item in items if pieces.place(item.this) >= 0
    }
    inner = pieces.results
    return Derived(
        tree,
        {**{other: part for each in inner for other, part in each.parts.items()}, name: query},
        {other: rows for each in inner for other, rows in each.lookups.items()},
        exact=frozenset(item.alias.lower() for item in items if not is_noisy(item)),
        known={column: facts for column, output in bare.items() if (facts := _facts(output, query))},
        rows=_rows(block, query),
        traced=None if block.distinct else (name, tree.select(PLACE)),
        has_noisy_rows=block.is_cut or any(map(is_noisy, [*having, *qualify])),
        open_ids=_open_ids(block, query),
        counts_groups=any(each.counts_groups for each in inner),
    )


def _open_ids(block: QueryBlock, query: Query) -> dict[str, str]:
    """A query that counts each group's people, or keeps the first few groups, expects people to share them."""
    if block.is_cut or any(each.function is Function.COUNT_UNITS for each in query.aggregates):
        return {}
    items = ((block.relation.facts.written_out(item.tree), item.name.lower()) for item in block.items)
    shown = {leaf.source[1]: name for tree, name in items if (leaf := leaf_of(unwrapped(tree))) and leaf.source}
    return {column: shown.get(column, "") for column in query.open_ids}


class _Pieces:
    def __init__(self, block: QueryBlock) -> None:
        self.items: dict[str, SelectItem] = {}
        self.results: list[Derived] = []
        self._keys = set(map(identity, block.grouping.keys if block.grouping else ()))

    def over_table(self, tree: exp.Expr, name: str = "") -> exp.Expr:
        def replaced(node: exp.Expr) -> exp.Expr:
            if result := node.meta.get(_RESULT):
                self.results.append(result)
                inner: exp.Expr = result.tree.copy()
                return inner
            if not _is_piece(node):
                return node
            piece = unwrapped(node).copy()
            if identity(piece) in self._keys and is_numeric(evaluate(piece).facts):
                piece = piece + 0  # So that it sorts and compares as a number.
            label = name if node.parent is None and name else piece.sql("duckdb")
            self.items.setdefault(identity(piece), SelectItem(label, piece))
            return exp.column(output_column(list(self.items).index(identity(piece))))

        return tree.copy().transform(replaced, copy=False)

    def place(self, node: exp.Expr) -> int:
        names = list(map(output_column, range(len(self.items))))
        return names.index(node.name) if isinstance(node, exp.Column) else -1


def _is_piece(node: exp.Expr) -> bool:
    is_value = isinstance(node, exp.Condition) and not is_windowed(node) and node.arg_key != "ifs"
    if not (is_value or is_aggregate(node) or is_grouping(node)) or _has_late_parts(node):
        return False
    return any(leaves(node)) or first_aggregate(node) is not None


def _typed(name: str, query: Query) -> exp.Expr:
    """Noisy whole numbers are held as floats, which cannot overflow."""
    columns = [
        exp.alias_(exp.TryCast(this=column, to=exp.DataType.build("HUGEINT", "duckdb")), column.name)
        if output.aggregates and output.kind is Kind.INT
        else column
        for place, output in enumerate(query.outputs)
        if (column := exp.column(output_column(place)))
    ]
    return exp.select(*columns, PLACE).from_(name).subquery("__cells")


def _facts(output: Output, query: Query) -> Facts | None:
    if not output.expr.meta.is_column():
        return None
    if not output.aggregates:
        return next(
            (key.facts for i, key in enumerate(query.keys) if key_column(i) == output.expr.meta.output_name()), None
        )
    aggregate = query.aggregates[output.aggregates[0]]
    bounds = aggregate.arguments[0].bounds if aggregate.function in LOCATIONS else None
    if bounds is None or output.kind not in (Kind.INT, Kind.FLOAT):
        return None
    return Facts(output.kind, (int(bounds[0]), int(bounds[1])) if output.kind is Kind.INT else bounds)


def _rows(block: QueryBlock, query: Query) -> LateRows:
    assert block.grouping is not None
    names = {identity(item.tree): item.name.lower() for item in block.items}
    keys = [names.get(identity(key)) for key in block.grouping.keys]
    sizes = [len(key.public) for key in query.keys if key.public is not None]
    cells = math.prod(sizes) * len(query.grouping_sets) if len(sizes) == len(keys) else None
    rows = LateRows(most=min(filter(None, (cells, block.limit)), default=None))
    return replace(rows, unique=frozenset(map(str, keys))) if all(keys) and len(query.grouping_sets) == 1 else rows
