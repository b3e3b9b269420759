"""Comparisons and three-valued logic."""

import operator
import re
from collections.abc import Sequence

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.expressions import categories
from plb_sql.expressions.conversions import alike, boolean, number
from plb_sql.expressions.date_arithmetic import as_durations
from plb_sql.expressions.rules import Form, Rules, ScalarFunction, Visit
from plb_sql.expressions.term import Build, Term, derive, literal
from plb_sql.facts import OOD, Kind

_WHOLE = re.compile(r"([+-]?[0-9]{1,40})(\.0*)?")


def negate(term: Term) -> Term:
    return derive(Kind.BOOL, operator.invert, boolean(term))


def both(*terms: Term) -> Term:
    return derive(Kind.BOOL, pl.all_horizontal, *map(boolean, terms))


def either(*terms: Term) -> Term:
    return derive(Kind.BOOL, pl.any_horizontal, *map(boolean, terms))


def is_null(term: Term) -> Term:
    return derive(Kind.BOOL, pl.Expr.is_null, term)


def equal(left: Term, right: Term) -> Term:
    if left.is_constant and not right.is_constant:
        left, right = right, left
    if right.is_constant and not right.is_null and (left.kind is Kind.CATEGORY or left.unit is not None):
        return _among(left, [right])
    pair = alike([left, right])
    if pair[0].kind is Kind.TEXT or left.is_null or right.is_null or not (left.may_be_ood or right.may_be_ood):
        return _compared(operator.eq, *pair)
    # OOD has no number, yet it is known to equal none.
    unknown = either(is_null(left), is_null(right))
    return derive(Kind.BOOL, lambda a, b, null: pl.when(~null).then((a == b).fill_null(False)), *pair, unknown)


def _among(term: Term, constants: Sequence[Term]) -> Term:
    """Whether a term is one of these constants, none of which is NULL."""
    if term.kind is Kind.CATEGORY:
        labels = [categories.require_label(term.facts, constant.constant) for constant in constants]
        return _is_in(term, labels)
    if term.unit is not None:
        return _is_in(term, [_person(constant.constant) for constant in constants])
    term, *constants = alike([term, *constants])
    return _is_in(term, [constant.constant for constant in constants])


def _is_in(term: Term, values: Sequence[object]) -> Term:
    if len(values) == 1:
        return derive(Kind.BOOL, lambda x: x == pl.lit(values[0], term.facts.dtype), term)
    return derive(Kind.BOOL, lambda x: x.is_in(pl.lit(list(values), pl.List(term.facts.dtype))), term)


def _person(constant: object) -> str:
    """A literal id in the unit column's spelling, in which 7, 7.0 and ' 7' are one person."""
    spelt = str(constant).strip()
    return str(int(whole[1])) if (whole := _WHOLE.fullmatch(spelt)) else spelt


def is_in(term: Term, *options: Term) -> Term:
    constants = [option for option in options if option.is_constant and not option.is_null]
    tests = [equal(term, option) for option in options if option.is_null or not option.is_constant]
    return either(*tests, *([_among(term, constants)] if constants else []), literal(False))


def not_distinct(left: Term, right: Term) -> Term:
    same, neither = equal(left, right), both(is_null(left), is_null(right))
    return derive(Kind.BOOL, pl.Expr.fill_null, same, neither)


def ordered(compare: Build, left: Term, right: Term) -> Term:
    pair = alike([_declared_spelling(left, right), _declared_spelling(right, left)])
    return _compared(compare, *map(placed, pair))


def _compared(compare: Build, left: Term, right: Term) -> Term:
    # Polars rewrites a comparison with NULL in terms of the frame's length, and then it is no longer row by row.
    return literal(None, Kind.BOOL) if left.is_null or right.is_null else derive(Kind.BOOL, compare, left, right)


def _declared_spelling(term: Term, other: Term) -> Term:
    if not isinstance(term.constant, str):
        return term
    if other.kind is Kind.CATEGORY:
        return literal(categories.find_label(other.facts, term.constant) or term.constant)
    if other.unit is not None and _WHOLE.fullmatch(term.constant.strip()):
        return number(term)
    return term


def placed(term: Term) -> Term:
    """Text with NULL for OOD, which has no place in any order."""
    return derive(Kind.TEXT, lambda x: x.replace(OOD, None), term) if term.may_be_ood else term


def _ordering(compare: Build) -> Form:
    def build(node: exp.Binary, visit: Visit) -> Term:
        left, right = as_durations(node.this, node.expression, visit) or (visit(node.this), visit(node.expression))
        return ordered(compare, left, right)

    return Form(build)


def _between(term: Term, low: Term, high: Term) -> Term:
    return both(ordered(operator.ge, term, low), ordered(operator.le, term, high))


def _is(node: exp.Is, visit: Visit) -> Term:
    term, wanted = visit(node.this), node.expression
    if isinstance(wanted, exp.Null):
        test = is_null(term)
    elif isinstance(wanted, exp.Boolean):
        test = derive(Kind.BOOL, pl.Expr.eq_missing, boolean(term), literal(bool(wanted.this)))
    else:
        raise SqlError("IS takes NULL, TRUE, FALSE or DISTINCT FROM.", fix="Compare other values with =.")
    return negate(test) if node.args.get("negate") else test


RULES: Rules = {
    exp.And: ScalarFunction(both),
    exp.Or: ScalarFunction(either),
    exp.Not: ScalarFunction(negate),
    exp.EQ: ScalarFunction(equal),
    exp.NEQ: ScalarFunction(lambda left, right: negate(equal(left, right))),
    exp.NullSafeEQ: ScalarFunction(not_distinct),
    exp.NullSafeNEQ: ScalarFunction(lambda left, right: negate(not_distinct(left, right))),
    exp.LT: _ordering(operator.lt),
    exp.LTE: _ordering(operator.le),
    exp.GT: _ordering(operator.gt),
    exp.GTE: _ordering(operator.ge),
    exp.In: ScalarFunction(is_in),
    exp.Between: ScalarFunction(_between, "this low high"),
    exp.Is: Form(_is, "this expression negate"),
}
