"""A total written as a subquery, as in `COUNT(*) / (SELECT COUNT(*) FROM t)`, read as a window over the result."""

from sqlglot import exp

from plb_sql.calls import is_aggregate

NEEDS_EVERY_GROUP = "needs_every_group"
"""The key in a window's `meta` which says that it stands for a total over all rows."""
_ROWS = ("from_", "joins", "where")


def with_totals_as_windows(select: exp.Select, *, is_over_aggregates: bool) -> exp.Select:
    """Only a subquery on the same rows is rewritten. Any other is refused when it is bound."""
    if not any(item.find(exp.Subquery) for item in select.expressions):
        return select
    select = select.copy()
    for subquery in [node for item in select.expressions for node in item.find_all(exp.Subquery)]:
        call = _only_aggregate(subquery.this, select)
        if call is not None and is_over_aggregates:
            subquery.replace(exp.Window(this=call))
        elif call is not None and _adds_up(call) and _groups_hold_each_row_once(select):
            subquery.replace(exp.Window(this=exp.Sum(this=call))).meta[NEEDS_EVERY_GROUP] = True
    return select


def _only_aggregate(inner: exp.Expr, outer: exp.Select) -> exp.Expr | None:
    clauses = {name for name, clause in inner.args.items() if clause} - {"expressions", *_ROWS}
    if clauses or len(inner.expressions) != 1 or any(inner.args.get(name) != outer.args.get(name) for name in _ROWS):
        return None
    call: exp.Expr = inner.expressions[0].unalias()
    return call if is_aggregate(call) else None


def _adds_up(call: exp.Expr) -> bool:
    function = call.this if isinstance(call, exp.Filter) else call
    return isinstance(function, exp.Count | exp.CountIf | exp.Sum) and not function.find(exp.Distinct)


def _groups_hold_each_row_once(select: exp.Select) -> bool:
    group = select.args.get("group")
    return (
        group is not None and not select.args.get("having") and not group.find(exp.Rollup, exp.Cube, exp.GroupingSets)
    )
