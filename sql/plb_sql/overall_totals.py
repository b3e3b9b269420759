"""A total written as a subquery, as in `COUNT(*) / (SELECT COUNT(*) FROM t)`, read as a window over the result."""

from sqlglot import exp

from plb_sql.blocks import inside_aggregate
from plb_sql.calls import is_aggregate

_ROWS = ("from_", "joins", "where")


def with_totals_as_windows(select: exp.Select) -> exp.Select:
    """Only a subquery on the same rows is rewritten. That spends nothing on it, and the shares add up to one."""
    shorter, is_changed = select.copy(), False
    for subquery in [node for item in shorter.expressions for node in item.find_all(exp.Subquery)]:
        call = _only_aggregate(subquery.this, shorter)
        is_total = call is not None and _adds_up(call) and not inside_aggregate(subquery)
        if is_total and _groups_hold_each_row_once(shorter):
            subquery.replace(exp.Window(this=exp.Sum(this=call)))
            is_changed = True
    return shorter if is_changed else select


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
