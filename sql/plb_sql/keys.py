"""Group keys: their canonical values and, where the facts allow, their public sets."""

from dataclasses import replace

import polars as pl
from sqlglot import exp

from plb_sql.expressions.categories import is_numeric, look_up
from plb_sql.expressions.conversions import without_negative_zero
from plb_sql.expressions.term import Term, as_term, without_nan
from plb_sql.expressions.translate import as_number, translate
from plb_sql.facts import OOD, Facts, Kind, Value
from plb_sql.query import Key
from plb_sql.trees import evaluate, leaf_of

MAX_PUBLIC_VALUES = 10_000_000
_MAX_COUNTED_VALUES = 200_000


def canonical(value: Value) -> pl.Expr:
    """The value with one spelling for each group, so that no row decides how a group is shown."""
    return without_negative_zero(without_nan(value.expr)) if value.facts.kind is Kind.FLOAT else value.expr


def sortable(value: Value) -> pl.Expr:
    """An Enum sorts in declared order, but SQL sorts words by their spelling and numbers by their size."""
    if value.facts.kind is not Kind.CATEGORY:
        return canonical(value)
    return as_number(value).expr if is_numeric(value.facts) else value.expr.cast(pl.String)


def most_values(tree: exp.Expr) -> int | None:
    """The most values other than NULL that the tree can have once it is clamped, if they are quick to list.

    Its own domain will not do: that is for cells within their bounds, and a cell beyond them is used as written.
    """
    value = evaluate(tree)
    clamped = Value(value.expr, Facts(value.facts.kind, value.facts.bounds))
    domains = [as_term(each).domain(_MAX_COUNTED_VALUES) for each in (clamped, translate(tree, _with_any_cell))]
    return min((outcomes.values.drop_nulls().n_unique() for outcomes in domains if outcomes), default=None)


def _with_any_cell(node: exp.Expr) -> Value | None:
    """A column with only those facts that no cell can break."""
    if (leaf := leaf_of(node)) is None:
        return None
    value, facts = leaf.value, leaf.value.facts
    is_certain = facts.kind is Kind.CATEGORY or facts == Facts(facts.kind) or (leaf.lookup and facts.values)
    return value if is_certain else Value(value.expr, Facts(facts.kind), value.columns)


def make_key(value: Value, identity: str) -> Key:
    """A public key if its values can be listed from the facts alone, and otherwise an open one."""
    term = as_term(value)
    if term.kind is Kind.CATEGORY:
        return _category_key(term, identity)
    expr = canonical(term)
    if (outcomes := term.domain(MAX_PUBLIC_VALUES)) is None:
        return Key(identity, term.facts, _within_bounds(expr, term), None, None)
    values = _in_output_order(outcomes.values.drop_nulls(), term)
    position = _position(expr, values)
    public = pl.concat([values, values.clear(1)])
    kept = pl.when(position.is_not_null()).then(expr)
    return Key(identity, term.facts, kept, public, position.fill_null(pl.lit(len(values), pl.UInt32)))


def restricted(key: Key, is_kept: pl.Series) -> Key:
    """A public key with fewer values. A row with any other joins the NULL group, which is always kept."""
    assert key.public is not None
    assert key.index is not None
    if is_kept.all():
        return key
    places = is_kept.arg_true().head(-1).cast(pl.Int64)
    position = _position(key.index.cast(pl.Int64), places)
    value, index = pl.when(position.is_not_null()).then(key.value), position.fill_null(pl.lit(len(places), pl.UInt32))
    return replace(key, value=value, public=key.public.filter(is_kept), index=index)


def _category_key(term: Term, identity: str) -> Key:
    facts = term.facts
    labels = pl.Series(facts.labels, dtype=pl.String)
    order = (pl.Series(facts.values, strict=False) if is_numeric(facts) else labels).arg_sort()
    public = pl.concat([labels.gather(order), pl.Series([OOD, None])]).cast(facts.dtype)
    position = term.expr.cat.physical()
    if not order.is_sorted():
        position = look_up(position, order.arg_sort().extend_constant(len(labels), 1))
    index = position.cast(pl.UInt32).fill_null(pl.lit(len(labels) + 1, pl.UInt32))
    return Key(identity, facts, term.expr, public, index)


def _within_bounds(expr: pl.Expr, term: Term) -> pl.Expr:
    if term.facts.bounds:
        low, high = (pl.lit(end, term.facts.dtype) for end in term.facts.bounds)
        return pl.when(expr.is_between(low, high)).then(expr)
    return pl.when(expr.is_finite()).then(expr) if term.kind is Kind.FLOAT else expr


def _in_output_order(values: pl.Series, term: Term) -> pl.Series:
    if term.kind is Kind.FLOAT:
        finite = values.filter(values.is_finite())
        values = pl.select(canonical(Value(pl.lit(finite), term.facts))).to_series()
    values = values.sort().unique(maintain_order=True)
    return pl.concat([values.filter(values != OOD), values.filter(values == OOD)]) if term.may_be_ood else values


def _position(expr: pl.Expr, values: pl.Series) -> pl.Expr:
    """Each row's place among the values, as UInt32; NULL if it is none of them."""
    if values.dtype == pl.String:
        return expr.cast(pl.Enum(values), strict=False).cat.physical().cast(pl.UInt32)
    if values.dtype == pl.Boolean and len(values) == 2:
        return expr.cast(pl.UInt32)
    if values.dtype in (pl.Int64, pl.Date) and len(values):
        low, high = values.to_physical().gather([0, -1])
        if high - low == len(values) - 1:
            steps = expr.to_physical()
            return pl.when(steps.is_between(low, high)).then((steps - low).cast(pl.UInt32, wrap_numerical=True))
    places = pl.int_range(len(values), dtype=pl.UInt32, eager=True)
    return expr.replace_strict(values, places, default=None, return_dtype=pl.UInt32)
