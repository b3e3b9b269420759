"""A join's conditions, sorted into equalities between its sides and other tests."""

from collections.abc import Sequence
from functools import partial
from itertools import permutations

from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from plb_sql.calls import refuse_aggregates
from plb_sql.errors import SqlError
from plb_sql.facts import UNIT
from plb_sql.relations import Relation, in_table, lookup, matching
from plb_sql.trees import (
    Binder,
    conjuncts,
    leaf_of,
    unwrapped,
)

Pair = tuple[exp.Expr, exp.Expr]


def bound_over(written: exp.Expr, binder: Binder, *sides: Relation) -> exp.Expr:
    tree = binder.bind(written, partial(lookup, [name for side in sides for name in side.names]))
    refuse_aggregates(tree, "a join's condition")
    return tree


def without_natural(node: exp.Join, left: Relation, right: Relation) -> exp.Join:
    """NATURAL is USING all the declared columns that both sides have."""
    if node.method != "NATURAL":
        return node
    ours, theirs = ({name.column.lower() for name in in_table(side.names, "")} - {UNIT} for side in (left, right))
    if not ours & theirs:
        raise SqlError("These tables have no column in common.", fix="Write JOIN ... ON.", node=node)
    node = node.copy()
    node.set("method", None)
    node.set("using", [exp.to_identifier(name, quoted=True) for name in sorted(ours & theirs)])
    return node


def conditions(
    kept: Relation, other: Relation, node: exp.Join, where: exp.Expr | None, binder: Binder
) -> tuple[list[Pair], list[exp.Expr]]:
    columns = [
        name if isinstance(name, exp.Column) else exp.Column(this=name.copy()) for name in node.args.get("using") or ()
    ]
    if columns:
        return [(bound_over(column, binder, kept), bound_over(column, binder, other)) for column in columns], []
    on = node.args.get("on")
    written = conjuncts(on) if on else []
    # An inner join may have its equalities in WHERE, which is applied in full later, as is an OR that implies one.
    sources = [*written, *([where] if where and not node.side else [])]
    stated = [test for test in written if _equated(test, kept, other)]
    implied = [] if stated else [test for each in sources for test in _implied_equalities(each, kept, other)]
    return pairs_and_tests(kept, other, [*implied, *written], binder)


def _implied_equalities(written: exp.Expr, kept: Relation, other: Relation) -> list[exp.Expr]:
    """The equalities between the sides that hold whenever this does: those in any arm of AND, or in all arms of OR."""

    def spelling(equality: exp.Expr) -> frozenset[str]:
        return frozenset(normalize_identifiers(side.copy(), "duckdb").sql() for side in equality.iter_expressions())

    node = unwrapped(written)
    if not isinstance(node, exp.And | exp.Or):
        return [node] if _equated(node, kept, other) else []
    arms = [{spelling(each): each for each in _implied_equalities(arm, kept, other)} for arm in node.flatten()]
    found = {spelt: equality for arm in arms for spelt, equality in arm.items()}
    return [each for spelt, each in found.items() if isinstance(node, exp.And) or all(spelt in arm for arm in arms)]


def pairs_and_tests(
    kept: Relation, other: Relation, conditions: Sequence[exp.Expr], binder: Binder
) -> tuple[list[Pair], list[exp.Expr]]:
    """The equalities between one side and the other, and the remaining tests."""
    pairs, tests = [], []
    for written in conditions:
        if pair := _equated(written, kept, other):
            pairs.append((bound_over(pair[0], binder, kept), bound_over(pair[1], binder, other)))
        else:
            tests.append(bound_over(written, binder, kept, other))
    return pairs, tests


def _equated(written: exp.Expr, kept: Relation, other: Relation) -> Pair | None:
    """For `a = b` where each operand names columns of one side only: the kept side's operand, then the other's."""
    if isinstance(written, exp.EQ):
        for first, second in permutations((written.this, written.expression)):
            if is_of(first, kept, other) and is_of(second, other, kept):
                return first, second
    return None


def is_of(written: exp.Expr, side: Relation, opposite: Relation) -> bool:
    columns = list(written.find_all(exp.Column))
    return bool(columns) and all(
        not leaf_of(c) and matching(side.names, c) and not matching(opposite.names, c) for c in columns
    )
