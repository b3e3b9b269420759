"""Expressions that pick one of their operands: CASE, COALESCE, NULLIF, LEAST, GREATEST and clamp."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.expressions import categories, domains, spans
from plb_sql.expressions.comparisons import equal, placed
from plb_sql.expressions.conversions import alike, boolean
from plb_sql.expressions.rules import Form, Rules, ScalarFunction, Visit, check_slots
from plb_sql.expressions.term import Build, Term, assemble, derive, literal, with_span
from plb_sql.expressions.trial import try_later
from plb_sql.facts import Facts, Kind

_CHAIN = 32
"""The most WHENs nested in one another; Polars recurses through them."""


def _shared_category(branches: Sequence[Term]) -> Facts | None:
    """The category that holds every branch, if they are one category and some constants of its type."""
    facts = {branch.facts for branch in branches if not branch.is_constant}
    if len(facts) != 1 or (category := facts.pop()).kind is not Kind.CATEGORY:
        return None
    constants = [branch.constant for branch in branches if branch.constant is not None]
    fits = categories.is_number if categories.is_numeric(category) else lambda c: isinstance(c, str)
    return categories.extended(category, constants) if all(map(fits, constants)) else None


def _pick(build: Build, branches: Sequence[Term], tests: Sequence[Term] = ()) -> Term:
    """`build` takes the branches and then the tests. Any branch counts as reachable, as input may be out of bounds."""
    category = _shared_category(branches)
    branches = [categories.recode(branch, category) for branch in branches] if category else alike(branches)
    operands, kind = [*branches, *tests], branches[0].kind
    if all(operand.is_constant for operand in operands):
        return replace(derive(kind, build, *operands), scale=_scale(branches))
    try_later(build, (operand.facts for operand in operands))
    expr = build(*(operand.expr for operand in operands))
    if category:
        whole = assemble(Kind.TEXT, expr, operands, spans.EVERYTHING, domains.unknown)
        return replace(whole, facts=category, domain=partial(domains.declared, category), may_be_ood=True)
    span = spans.union(branch.span for branch in branches if not branch.is_null)
    whole = assemble(kind, expr, operands, span, partial(domains.united, [branch.domain for branch in branches]))
    return replace(whole, scale=_scale(branches), may_be_ood=any(branch.may_be_ood for branch in branches))


def _scale(branches: Sequence[Term]) -> int | None:
    scales = [branch.scale for branch in branches if branch.scale is not None]
    return max(scales) if len(scales) == len(branches) else None


def _first_match(tests: Sequence[pl.Expr], results: Sequence[pl.Expr], default: pl.Expr) -> pl.Expr:
    if len(tests) > _CHAIN:
        half = len(tests) // 2
        early = _first_match(tests[: half - 1], results[: half - 1], results[half - 1])
        late = _first_match(tests[half:], results[half:], default)
        return pl.when(pl.any_horizontal(tests[:half])).then(early).otherwise(late)
    for test, result in zip(reversed(tests), reversed(results), strict=True):
        default = pl.when(test).then(result).otherwise(default)
    return default


def choose(tests: Sequence[Term], results: Sequence[Term], default: Term) -> Term:
    def build(*exprs: pl.Expr) -> pl.Expr:
        return _first_match(exprs[len(tests) + 1 :], exprs[1 : len(tests) + 1], exprs[0])

    # Long chains name each test more than once, and must be counted so.
    weight = max(1, (len(tests) // _CHAIN).bit_length())
    return _pick(build, [default, *results], [replace(boolean(test), size=test.size * weight) for test in tests])


def _case(node: exp.Case, visit: Visit) -> Term:
    branches = node.args["ifs"]
    for branch in branches:
        check_slots(branch, "this true")
    tests = [visit(branch.this) for branch in branches]
    if node.this:
        subject = visit(node.this)
        tests = [equal(subject, test) for test in tests]
    default = visit(node.args["default"]) if node.args.get("default") else literal(None)
    return choose(tests, [visit(branch.args["true"]) for branch in branches], default)


def _if(test: Term, result: Term, default: Term | None = None) -> Term:
    return choose([test], [result], default or literal(None))


def _nullif(term: Term, other: Term) -> Term:
    if other.is_constant and other.kind is term.kind:
        kept = derive(
            term.kind, lambda x, y: pl.when(x.ne_missing(y)).then(x), term, other, span=term.span, repeats=True
        )
        return replace(kept, scale=term.scale, may_be_ood=term.may_be_ood)
    return choose([equal(term, other)], [literal(None)], term)


def _extreme(greatest: bool, first: Term, *others: Term) -> Term:
    """NULL operands are skipped, so only constants can narrow the bounds."""
    terms = [placed(term) for term in alike([first, *others])]
    low, high = spans.union(term.span for term in terms if not term.is_null)
    for term in terms:
        if term.is_constant:
            low, high = (max(low, term.span[0]), high) if greatest else (low, min(high, term.span[1]))
    build = pl.max_horizontal if greatest else pl.min_horizontal
    return replace(derive(terms[0].kind, build, *terms, span=(low, high)), scale=_scale(terms))


def _clamp(term: Term, low: Term, high: Term) -> Term:
    term, low, high = alike([term, low, high])
    if (
        term.kind in (Kind.TEXT, Kind.BOOL)
        or low.constant is None
        or high.constant is None
        or low.constant > high.constant
    ):
        raise SqlError(
            "clamp takes a number or a date, then two constants with the lower first.",
            fix="Write it like clamp(amount, 0, 100). For limits that vary, use LEAST and GREATEST.",
        )
    span = (low.span[0], high.span[1])
    clamped = derive(term.kind, pl.Expr.clip, term, low, high, span=span)
    return clamped if clamped.span == span or clamped.is_constant else with_span(clamped, span)


RULES: Rules = {
    exp.Case: Form(_case, "this ifs default"),
    exp.If: ScalarFunction(_if, "this true false"),
    exp.Coalesce: ScalarFunction(lambda first, *others: _pick(pl.coalesce, [first, *others]), flags="is_nvl is_null"),
    exp.Nullif: ScalarFunction(_nullif),
    exp.Least: ScalarFunction(partial(_extreme, False), flags="ignore_nulls"),
    exp.Greatest: ScalarFunction(partial(_extreme, True), flags="ignore_nulls"),
    "clamp": ScalarFunction(_clamp),
}
