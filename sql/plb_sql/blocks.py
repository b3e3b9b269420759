"""One SELECT's clauses, bound to the names that its FROM offers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sqlglot import exp

from plb_sql.calls import first_aggregate, is_aggregate, split_levels
from plb_sql.errors import SPAN, SqlError, allow_only, suggestion
from plb_sql.facts import UNIT
from plb_sql.grouping import GroupingSets, plain_grouping, read_grouping
from plb_sql.relations import Name, Relation, find, find_alias, in_table, known, lookup, require_table
from plb_sql.trees import Binder, Sort, identity, is_owned, leaves, read_sorts, unwrapped

_Bind = Callable[[exp.Expr], exp.Expr]

_MAX_ROW_COUNT = 2**31 - 1  # far more than a result can hold, and small enough for Polars to add two


@dataclass(frozen=True, eq=False)
class SelectItem:
    name: str
    tree: exp.Expr


@dataclass(frozen=True, eq=False)
class QueryBlock:
    """A SELECT whose trees are all over the columns of `relation`, to which WHERE has been applied."""

    node: exp.Expr
    relation: Relation
    items: tuple[SelectItem, ...]
    grouping: GroupingSets | None = None
    having: tuple[exp.Expr, ...] = ()
    order: tuple[Sort, ...] = ()
    distinct: bool = False
    limit: int | None = None
    offset: int = 0
    qualify: tuple[exp.Expr, ...] = ()
    """Tests that apply after the windows."""

    @property
    def is_cut(self) -> bool:
        return self.limit is not None or self.offset > 0

    @property
    def mixes_people(self) -> bool:
        if self.grouping is None or not self.relation.private_tables:
            return False
        return not any(map(is_owned, self.grouping.keys))


class Clauses:
    """Binds the clauses of one SELECT."""

    def __init__(
        self, select: exp.Select, names: Sequence[Name], binder: Binder, default_name: Callable[[exp.Expr], str]
    ) -> None:
        self._select, self._names, self._binder = select, names, binder
        self._aliases: list[Name] = []
        self._items: list[SelectItem] = []
        for node in select.expressions:
            is_star = isinstance(node, exp.Star) or (isinstance(node, exp.Column) and node.is_star)
            self._items += self._star(node) if is_star else self._item(node, default_name)
        if not self._items:
            raise SqlError("Nothing is selected.", fix="Select an aggregate, such as COUNT(*).", node=select)

    def bind(self, node: exp.Expr) -> exp.Expr:
        return self._binder.bind(node, partial(lookup, self._names, aliases=self._aliases))

    def block(self, relation: Relation) -> QueryBlock:
        select = self._select
        grouping = self._grouping()
        keys = set(map(identity, grouping.keys)) if grouping else set()
        bind_grouped = partial(self._bind_grouped, keys=keys)
        bind_late = bind_grouped if grouping else self.bind
        on = select.args["distinct"].args.get("on") if select.args.get("distinct") else None
        having = (bind_grouped(select.args["having"].this),) if select.args.get("having") else ()
        order = tuple(self._order(bind_late if on else bind_grouped))
        qualify = tuple(self._qualify(bind_late, order))
        trees = [*(item.tree for item in self._items), *(sort.tree for sort in order), *qualify]
        if grouping is None and (having or any(map(first_aggregate, trees))):
            grouping = plain_grouping(())
        distinct = bool(select.args.get("distinct")) and not on
        limit, offset = _row_count(select.args.get("limit")), _row_count(select.args.get("offset")) or 0
        return QueryBlock(
            select, relation, tuple(self._items), grouping, having, order, distinct, limit, offset, qualify
        )

    def _qualify(self, bind: _Bind, order: Sequence[Sort]) -> Iterator[exp.Expr]:
        """DISTINCT ON keeps the first row of each partition, and so is a QUALIFY."""
        clause, distinct = self._select.args.get("qualify"), self._select.args.get("distinct")
        if clause:
            yield bind(clause.this)
        if distinct:
            allow_only(distinct, *["on"] * (not clause))
        if distinct and (on := distinct.args.get("on")):
            sorts = [exp.Ordered(this=s.tree.copy(), desc=s.descending, nulls_first=not s.nulls_last) for s in order]
            partition = [self._item_or(bind, node).copy() for node in on.expressions]
            first = exp.Window(this=exp.RowNumber(), partition_by=partition, order=exp.Order(expressions=sorts))
            yield first.eq(1)

    def _item(self, node: exp.Expr, default_name: Callable[[exp.Expr], str]) -> list[SelectItem]:
        body = node.this if isinstance(node, exp.Alias) else node
        tree, bare = self.bind(body), unwrapped(body)
        if isinstance(node, exp.Alias):
            name = node.alias
        elif isinstance(bare, exp.Column):
            source = find(self._names, bare)
            name = source.column if source else bare.name
        else:
            name = default_name(node)
        items = [SelectItem(f"{name}_{level}", call) for level, call in split_levels(tree).items()] or [
            SelectItem(name, tree)
        ]
        if isinstance(node, exp.Alias):
            self._aliases += [known("", item.name, item.tree) for item in items]
        return items

    def _star(self, node: exp.Expr) -> Iterator[SelectItem]:
        star = node.this if isinstance(node, exp.Column) else node
        allow_only(star, "except_", "replace")
        qualifier = ""
        if isinstance(node, exp.Column):
            allow_only(node, "this", "table")
            require_table(self._names, node)
            qualifier = node.table
        names = in_table(self._names, qualifier)
        replaced = {alias.alias.lower(): alias.this for alias in star.args.get("replace") or ()}
        excluded = {self._starred(column, star) for column in star.args.get("except_") or ()}
        for name in replaced:
            self._starred(exp.column(name), star)
        for name in names:
            if name in excluded or name.column == UNIT:
                continue
            replacement = replaced.get(name.column.lower())
            tree = self.bind(replacement) if replacement else self._binder.copy(name.tree())
            if SPAN in star.meta:
                tree.meta[SPAN] = star.meta[SPAN]
            yield SelectItem(name.column, tree)

    def _starred(self, column: exp.Expr, star: exp.Expr) -> Name:
        name = find(self._names, column) if isinstance(column, exp.Column) else None
        if name is None:
            fix = suggestion(column.name, [name.column for name in self._names])
            raise SqlError(f"There is no column {column.name} to exclude or replace.", fix=fix, node=star)
        return name

    def _grouping(self) -> GroupingSets | None:
        group = self._select.args.get("group")
        if group is None:
            return None
        if not group.args.get("all"):
            return read_grouping(group, lambda node: self._ordinal(node) or self.bind(node))
        allow_only(group, "all")
        return plain_grouping(i.tree for i in self._items if any(leaves(i.tree)) and not first_aggregate(i.tree))

    def _ordinal(self, node: exp.Expr) -> exp.Expr | None:
        if not (isinstance(node, exp.Literal) and node.is_number):
            return None
        position = _whole_number(node)
        if position is None or not 1 <= position <= len(self._items):
            raise SqlError(
                f"There is no SELECT item number {node.name}.",
                fix=f"Use a name, or a position from 1 to {len(self._items)}.",
                node=node,
            )
        return self._items[position - 1].tree

    def _bind_grouped(self, node: exp.Expr, keys: set[str]) -> exp.Expr:
        """After grouping, a column that is neither a key nor inside an aggregate gives way to an alias."""

        def meaning(column: exp.Column) -> exp.Expr:
            alias = find_alias(self._aliases, column)
            if alias is None or inside_aggregate(column):
                return lookup(self._names, column, self._aliases)
            source = find(self._names, column)
            return source.tree() if source and identity(source.tree()) in keys else alias.tree()

        return self._binder.bind(node, meaning)

    def _order(self, bind: _Bind) -> Iterator[Sort]:
        order = self._select.args.get("order")
        if order is None:
            return
        allow_only(order, "expressions")
        for sort in read_sorts(order):
            node = unwrapped(sort.tree)
            is_all = isinstance(node, exp.Var) and node.name.upper() == "ALL"
            trees = [item.tree for item in self._items] if is_all else [self._item_or(bind, node)]
            yield from (replace(sort, tree=tree) for tree in trees)

    def _item_or(self, bind: _Bind, node: exp.Expr) -> exp.Expr:
        """In ORDER BY and DISTINCT ON, a bare name or a position means a SELECT item."""
        outputs = [known("", item.name, item.tree) for item in self._items]
        output = find_alias(outputs, node) if isinstance(node, exp.Column) else None
        return self._binder.bind(node, lambda _: output.tree()) if output else self._ordinal(node) or bind(node)


def distinct_as_grouping(block: QueryBlock) -> QueryBlock:
    """SELECT DISTINCT over rows is GROUP BY its items."""
    if not block.distinct or block.grouping:
        return block
    keys = (item.tree for item in block.items if any(leaves(item.tree)))
    return replace(block, grouping=plain_grouping(keys), distinct=False)


def inside_aggregate(node: exp.Expr) -> bool:
    return node.parent is not None and (is_aggregate(node.parent) or inside_aggregate(node.parent))


def _row_count(clause: exp.Expr | None) -> int | None:
    if clause is None:
        return None
    allow_only(clause, "expression", "count", "direction", "limit_options")
    if options := clause.args.get("limit_options"):
        allow_only(options, "rows")
    node = clause.args.get("expression") or clause.args.get("count") or exp.Literal.number(1)
    if isinstance(node, exp.Null) or (isinstance(node, exp.Var) and node.name.upper() == "ALL"):
        return None
    count = _whole_number(node)
    if count is None:
        raise SqlError("LIMIT and OFFSET take a whole number.", fix="Write, for example, LIMIT 10.", node=node)
    return count


def _whole_number(node: exp.Expr) -> int | None:
    if isinstance(node, exp.Literal) and node.name.isdecimal():
        return int(min(float(node.name), _MAX_ROW_COUNT))
    return None
