"""A join's keys: those that keep it within a unit, and how the others are compared."""

from collections.abc import Sequence

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError, blaming
from plb_sql.expressions.categories import is_numeric
from plb_sql.expressions.conversions import alike
from plb_sql.expressions.term import as_term
from plb_sql.facts import OOD, PERIOD, UNIT, Kind, Value
from plb_sql.join_conditions import Pair
from plb_sql.keys import make_key
from plb_sql.parameters import MissingParameter
from plb_sql.relations import Relation
from plb_sql.row_windows import PERIOD_FIX
from plb_sql.trees import (
    evaluate,
    identity,
    referent,
    unit_conditions,
)


def without_unit(
    kept: Relation, other: Relation, pairs: Sequence[Pair], node: exp.Expr
) -> tuple[list[Pair], list[exp.Expr]]:
    """Require the equalities that UNIT and PERIOD stand for. Return the others, and the tests that ids are not NULL."""
    rest, present, found = [], [], set[str]()
    for left, right in pairs:
        first, second = unit_conditions(left), unit_conditions(right)
        if are_one_key(left, right):
            found.update(kept.carried)
        if first is not None and second is not None:
            found.add(UNIT)
            present += [*first, *second]
        elif identity(left) in kept.periods and identity(right) in other.periods:
            found.add(PERIOD)
        else:
            rest.append((left, right))
    if UNIT not in found:
        raise SqlError(
            "Private tables can be joined only on their unit or a key of `via`; this join would pair different people.",
            fix="Match them with a.unit = b.unit, or declare the key with `via` or `within_unit` in the dataset file."
            if kept.carried
            else "With `unit: row`, join only public lookup tables, or declare the person's column as `unit`.",
            node=node,
        )
    if found != {*kept.carried} or found != {*other.carried}:
        raise _across_periods(node)
    return rest, present


def are_one_key(left: exp.Expr, right: exp.Expr) -> bool:
    """Then equal values have one unit, and to require that as well changes no answer."""
    return referent(left) is not None and referent(left) == referent(right)


def _across_periods(node: exp.Expr) -> SqlError:
    return MissingParameter(
        "Each period of a person is protected apart, and this would join across periods.",
        fix=f"Join on the unit and on each table's `unit.per` expression, {PERIOD_FIX}",
        node=node,
    )


def comparable(left: exp.Expr, right: exp.Expr) -> tuple[pl.Expr, pl.Expr]:
    """Two join keys in one dtype. Categories match by label, and a value outside its category matches nothing."""
    first, second = evaluate(left), evaluate(right)
    kinds = {first.facts.kind, second.facts.kind}
    if _is_textual(first) and _is_textual(second):
        fold = all(_ignores_case(value) for value in (first, second)) and Kind.CATEGORY in kinds
        return _label(first, fold), _label(second, fold)
    with blaming(right):
        first, second = alike([as_term(first), as_term(second)])
    return first.expr, second.expr


def as_groups(ours: exp.Expr, theirs: exp.Expr) -> tuple[pl.Expr, pl.Expr]:
    """A key on rows and in its noisy table, where OOD is a group too, and NULL takes what is beyond the bounds."""
    first, second = evaluate(ours), evaluate(theirs)
    if first.facts.dtype == second.facts.dtype:
        return make_key(first, "").value, second.expr
    return comparable(ours, theirs)


def _is_textual(value: Value) -> bool:
    kind = value.facts.kind
    return kind is Kind.TEXT or (kind is Kind.CATEGORY and not is_numeric(value.facts))


def _ignores_case(value: Value) -> bool:
    labels = value.facts.labels if value.facts.kind is Kind.CATEGORY else []
    return len({label.strip().lower() for label in labels}) == len(labels)


def _label(value: Value, fold: bool) -> pl.Expr:
    text = value.expr.cast(pl.String)
    if value.facts.kind is Kind.CATEGORY:
        text = pl.when(text != OOD).then(text)
    return text.str.strip_chars().str.to_lowercase() if fold else text
