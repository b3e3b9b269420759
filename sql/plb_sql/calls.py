"""Aggregate calls, in all their spellings, read into one form."""

from dataclasses import dataclass, replace
from fractions import Fraction

from sqlglot import exp

from plb_sql.errors import SqlError, allow_only, blaming
from plb_sql.expressions.translate import as_number
from plb_sql.facts import Kind, Value
from plb_sql.query import Function
from plb_sql.trees import conjuncts, evaluate, identity, is_unit, not_null, read_sorts, unwrapped

_ONE_ARGUMENT: dict[type[exp.Expr], Function] = {
    exp.Sum: Function.SUM,
    exp.Avg: Function.AVG,
    exp.Variance: Function.VAR_SAMP,
    exp.VariancePop: Function.VAR_POP,
    exp.Stddev: Function.STDDEV_SAMP,
    exp.StddevSamp: Function.STDDEV_SAMP,
    exp.StddevPop: Function.STDDEV_POP,
    exp.Min: Function.MIN,
    exp.Max: Function.MAX,
}
_TWO_ARGUMENTS: dict[type[exp.Expr], Function] = {
    exp.CovarPop: Function.COVAR_POP,
    exp.CovarSamp: Function.COVAR_SAMP,
    exp.Corr: Function.CORR,
    exp.RegrSlope: Function.REGR_SLOPE,
    exp.RegrIntercept: Function.REGR_INTERCEPT,
}
_QUANTILES: dict[type[exp.Expr], Function] = {
    exp.PercentileCont: Function.QUANTILE_CONT,
    exp.PercentileDisc: Function.QUANTILE_DISC,
    exp.Quantile: Function.QUANTILE_DISC,
    exp.ApproxQuantile: Function.QUANTILE_DISC,
}
_WEIGHTED_FORMS = {"weighted_avg": "x, weight", "weighted_median": "x, weight", "weighted_quantile": "x, weight, 0.9"}
COUNTS = frozenset({Function.COUNT, Function.COUNT_UNITS, Function.COUNT_DISTINCT})
SELECTIONS = frozenset({Function.MIN, Function.MAX, Function.QUANTILE_DISC})
"""The aggregates whose result is one of their argument's values."""
WEIGHTED = frozenset({Function.WEIGHTED_AVG, Function.WEIGHTED_RATIO, Function.WEIGHTED_QUANTILE})
LOCATIONS = SELECTIONS | {Function.AVG, Function.QUANTILE_CONT}
"""The aggregates whose result lies within their argument's bounds."""
_ALSO_WHOLE = frozenset({Function.SUM, Function.WEIGHTED_QUANTILE})
TEMPORAL = frozenset({Kind.DATE, Kind.TIMESTAMP})


@dataclass(frozen=True, eq=False)
class Call:
    function: Function
    arguments: tuple[exp.Expr, ...] = ()
    tests: tuple[exp.Expr, ...] = ()
    """A row counts only if all of these hold."""
    quantile: Fraction | None = None

    @property
    def tests_identity(self) -> str:
        return "&".join(sorted(set(map(identity, self.tests))))

    @property
    def identity(self) -> str:
        return f"{self.function}({identity(list(self.arguments))},{self.tests_identity},{self.quantile})"

    def number(self, argument: exp.Expr) -> tuple[Value, Kind]:
        """An argument as a number, and the kind that it had."""
        value = evaluate(argument)
        kind = value.facts.kind
        if kind in TEMPORAL and self.function not in LOCATIONS:
            raise SqlError(
                f"{self.function.upper()} needs a number, not a {kind}.",
                fix="Use a difference, such as date_diff('day', DATE '2026-01-01', x).",
                node=argument,
            )
        with blaming(argument):
            return as_number(value), kind

    def result_kind(self, argument: Kind) -> Kind:
        whole = argument in (Kind.INT, Kind.BOOL) and self.function in SELECTIONS | _ALSO_WHOLE
        if whole or self.function in COUNTS:
            return Kind.INT
        return argument if argument in TEMPORAL else Kind.FLOAT


def is_grouping(node: exp.Expr) -> bool:
    return isinstance(node, exp.Grouping | exp.GroupingId)


def is_aggregate(node: exp.Expr) -> bool:
    if is_windowed(node):
        return False
    if isinstance(node, exp.Anonymous):
        return node.name.lower() in ("mean", "count_star", *_WEIGHTED_FORMS)
    return isinstance(node, exp.AggFunc | exp.Filter | exp.WithinGroup | exp.IgnoreNulls) and not is_grouping(node)


def is_windowed(node: exp.Expr) -> bool:
    """Whether this is the function before OVER."""
    parent = node.parent if node.arg_key == "this" else None
    is_wrapped = isinstance(parent, exp.Filter | exp.WithinGroup | exp.IgnoreNulls) and is_windowed(parent)
    return isinstance(parent, exp.Window) or is_wrapped


def first_aggregate(tree: exp.Expr) -> exp.Expr | None:
    return next((node for node in tree.walk() if is_aggregate(node) or is_grouping(node)), None)


def refuse_aggregates(tree: exp.Expr, place: str) -> None:
    if found := first_aggregate(tree):
        raise SqlError(
            f"An aggregate cannot be used in {place}.",
            fix="Test aggregates in HAVING. To use each person's total, compute it in a subquery grouped by the unit.",
            node=found,
        )


def read_call(node: exp.Expr) -> Call:
    call = _read(node)
    for part in (*call.arguments, *call.tests):
        refuse_aggregates(part, "another aggregate")
    return call


def _read(node: exp.Expr) -> Call:
    if isinstance(node, exp.Filter):
        allow_only(node, "this", "expression")
        call = _read(node.this)
        return replace(call, tests=(*call.tests, *conjuncts(node.expression.this)))
    if isinstance(node, exp.WithinGroup) or type(node) in _QUANTILES:
        return _quantile(node)
    if isinstance(node, exp.Count):
        allow_only(node, "this", "big_int")
        return _count(node.this)
    if isinstance(node, exp.ApproxDistinct):
        return Call(Function.COUNT_DISTINCT, _arguments(node, "this"))
    if isinstance(node, exp.CountIf):
        return Call(Function.COUNT, tests=tuple(conjuncts(*_arguments(node, "this"))))
    if isinstance(node, exp.Median):
        return Call(Function.QUANTILE_CONT, _arguments(node, "this"), quantile=Fraction(1, 2))
    if type(node) in _ONE_ARGUMENT:
        return Call(_ONE_ARGUMENT[type(node)], _arguments(node, "this"))
    if type(node) in _TWO_ARGUMENTS:
        return Call(_TWO_ARGUMENTS[type(node)], _arguments(node, "this", "expression"))
    if isinstance(node, exp.Anonymous):
        match node.name.lower(), node.expressions:
            case "mean", [argument]:
                return Call(Function.AVG, (_plain(argument),))
            case "count_star", []:
                return Call(Function.COUNT)
            case "weighted_avg", [value, weight]:
                return Call(Function.WEIGHTED_AVG, (_plain(value), _plain(weight)))
            case "weighted_median", [value, weight]:
                return Call(Function.WEIGHTED_QUANTILE, (_plain(value), _plain(weight)), quantile=Fraction(1, 2))
            case "weighted_quantile", [value, weight, level]:
                return Call(Function.WEIGHTED_QUANTILE, (_plain(value), _plain(weight)), quantile=_level(level))
            case name, _ if name in _WEIGHTED_FORMS:
                raise SqlError("These are not its arguments.", fix=f"Write {name}({_WEIGHTED_FORMS[name]}).", node=node)
    raise SqlError(
        "This aggregate is not supported.",
        fix="Use COUNT, COUNT_IF, SUM, AVG, MEDIAN, QUANTILE_CONT, QUANTILE_DISC, MIN, MAX, VAR_*, STDDEV_*, COVAR_*, "
        "CORR, REGR_SLOPE, REGR_INTERCEPT, WEIGHTED_AVG, WEIGHTED_MEDIAN or WEIGHTED_QUANTILE.",
        node=node,
    )


def _arguments(node: exp.Expr, *names: str) -> tuple[exp.Expr, ...]:
    allow_only(node, *names)
    if not all(node.args.get(name) for name in names):
        raise SqlError("This aggregate lacks an argument.", fix=f"Give it {len(names)}.", node=node)
    return tuple(_plain(node.args[name]) for name in names)


def _plain(argument: exp.Expr) -> exp.Expr:
    if isinstance(argument, exp.Distinct | exp.Order | exp.Star):
        raise SqlError(
            "This aggregate takes a plain expression.",
            fix="DISTINCT and * work in COUNT only, and ORDER BY is not needed.",
            node=argument,
        )
    return argument


def _count(argument: exp.Expr | None) -> Call:
    if isinstance(argument, exp.Distinct):
        allow_only(argument, "expressions")
        if len(argument.expressions) != 1:
            raise SqlError("COUNT(DISTINCT ...) takes one expression.", fix="Bracket them: (a, b).", node=argument)
        if isinstance(listed := argument.expressions[0], exp.Tuple) and listed.expressions:
            return Call(Function.COUNT_DISTINCT, (_as_one_text(listed.expressions),))
        return Call(Function.COUNT_DISTINCT, (_plain(argument.expressions[0]),))
    if isinstance(argument, exp.Star):
        allow_only(argument)
    if argument is None or isinstance(argument, exp.Star | exp.Literal) or is_unit(argument):
        return Call(Function.COUNT)
    return Call(Function.COUNT, tests=(not_null(_plain(argument)),))


def _as_one_text(parts: list[exp.Expr]) -> exp.Expr:
    """Equal only if every part is. Each has its length before it, which NULL lacks."""
    texts = [exp.cast(exp.paren(part), "text") for part in parts]
    pieces = ((exp.Length(this=text.copy()), exp.Literal.string(":"), text) for text in texts)
    return exp.Concat(expressions=[piece for own in pieces for piece in own], coalesce=True)


def _quantile(node: exp.Expr) -> Call:
    if isinstance(node, exp.WithinGroup):
        if type(node.this) not in _QUANTILES:
            raise SqlError("WITHIN GROUP is for percentiles.", fix="Use PERCENTILE_CONT or PERCENTILE_DISC.", node=node)
        (level,) = _arguments(node.this, "this")
        return _ordered_quantile(_QUANTILES[type(node.this)], level, node.expression)
    function = _QUANTILES[type(node)]
    if isinstance(node.this, exp.Order):
        allow_only(node, "this")
        return _ordered_quantile(function, node.this.this, node.this)
    argument, level = _arguments(node, "this", "quantile" if isinstance(node, exp.Quantile) else "expression")
    return Call(function, (argument,), quantile=_level(level))


def _ordered_quantile(function: Function, level: exp.Expr, order: exp.Expr | None) -> Call:
    if order is None or len(order.expressions) != 1:
        raise SqlError("A quantile orders by one expression.", fix="Write ORDER BY x.", node=order or level)
    (sort,), quantile = read_sorts(order), _level(level)
    if sort.descending and function is Function.QUANTILE_DISC:
        raise SqlError("A discrete quantile cannot be DESC.", fix="Ask for 1 - q in ascending order.", node=sort.tree)
    return Call(function, (sort.tree,), quantile=1 - quantile if sort.descending else quantile)


def _level(tree: exp.Expr) -> Fraction:
    node = unwrapped(tree)
    try:
        if isinstance(node, exp.Literal) and node.is_number and 0 <= (level := float(node.name)) <= 1:
            return Fraction(repr(level))
    except ValueError:
        pass  # sqlglot takes `1e` for a number
    raise SqlError(
        "A quantile's level must be a plain number from 0 to 1.",
        fix="Write QUANTILE_CONT(x, 0.9). A list, as in QUANTILE_CONT(x, [0.25, 0.75]), must be a whole SELECT item.",
        node=node,
    )


def split_levels(tree: exp.Expr) -> dict[str, exp.Expr]:
    """One call for each level in a list of quantiles, by the level's spelling; nothing for any other tree."""
    levels = tree.find(exp.Array) if is_aggregate(unwrapped(tree)) and tree.find(*_QUANTILES) else None
    if levels is None:
        return {}
    return {
        level.name: tree.transform(lambda node, level=level: level.copy() if isinstance(node, exp.Array) else node)
        for level in levels.expressions
    }
