"""Survey weights: a ratio of sums that is a weighted mean, and a weight as an aggregate's argument."""

from dataclasses import replace

from sqlglot import exp

from plb_sql.calls import Call, is_aggregate, read_call
from plb_sql.facts import Kind
from plb_sql.query import Argument, Function
from plb_sql.trees import evaluate, identity, unwrapped


def weighted_ratio(node: exp.Expr) -> Call | None:
    """SUM(w * x) / SUM(w) over the same rows, where both are bounded and w is never negative."""
    if not isinstance(node, exp.Div):
        return None
    above, below = unwrapped(node.this), unwrapped(node.expression)
    if isinstance(below, exp.Nullif) and unwrapped(below.expression).name in ("0", "0.0"):
        below = unwrapped(below.this)
    if not (is_aggregate(above) and is_aggregate(below)):
        return None
    top, bottom = read_call(above), read_call(below)
    if {top.function, bottom.function} != {Function.SUM} or top.tests_identity != bottom.tests_identity:
        return None
    product, weight = unwrapped(top.arguments[0]), bottom.arguments[0]
    if not isinstance(product, exp.Mul):
        return None
    for value, other in ((product.this, product.expression), (product.expression, product.this)):
        if identity(other) == identity(weight) and _low_bound(value) is not None:
            least = _low_bound(weight)
            return None if least is None or least < 0 else Call(Function.WEIGHTED_RATIO, (value, weight), top.tests)
    return None


def as_weight(argument: Argument) -> Argument:
    """A negative weight counts as 0."""
    bounds = argument.bounds and (max(argument.bounds[0], 0.0), max(argument.bounds[1], 0.0))
    expr = argument.expr.clip(lower_bound=0.0)
    return replace(argument, identity=f"weight {argument.identity}", expr=expr, bounds=bounds, is_weight=True)


def _low_bound(tree: exp.Expr) -> float | None:
    facts = evaluate(tree).facts
    match facts.bounds:
        case (int() | float() as low, _) if facts.kind in (Kind.INT, Kind.FLOAT):
            return low
    return None
