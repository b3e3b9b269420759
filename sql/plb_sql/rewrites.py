"""Shorthand and synonyms, written out before a statement is read."""

from collections.abc import Collection, Mapping, Sequence

from sqlglot import exp

from plb_sql.errors import SPAN, SqlError, allow_only
from plb_sql.limits import MAX_SOURCES
from plb_sql.trees import conjuncts


def simplified(statement: exp.Expr, tables: Collection[str]) -> exp.Expr:
    holder = exp.Paren(this=statement.copy())
    for node in reversed(list(holder.bfs())):
        if isinstance(node, exp.Select):
            _write_out_windows(node)
            _move_subqueries_to_where(node)
        elif isinstance(node, exp.Table | exp.Column) and node.args.get("db"):
            _drop_schema(node, tables)
        elif isinstance(node, exp.Binary) and _quantifier(node.expression):
            node.replace(exp.Paren(this=_quantified(node, node.expression)))
        elif isinstance(node, exp.In) and isinstance(listed := node.args.get("field"), exp.Array):
            node.replace(exp.In(this=node.this, expressions=listed.expressions))
    _Inliner().write_out(holder.this, {})
    written: exp.Expr = holder.this.pop()
    return written


class _Inliner:
    """Puts each WITH query where it is used."""

    def __init__(self) -> None:
        self._sources = 0

    def write_out(self, node: exp.Expr, visible: Mapping[str, tuple[exp.CTE, Mapping]]) -> None:  # type: ignore[type-arg]
        if clause := node.args.get("with_"):
            allow_only(clause.pop(), "expressions")
            for cte in clause.expressions:
                allow_only(cte, "this", "alias", "materialized")
                visible = {**visible, cte.alias.lower(): (cte, visible)}
        self._sources += isinstance(node, exp.Table | exp.SetOperation)
        if self._sources > MAX_SOURCES:
            reason = f"The query uses tables and subqueries more than {MAX_SOURCES} times."
            raise SqlError(reason, fix="Split it into several queries.", node=node)

        def is_inner(part: exp.Expr) -> bool:
            return part is not node and isinstance(part, exp.Query | exp.Table | exp.Pivot)

        for inner in list(filter(is_inner, node.dfs(prune=is_inner))):
            self.write_out(inner, visible)
        is_name = (
            isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier) and not node.meta.get(_QUALIFIED)
        )
        if is_name and node.name.lower() in visible:
            cte, scope = visible[node.name.lower()]
            names = [*node.alias_column_names, *cte.alias_column_names[len(node.alias_column_names) :]]
            alias = exp.TableAlias(
                this=exp.to_identifier(node.alias_or_name), columns=[exp.to_identifier(name) for name in names]
            )
            kept = {name: node.args.get(name) for name in ("joins", "pivots", "sample")}
            subquery = node.replace(exp.Subquery(this=cte.this.copy(), alias=alias, **kept))
            self.write_out(subquery.this, scope)


_QUALIFIED = "qualified"


def _drop_schema(node: exp.Table | exp.Column, tables: Collection[str]) -> None:
    """A dataset has one schema, so any name will do for it. A table may also be declared under its full name."""
    full = ".".join(part.name for part in node.parts)
    if isinstance(node, exp.Table) and full.lower() in map(str.lower, tables):
        node.set("alias", node.args.get("alias") or exp.TableAlias(this=node.this.copy()))
        node.set("this", exp.to_identifier(full, quoted=True))
    node.meta[_QUALIFIED] = True
    node.set("db", None)
    node.set("catalog", None)


def _quantifier(node: exp.Expr | None) -> str | None:
    if isinstance(node, exp.Anonymous) and len(node.expressions) == 1 and node.name.lower() in ("all", "some"):
        return node.name.lower()
    return node.key if isinstance(node, exp.Any | exp.All) else None


def _quantified(test: exp.Binary, options: exp.Expr) -> exp.Expr:
    """`= ANY` is IN and `<> ALL` is NOT IN. Any other test of a list is made for each item."""
    listed = options.expressions[0] if isinstance(options, exp.Anonymous) else options.this
    is_any = _quantifier(options) != "all"
    listed = listed.unnest() if isinstance(listed, exp.Paren) else listed
    if isinstance(test, exp.EQ if is_any else exp.NEQ) and isinstance(listed, exp.Query | exp.Array):
        query = listed if isinstance(listed, exp.Subquery) else exp.Subquery(this=listed)
        among = {"query": query} if isinstance(listed, exp.Query) else {"expressions": listed.expressions}
        member = exp.In(this=test.this, **among)
        if SPAN in test.meta:
            member.meta[SPAN] = test.meta[SPAN]
        return member if is_any else exp.Not(this=exp.Paren(this=member))
    if not isinstance(listed, exp.Array) or not listed.expressions:
        fix = "Write a list, as in ANY([1, 2]), or compare with the subquery's MIN or MAX."
        raise SqlError("Over a subquery, only = ANY and <> ALL are supported.", fix=fix, node=test)
    tests = [type(test)(**{**test.args, "this": test.this.copy(), "expression": each}) for each in listed.expressions]
    return exp.or_(*tests) if is_any else exp.and_(*tests)


def _move_subqueries_to_where(select: exp.Select) -> None:
    """An inner join's tests mean the same there, unless a later join brings unmatched rows back."""
    joins = select.args.get("joins") or ()
    if any(each.side in ("RIGHT", "FULL") for each in joins):
        return
    for each in (each for each in joins if not each.side and each.kind in ("", "INNER") and each.args.get("on")):
        for test in (test for test in conjuncts(each.args["on"]) if test.find(exp.Query)):
            select.where(test.copy(), copy=False)
            test.replace(exp.true())


def _write_out_windows(select: exp.Select) -> None:
    """`OVER w`, with `WINDOW w AS (...)`."""
    defined: dict[str, exp.Window] = {}
    named = list(select.args.get("windows") or ())
    select.set("windows", None)
    used = [window for window in select.find_all(exp.Window) if window.parent_select is select]
    for window in (*named, *used):
        if base := window.args.get("alias"):
            if base.name.lower() not in defined:
                raise SqlError(f"No window is called {base.name}.", fix="Define it with WINDOW.", node=base)
            for part in ("partition_by", "order", "spec"):
                window.set(part, window.args.get(part) or defined[base.name.lower()].copy().args.get(part))
            window.set("alias", None)
        if any(window is each for each in named):
            defined[window.name.lower()] = window


def as_distinct_count(select: exp.Select) -> exp.Select | None:
    """`SELECT COUNT(*) FROM (SELECT DISTINCT a, b FROM ...)` as one COUNT(DISTINCT (a, b))."""
    source = select.args["from_"].this if select.args.get("from_") else None
    inner = source.this if isinstance(source, exp.Subquery) else None
    call = select.expressions[0].unalias() if len(select.expressions) == 1 else None
    if not (isinstance(inner, exp.Select) and isinstance(call, exp.Count) and isinstance(call.this, exp.Star)):
        return None
    ours, theirs = ({name for name, part in each.args.items() if part} for each in (select, inner))
    if ours != {"expressions", "from_"} or theirs - {"joins", "where"} != {"expressions", "from_", "distinct"}:
        return None
    if inner.args["distinct"].args.get("on") or any(item.find(exp.Star, exp.AggFunc) for item in inner.expressions):
        return None
    listed = exp.Tuple(expressions=[item.unalias().copy() for item in inner.expressions])
    counted = exp.alias_(
        exp.Count(this=exp.Distinct(expressions=[listed])), select.expressions[0].alias or "count_star()", quoted=True
    )
    return exp.Select(
        expressions=[counted], **{name: inner.copy().args.get(name) for name in ("from_", "joins", "where")}
    )


def grouped_for_pivot(pivot: exp.Pivot, source: exp.Expr, columns: Sequence[str]) -> exp.Select:
    """The GROUP BY that a pivot of private rows stands for. The pivot is changed to spread that one's values."""
    on, calls = (pivot.expressions, pivot.args.get("using")) if pivot.this else (pivot.fields, pivot.expressions)
    if not calls:
        pivot.set("using", calls := [exp.Count(this=exp.Star())])
    used = {column.name.lower() for each in (*on, *calls) for column in each.find_all(exp.Column)}
    others = [exp.column(name, quoted=True) for name in columns if name.lower() not in used]
    items: list[exp.Expr] = (
        [each.copy() for each in pivot.args["group"].expressions] if pivot.args.get("group") else [*others]
    )
    for place, node in enumerate((*on, *calls)):
        body, name = node.this if isinstance(node, exp.In | exp.Alias) else node, f"__pivoted_{place}"
        items.append(exp.alias_(body.copy(), name))
        body.replace(exp.column(name) if place < len(on) else exp.Max(this=exp.column(name)))
    return exp.select(*items).from_(source).group_by(exp.Group(all=True))
