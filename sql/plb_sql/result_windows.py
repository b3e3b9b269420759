"""Window functions over the rows of a result. They see keys and noisy values only, so DuckDB itself works them out."""

from collections.abc import Callable
from functools import partial

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError, allow_only
from plb_sql.expressions.rules import constant_int
from plb_sql.expressions.term import as_term
from plb_sql.facts import Kind
from plb_sql.query import VERSION
from plb_sql.trees import evaluate, read_sorts

_SELECTIONS = (exp.Min, exp.Max, exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue)
_OF_VALUES = (*_SELECTIONS, exp.Sum, exp.Avg)
_TREAT_TIES_ALIKE = (exp.Rank, exp.DenseRank, exp.PercentRank, exp.CumeDist)
_COUNT_ROWS = (exp.RowNumber, exp.Ntile, exp.Lag, exp.Lead)
_NAMES = "SUM, AVG, MIN, MAX, COUNT(*), LAG, LEAD, FIRST_VALUE, LAST_VALUE, ROW_NUMBER, NTILE or a rank"


def window_argument(window: exp.Window) -> exp.Expr | None:
    function: exp.Expr = window.this
    if isinstance(function, _OF_VALUES):
        allow_only(function, "this", "offset", "default")
        return function.this or exp.Null()
    if isinstance(function, exp.Count) and isinstance(function.this, exp.Star):
        return None
    if not isinstance(function, (*_TREAT_TIES_ALIKE, *_COUNT_ROWS)):
        raise SqlError("This window function is not supported.", fix=f"Use {_NAMES}.", node=window)
    allow_only(function, *["this"] * isinstance(function, exp.Ntile))
    return None


def window_kind(window: exp.Window, argument: Kind) -> Kind:
    function = window.this
    if argument in (Kind.DATE, Kind.TIMESTAMP):
        if isinstance(function, exp.Sum) or function.args.get("default"):
            raise SqlError("This needs a number, not a date.", fix="Use a difference of dates.", node=window)
        return argument
    is_whole = argument in (Kind.INT, Kind.BOOL) and not isinstance(function, exp.Avg | exp.PercentRank | exp.CumeDist)
    return Kind.INT if is_whole else Kind.FLOAT


def window_over(window: exp.Window, key: Callable[[exp.Expr], pl.Expr]) -> Callable[[pl.Expr], pl.Expr]:
    """From the Float64 argument to the Float64 result. `key` translates what the window partitions and orders by."""
    allow_only(window, "this", "partition_by", "order", "spec", "over")
    partition = {"version": pl.col(VERSION)} | {
        f"p{i}": key(tree) for i, tree in enumerate(window.args.get("partition_by") or ())
    }
    sorts = read_sorts(window.args.get("order"))
    inputs = partition | {f"o{i}": key(sort.tree) for i, sort in enumerate(sorts)}
    order = [f"o{i}{' DESC' * s.descending} NULLS {'LAST' if s.nulls_last else 'FIRST'}" for i, s in enumerate(sorts)]
    frame = _frame(window.args.get("spec"))
    if isinstance(window.this, _COUNT_ROWS) or (frame[:4] == "ROWS" and not isinstance(window.this, _TREAT_TIES_ALIKE)):
        order.append("place")
    clauses = [f"{word} BY {', '.join(names)}" for word, names in (("PARTITION", partition), ("ORDER", order)) if names]
    sql = f"SELECT ({_call(window.this)} OVER ({' '.join(clauses)} {frame}))::DOUBLE AS y FROM cells ORDER BY place"
    _require_valid(sql, list(inputs))
    named = [pl.int_range(pl.len()).alias("place"), *(expr.alias(name) for name, expr in inputs.items())]
    return lambda argument: pl.struct(argument.alias("x"), *named).map_batches(partial(_answer, sql), pl.Float64)


def least_over(window: exp.Window, key: Callable[[exp.Expr], pl.Expr]) -> Callable[[pl.Expr], pl.Expr] | None:
    """The same window, made to give the least of the values that it draws on."""
    if not isinstance(window.this, _OF_VALUES):
        return None
    window = window.copy()
    window.this.set("default", None)
    if isinstance(window.this, exp.Sum | exp.Avg | exp.Max):
        window.set("this", exp.Min(this=window.this.this))
    return window_over(window, key)


def _call(function: exp.Expr) -> str:
    if isinstance(function, exp.Ntile):
        return f"ntile({_whole(function.this, 'number of tiles', 1)})"
    arguments = ["x"] * isinstance(function, _OF_VALUES)
    if isinstance(function, exp.Lag | exp.Lead):
        offset, default = function.args.get("offset"), function.args.get("default")
        arguments += [_whole(offset, "offset", 0) if offset else "1", _whole(default, "default") if default else "NULL"]
    assert isinstance(function, exp.Func)
    return f"{function.sql_name()}({', '.join(arguments)})"


def _frame(spec: exp.Expr | None) -> str:
    if spec is None:
        return ""
    allow_only(spec, "kind", "start", "start_side", "end", "end_side")
    kind, ends = spec.text("kind").upper(), []
    for name in ("start", "end"):
        end = spec.args.get(name) or "CURRENT ROW"
        if kind != "ROWS" and not isinstance(end, str):
            raise SqlError("A window's size is counted in ROWS.", fix="Write ROWS 2 PRECEDING.", node=spec)
        ends.append(f"{end if isinstance(end, str) else _whole(end, 'size', 0)} {spec.text(f'{name}_side')}")
    return f"{kind} BETWEEN {ends[0]} AND {ends[1]}"


def _whole(tree: exp.Expr | None, role: str, least: int = -(10**9)) -> str:
    number = constant_int(as_term(evaluate(tree or exp.Null())), role)
    if number < least:
        raise SqlError(f"The {role} must be at least {least}.", fix="Raise it.", node=tree)
    return str(number)


def _require_valid(sql: str, inputs: list[str]) -> None:
    import duckdb

    try:
        _answer(sql, pl.DataFrame({name: [0.0] for name in ("x", "place", *inputs)}).to_struct())
    except duckdb.Error:
        raise SqlError("This window's frame is not valid.", fix="Write its start before its end.") from None


def _answer(sql: str, inputs: pl.Series) -> pl.Series:
    import duckdb

    with duckdb.connect(config={"threads": 1, "enable_external_access": False}) as database:
        database.register("cells", inputs.struct.unnest().to_arrow())
        return pl.DataFrame(database.sql(sql)).to_series()
