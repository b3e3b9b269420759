"""The noisy values that a later step tests rows to equal, as in `WHERE day = (SELECT MAX(day) FROM t)`."""

from collections.abc import Mapping

from sqlglot import exp

from plb_sql.blocks import QueryBlock
from plb_sql.trees import leaves

_EQUALITIES = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In)


def equated_columns(block: QueryBlock, noisy: Mapping[str, tuple[str, str]]) -> frozenset[tuple[str, str]]:
    """`noisy` has the stages' noisy columns, by the identities of their leaves."""
    relation = block.relation
    trees = (*relation.evaluated, *(item.tree for item in block.items), *block.having)
    tests = (test for tree in trees for test in tree.find_all(*_EQUALITIES))
    sides: list[exp.Expr] = [side for test in tests for side in test.iter_expressions()]
    sides += [side for match in relation.facts.matches for side in match.trees]
    used = ({leaf.identity for leaf in leaves(side)} for side in sides)
    return frozenset(noisy[name] for names in used if names <= noisy.keys() for name in names)
