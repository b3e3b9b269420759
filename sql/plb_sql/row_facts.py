"""What the SQL alone says of every row of a relation: the tests that it has passed, and what it was joined to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl
from sqlglot import exp

from plb_sql.expressions.translate import Resolver, condition
from plb_sql.trees import Role, conjuncts, identity, leaf_of, leaves, sources, unwrapped


@dataclass(frozen=True, eq=False)
class Match:
    """Two join keys that are equal and not NULL, as trees and as the join compares them."""

    trees: tuple[exp.Expr, exp.Expr]
    exprs: tuple[pl.Expr, pl.Expr]


@dataclass(frozen=True, eq=False)
class RowFacts:
    """Behind GROUP BY, they hold for each row that went into a group."""

    tests: tuple[exp.Expr, ...] = ()
    matches: tuple[Match, ...] = ()
    definitions: Mapping[str, exp.Expr] = field(default_factory=dict)
    """By a leaf's identity, the tree that it was grouped by."""
    implied: Mapping[str, "RowFacts"] = field(default_factory=dict)
    """By the identity of an IN or EXISTS test, what follows from it."""
    zeros: tuple[exp.Expr, ...] = ()
    """Conditions that no row meets. Unlike tests they leave the keys as they are, so that their cells show as 0."""

    def __and__(self, other: "RowFacts") -> "RowFacts":
        return RowFacts(
            tuple({id(test): test for test in (*self.tests, *other.tests)}.values()),
            tuple(dict.fromkeys((*self.matches, *other.matches))),
            {**self.definitions, **other.definitions},
            {**self.implied, **other.implied},
            tuple({id(zero): zero for zero in (*self.zeros, *other.zeros)}.values()),
        )

    def passing(self, tests: Iterable[exp.Expr]) -> "RowFacts":
        facts = self
        for test in (part for each in tests for part in conjuncts(each)):
            facts &= self.implied.get(identity(test)) or RowFacts((test,))
        return facts

    def implying(self, test: exp.Expr, consequence: "RowFacts") -> "RowFacts":
        return replace(self, implied={**self.implied, identity(test): consequence})

    def or_absent(self) -> "RowFacts":
        """For one side of an outer join or a union, whose columns are all NULL in some rows. The unit never is."""
        tests = []
        for test in self.tests:
            columns = [(node, leaf) for node in test.walk() if (leaf := leaf_of(node))]
            if columns and all(leaf.role is not Role.UNIT for _, leaf in columns):
                nulls = {leaf.identity: node.copy().is_(exp.Null()) for node, leaf in columns}
                tests.append(exp.or_(test, exp.and_(*nulls.values())))
        return RowFacts(tuple(tests))

    def written_out(self, tree: exp.Expr) -> exp.Expr:
        """The tree over the columns from which its subqueries made their group keys."""

        def defined(node: exp.Expr) -> exp.Expr:
            definition = self.definitions.get(leaf.identity) if (leaf := leaf_of(node)) else None
            return node if definition is None else exp.Paren(this=self.written_out(definition).copy())

        is_defined = any(leaf.identity in self.definitions for leaf in leaves(tree))
        return tree.transform(defined) if is_defined else tree


def least_of(call: exp.Expr, facts: RowFacts) -> frozenset[tuple[str, str]]:
    return sources([facts.written_out(call.this)]) if isinstance(call, exp.Min) else frozenset()


def may_hold(tests: Sequence[exp.Expr], is_known: Callable[[exp.Expr], bool], resolve: Resolver) -> pl.Expr:
    """False only where the known parts make some test fail, whatever the other parts are. Never null."""

    def may_be(tree: exp.Expr, truth: bool) -> pl.Expr:
        node = unwrapped(tree)
        if isinstance(node, exp.Not):
            return may_be(node.this, not truth)
        if isinstance(node, exp.And | exp.Or):
            first, second = may_be(node.this, truth), may_be(node.expression, truth)
            return first & second if isinstance(node, exp.And) == truth else first | second
        return condition(node, resolve).expr.eq_missing(truth) if is_known(node) else pl.lit(True)

    return pl.all_horizontal(pl.lit(True), *(may_be(test, True) for test in tests))
