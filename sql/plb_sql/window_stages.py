"""Windows across people, such as `AVG(x) OVER (PARTITION BY site)` and `NTILE(4) OVER (ORDER BY x)`, as stages.

Each becomes a noisy table with a row for each partition, which is joined back to the rows. So a row's value depends on
its own unit's rows and on noisy results, as with a scalar subquery.
Checked by: tests/queries/test_noisy_sql.py and tests/privacy/test_neighbours.py.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import polars as pl
from sqlglot import exp

from plb_sql.blocks import QueryBlock, SelectItem
from plb_sql.calls import TEMPORAL, is_aggregate
from plb_sql.errors import SqlError, allow_only, blaming
from plb_sql.expressions.rules import constant_int
from plb_sql.expressions.term import as_term
from plb_sql.expressions.translate import as_number
from plb_sql.facts import Facts, Kind, Value
from plb_sql.grouping import plain_grouping
from plb_sql.joins import beside_result
from plb_sql.query import unique_names
from plb_sql.relations import Relation
from plb_sql.row_windows import needs_frame
from plb_sql.steps import MarkRows
from plb_sql.subqueries import grouped_within_unit
from plb_sql.trees import (
    UNIT_LEAF,
    Role,
    computed,
    evaluate,
    identity,
    is_owned,
    is_unit,
    leaves,
    names_people,
    placed_at,
    read_sorts,
)

MAX_TILES = 100


def with_window_stages(block: QueryBlock, staged: Callable[[QueryBlock], Relation]) -> QueryBlock:
    """`staged` gives a grouping across people as a table."""
    if block.mixes_people or not _across_people(block):
        return block
    if block.grouping:
        block = replace(grouped_within_unit(block), limit=block.limit, offset=block.offset)
    alike, rows, measures = defaultdict(list), block.relation, {}
    for window in {identity(window): window for window in _across_people(block)}.values():
        alike[identity(_partition(window))].append(window)
        if _is_tiling(window):
            rows, measures[identity(window)] = _with_measure(rows, window)
    relation, columns = rows, {}
    for place, windows in enumerate(alike.values()):
        keys = _partition(windows[0])
        wanted = [_aggregates(window, measures.get(identity(window))) for window in windows]
        items = (*(SelectItem(key.sql("duckdb"), key) for key in keys), *(item for own in wanted for item in own))
        names = unique_names([(item.name, False) for item in items])
        items = tuple(replace(item, name=name) for item, name in zip(items, names, strict=True))
        # Its text names the stage, so that two uses of one WITH query share it.
        node = exp.Tuple(expressions=[windows[0].copy(), block.node.copy(), exp.Literal.number(place)])
        result = staged(QueryBlock(node, rows, items, plain_grouping(keys)))
        found = (name.tree() for name in result.names)
        relation = beside_result(relation, result, [(key, next(found)) for key in keys], node)
        for window, own in zip(windows, wanted, strict=True):
            values, measure = [next(found) for _ in own], measures.get(identity(window))
            relation, column = _with_tiles(relation, window, measure, values) if measure else (relation, values[0])
            columns[identity(window)] = column

    def as_column(node: exp.Expr) -> exp.Expr:
        column = columns.get(identity(node)) if isinstance(node, exp.Window) else None
        return node if column is None else placed_at(node, column)

    items = tuple(SelectItem(item.name, item.tree.transform(as_column)) for item in block.items)
    return replace(block, relation=relation, items=items, qualify=tuple(t.transform(as_column) for t in block.qualify))


def _across_people(block: QueryBlock) -> list[exp.Window]:
    """Those that a noisy table can answer. `row_windows.py` refuses the rest."""
    trees = (*(item.tree for item in block.items), *block.qualify)
    return [
        window
        for tree in trees
        for window in tree.find_all(exp.Window)
        if not any(map(is_owned, _partition(window)))
        and (_is_tiling(window) or (not needs_frame(window) and _is_total(window.this.copy())))
    ]


def _is_total(function: exp.Expr) -> bool:
    is_ranking = isinstance(function, exp.Rank | exp.DenseRank | exp.Lag | exp.Lead)
    return is_aggregate(function) and not is_ranking


def _partition(window: exp.Window) -> list[exp.Expr]:
    written = window.args.get("partition_by") or ()
    return list({identity(tree): tree.copy() for tree in written if any(leaves(tree))}.values())


def _is_tiling(window: exp.Window) -> bool:
    return isinstance(window.this, exp.Ntile | exp.PercentRank | exp.CumeDist)


def _aggregates(window: exp.Window, measure: exp.Expr | None) -> list[SelectItem]:
    """What the noisy table holds for it. For tiles, the quantiles between them."""
    allow_only(window, "this", "partition_by", "order", "over")
    if measure is None:
        return [SelectItem(window.this.sql("duckdb"), window.this.copy())]
    tiles = MAX_TILES
    if isinstance(window.this, exp.Ntile):
        with blaming(window):
            tiles = constant_int(as_term(evaluate(window.this.this or exp.Null())), "number of tiles")
    if not 2 <= tiles <= MAX_TILES:
        raise SqlError(f"Across people, NTILE makes 2 to {MAX_TILES} tiles.", fix="Ask for fewer.", node=window)
    levels = {f"cut {cut}": exp.Literal.number(round(cut / tiles, 12)) for cut in range(1, tiles)}
    return [
        SelectItem(name, exp.PercentileCont(this=measure.copy(), expression=level)) for name, level in levels.items()
    ]


def _with_measure(relation: Relation, window: exp.Window) -> tuple[Relation, exp.Expr]:
    """With a column for the number that the tiles cut."""
    tree = _sorted_by(window, relation)
    value, role = evaluate(tree), Role.FROM_UNIT if names_people(tree) else Role.DATA
    name, leaf = computed(f"sorted({relation.identity},{identity(tree)})", Value(value.expr, value.facts), role)
    build = MarkRows(relation.build, name, value.expr)
    shown = placed_at(window, leaf.tree(window.args["order"].expressions[0].this.name or "the order"))
    return replace(relation, build=build, identity=name, evaluated=(*relation.evaluated, tree)), shown


def _sorted_by(window: exp.Window, relation: Relation) -> exp.Expr:
    """Whole numbers and dates often tie, so for NTILE a hash of the unit spreads a tie over the tiles that it spans."""
    sorts = read_sorts(window.args.get("order"))
    if not sorts or not all(is_unit(sort.tree) for sort in sorts[1:]):
        fix = "Order by one number or date."
        raise SqlError("Across people, this cuts one value at its noisy quantiles.", fix=fix, node=window)
    tree: exp.Expr = exp.paren(sorts[0].tree)
    if (kind := evaluate(tree).facts.kind) in TEMPORAL:
        tree = exp.paren(exp.TimeToUnix(this=tree) / 86_400)
    with blaming(window):
        low, high = as_number(evaluate(tree)).facts.bounds or (-math.inf, math.inf)
    # Quantiles skip NULLs, but tiles count them, at one end.
    last = high if sorts[0].nulls_last != sorts[0].descending else low
    tree = exp.Coalesce(this=tree, expressions=[exp.cast(exp.Literal.string(repr(last)), "double")])
    if not (isinstance(window.this, exp.Ntile) and relation.carried and kind in (Kind.INT, Kind.DATE)):
        return tree
    return tree + exp.paren(exp.Anonymous(this="hash", expressions=[UNIT_LEAF.tree("unit")]) % 1009) / 1009


def _with_tiles(
    relation: Relation, window: exp.Window, measure: exp.Expr, cuts: list[exp.Expr]
) -> tuple[Relation, exp.Expr]:
    """A row's tile counts the cuts that it is past. It is NULL in a partition that was withheld."""
    sort = read_sorts(window.args["order"])[0]
    own, *limits = (evaluate(tree).expr for tree in (measure, *cuts))
    counts_ties = isinstance(window.this, exp.CumeDist)
    is_past = (own.le if counts_ties else own.lt) if sort.descending else (own.ge if counts_ties else own.gt)
    passed = pl.sum_horizontal(is_past(limit).cast(pl.Int64) for limit in limits)
    tile = Value(pl.when(limits[0].is_not_null()).then(passed + 1), Facts(Kind.INT, (1, len(cuts) + 1)))
    column, tiles = computed(f"tile({relation.identity},{identity(window)})", tile, Role.DATA)
    build = MarkRows(relation.build, column, tile.expr)
    relation = replace(relation, build=build, identity=column, evaluated=(*relation.evaluated, *cuts))
    tree = tiles.tree(window.sql("duckdb"))
    return relation, tree if isinstance(window.this, exp.Ntile) else exp.paren(exp.paren(tree - 0.5) / MAX_TILES)
