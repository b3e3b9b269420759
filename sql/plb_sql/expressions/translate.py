"""From a sqlglot tree to a Polars expression.

Claim: a row's result depends on that row alone, and no cell can make it raise, wrap or be NaN.
Why: only the rules below are applied; each is row by row and total, and every refusal rests on the SQL and the facts.
Checked by: tests/sql/test_expressions_generated.py and tests/fuzz/test_neighbouring_tables.py.
"""

import inspect
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.expressions import (
    arithmetic,
    casts,
    choices,
    comparisons,
    conversions,
    date_arithmetic,
    dates,
    hashes,
    maths,
    patterns,
    rounding,
    strings,
    time_zones,
)
from plb_sql.expressions.rules import Form, Rules, Visit, check_slots
from plb_sql.expressions.spans import SECOND
from plb_sql.expressions.term import Term, as_term, literal
from plb_sql.expressions.trial import written_at
from plb_sql.facts import Facts, Kind, Value

Resolver = Callable[[exp.Expr], Value | None]
"""Gives the value of a column, or of any other node that the caller knows; None for the rest."""

MAX_DEPTH = 120


def translate(node: exp.Expr, resolve: Resolver) -> Value:
    """The value of a scalar expression. `resolve` is offered each node first, from the top down."""
    return _translate(node, resolve, 0)


def condition(node: exp.Expr, resolve: Resolver) -> Value:
    """A Boolean, which may be NULL. As in DuckDB, a number is true unless it is zero."""
    term = _translate(node, resolve, 0)
    try:
        return conversions.boolean(term)
    except SqlError as error:
        error.node = node
        raise


def as_number(value: Value) -> Value:
    """A float for an aggregate: dates count days and timestamps seconds from 1970."""
    term = as_term(value)
    if term.kind in conversions.MOMENTS:
        unit = SECOND if term.kind is Kind.TIMESTAMP else 1
        return arithmetic.divide(conversions.position(term), literal(unit))
    if term.kind is Kind.TEXT and term.unit is None and not term.is_null:
        raise conversions.mismatch(term, "a number")
    return conversions.floating(term)


def unit_value(column: str) -> Value:
    """The undeclared unit column, whether it is Int64 or String: text, or a number where SQL needs one."""
    return Term(pl.col(column).cast(pl.String), Facts(Kind.TEXT), frozenset([column]), unit=pl.col(column))


def _translate(node: exp.Expr, resolve: Resolver, depth: int) -> Term:
    if (value := resolve(node)) is not None:
        return as_term(value)
    try:
        if depth > MAX_DEPTH:
            raise SqlError(f"This expression nests more than {MAX_DEPTH} deep.", fix="Use IN, or fewer brackets.")
        term = _apply(node, lambda child: _translate(child, resolve, depth + 1))
        written_at(node)
        return term
    except SqlError as error:
        error.node = error.node or node
        raise


def _apply(node: exp.Expr, visit: Visit) -> Term:
    rule = _RULES.get(node.name.lower() if isinstance(node, exp.Anonymous) else type(node))
    if rule is None or node.args.get("query"):
        raise _refusal(node.args.get("query") or node)
    if isinstance(rule, Form):
        check_slots(node, rule.slots)
        return rule.build(node, visit)
    check_slots(node, f"{rule.slots} {rule.flags}")
    children = node.expressions if isinstance(node, exp.Anonymous) else _children(node, rule.slots)
    try:
        inspect.signature(rule.build).bind(*children)
    except TypeError:
        raise SqlError(f"{_name(node)} does not take {len(children)} arguments.", fix="Check its arguments.") from None
    return rule.build(*[literal(child.name) if isinstance(child, exp.Var) else visit(child) for child in children])


def _children(node: exp.Expr, slots: str) -> list[exp.Expr]:
    held = [node.args.get(slot) for slot in slots.split()]
    return [child for item in held if item is not None for child in (item if isinstance(item, list) else [item])]


def _name(node: exp.Expr) -> str:
    return (
        node.sql_name() if isinstance(node, exp.Func) and not isinstance(node, exp.Anonymous) else node.name
    ).lower()


def _refusal(node: exp.Expr) -> SqlError:
    for types, reason, fix in _REFUSALS:
        if isinstance(node, types):
            return SqlError(reason, fix=fix, node=node)
    fix = "The SQL reference lists what is supported."
    if not isinstance(node, exp.Func) or isinstance(node, exp.Binary):
        return SqlError("This kind of expression is not supported.", fix=fix, node=node)
    names = [
        key if isinstance(key, str) else key.sql_name().lower()
        for key in _RULES
        if isinstance(key, str) or issubclass(key, exp.Func)
    ]
    hint = "".join(f"Did you mean {name}? " for name in get_close_matches(_name(node), names, n=1, cutoff=0.75))
    return SqlError(f"The function {_name(node)} is not supported.", fix=hint + fix, node=node)


def _literal(node: exp.Literal, visit: Visit) -> Term:
    spelt: str = node.this
    if node.is_string:
        return literal(unicodedata.normalize("NFC", spelt))  # as cleaning does to text
    if spelt.isdecimal() and len(spelt) < 20 and int(spelt) < 2**63:
        return literal(int(spelt))
    digits = len(spelt.partition(".")[2])
    is_decimal = "e" not in spelt.lower() and digits <= arithmetic.MAX_SCALE
    return replace(conversions.read_constant(literal(spelt), Kind.FLOAT), scale=digits if is_decimal else None)


_REFUSALS: list[tuple[tuple[type[exp.Expr], ...], str, str]] = [
    ((exp.Window,), "A window function cannot be used here.", "Put it in SELECT or QUALIFY."),
    (
        (exp.Subquery, exp.Select, exp.Exists, exp.Any, exp.All),
        "A subquery inside an expression could mix the rows of different people.",
        "Join on the unit, or run the subquery first and write its answer here.",
    ),
    (
        (exp.AggFunc, exp.Filter, exp.WithinGroup),
        "An aggregate cannot be used here.",
        "Put it in SELECT or HAVING, or in a subquery that groups by the unit.",
    ),
    ((exp.Rand, exp.Uuid), "Random values are not supported.", "Leave it out; noise is added for you."),
    (
        (exp.CurrentDate, exp.CurrentTimestamp, exp.CurrentTime),
        "The current time would change the query's meaning from run to run.",
        "Write the date, like DATE '2026-01-31'.",
    ),
    ((exp.Interval,), "An interval can only be added to a date or taken from one.", "Compare with date_diff instead."),
    ((exp.Star,), "* cannot be used here.", "Name a column."),
]

_RULES: Rules = {
    exp.Literal: Form(_literal, "this is_string"),
    exp.RawString: Form(lambda node, visit: literal(node.this)),
    exp.Boolean: Form(lambda node, visit: literal(bool(node.this))),
    exp.Null: Form(lambda node, visit: literal(None)),
    exp.Paren: Form(lambda node, visit: visit(node.this)),
    **arithmetic.RULES,
    **casts.RULES,
    **choices.RULES,
    **comparisons.RULES,
    **date_arithmetic.RULES,
    **dates.RULES,
    **hashes.RULES,
    **maths.RULES,
    **patterns.RULES,
    **rounding.RULES,
    **strings.RULES,
    **time_zones.RULES,
}
