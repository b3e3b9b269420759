"""A scalar subquery that refers to the outer row, rewritten as a grouping that can be joined to it."""

from collections.abc import Sequence

from sqlglot import exp

from plb_sql.calls import first_aggregate
from plb_sql.derived import from_sources, nested_queries
from plb_sql.errors import SqlError, allow_only
from plb_sql.relations import Name, matching
from plb_sql.trees import conjuncts, leaf_of

VALUE = "value"


def outer_columns(node: exp.Expr, inner: Sequence[Name], outer: Sequence[Name]) -> list[exp.Column]:
    nested = list(nested_queries(node))
    parts = node.walk(prune=lambda part: any(part is query for query in nested))
    return [
        each for each in parts if isinstance(each, exp.Column) and matching(outer, each) and not matching(inner, each)
    ]


def as_grouping(select: exp.Select, inner: Sequence[Name], outer: Sequence[Name]) -> tuple[exp.Select, list[exp.Expr]]:
    """The subquery grouped by its sides of the equalities, as key_0, key_1... and VALUE; and the outer sides."""
    item, own, pairs = select.expressions[0].unalias(), [], []
    order, limit = select.args.get("order"), select.args.get("limit")
    is_first = order and limit and limit.text("expression") == "1" and not first_aggregate(item)
    allow_only(select, "expressions", "from_", "joins", "where", *["order", "limit"] * bool(is_first))
    if order:
        item = exp.First(this=exp.Order(this=item.copy(), expressions=order.copy().expressions))
    for test in conjuncts(select.args["where"].this) if select.args.get("where") else ():
        sides = list(test.iter_expressions()) if isinstance(test, exp.EQ) else []
        outside = [len(outer_columns(side, inner, outer)) for side in sides]
        if not outer_columns(test, inner, outer):
            own.append(test)
        elif sides and 0 in outside and max(outside) == len(list(sides[outside[1] > 0].find_all(exp.Column))):
            pairs.append(sides if outside[1] else sides[::-1])
        else:
            raise _refusal(test)
    if outer_columns(item, inner, outer):
        raise _refusal(item)
    keys = [exp.alias_(side.copy(), f"key_{place}") for place, (side, _) in enumerate(pairs)]
    value = item.copy() if first_aggregate(item) else exp.IgnoreNulls(this=exp.AnyValue(this=item.copy()))
    grouped = (
        exp.select(*keys, exp.alias_(value, VALUE, quoted=True)).where(*own).group_by(*(side for side, _ in pairs))
    )
    for clause in ("from_", "joins"):
        grouped.set(clause, select.copy().args.get(clause))
    return grouped, [side for _, side in pairs]


def for_wanted_keys(
    grouped: exp.Select, outside: Sequence[exp.Expr], outer: exp.Select, names: Sequence[Name]
) -> exp.Select:
    """A key that is matched with a lookup table's column takes its values from there, after the outer WHERE.

    It is then public, so that no group is withheld, and no budget goes to groups that no outer row asks for.
    """
    tests = conjuncts(outer.args["where"].this) if outer.args.get("where") else []
    sources = {source.alias_or_name: source for source in from_sources(outer) if isinstance(source, exp.Table)}
    for place, side in enumerate(outside):
        if (alias := _lookup_of(side, names)) is None or alias not in sources or not isinstance(side, exp.Column):
            continue
        own = [test for test in tests if _lookup_of(test, names) == alias]
        wanted = (
            exp.select(exp.alias_(side.copy(), f"__key_{place}")).distinct().from_(alone(sources[alias])).where(*own)
        )
        key, item = exp.column(f"__key_{place}"), grouped.expressions[place]
        grouped = grouped.join(wanted.subquery(f"__wanted_{place}"), on=item.this.eq(key))
        grouped.expressions[place].set("this", key.copy())
        grouped.args["group"].expressions[place].replace(key.copy())
    return grouped


def _lookup_of(written: exp.Expr, names: Sequence[Name]) -> str | None:
    """The alias of the one lookup table whose columns it is made of."""
    found = [matching(names, column) for column in written.find_all(exp.Column)]
    if written.find(exp.Query) or not all(len(each) == 1 for each in found):
        return None
    aliases = {name.table if (leaf := leaf_of(name.tree())) and leaf.lookup else None for (name,) in found}
    return aliases.pop() if len(aliases) == 1 else None


def alone(source: exp.Expr) -> exp.Expr:
    source = source.copy()
    source.set("joins", None)
    return source


def when_empty(select: exp.Select) -> exp.Expr | None:
    """The subquery's value on no rows, if it counts."""
    item = select.expressions[0].unalias()
    if not item.find(exp.Count, exp.CountIf):
        return None

    def on_no_rows(node: exp.Expr) -> exp.Expr:
        call = node.this if isinstance(node, exp.Filter) else node
        if not isinstance(call, exp.AggFunc):
            return node
        return exp.Literal.number(0) if isinstance(call, exp.Count | exp.CountIf) else exp.Null()

    return item.transform(on_no_rows)  # type: ignore[no-any-return]


def _refusal(node: exp.Expr) -> SqlError:
    return SqlError(
        "A subquery for one value may refer to the outer row only in equalities.",
        fix="Write it as a join, or as a window with PARTITION BY the unit.",
        node=node,
    )
