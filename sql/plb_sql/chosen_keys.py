"""Public keys that a noisy result has chosen, as in `WHERE site IN (the top three) GROUP BY site`.

Every public key is measured, since the choice is not known beforehand. Those that were not chosen are then left out.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from sqlglot import exp

from plb_sql.blocks import QueryBlock
from plb_sql.derived import Derived
from plb_sql.keys import make_key
from plb_sql.noisy_tables import standing_for
from plb_sql.trees import evaluate, identity


def with_chosen_keys(block: QueryBlock, chosen: Mapping[str, tuple[Derived, str]]) -> QueryBlock:
    """`chosen` has the result and column behind each leaf whose rows noise decides."""
    if not (block.grouping and block.mixes_people and chosen) or len(block.grouping.sets) > 1:
        return block
    return replace(
        block, having=(*block.having, *(t for key in block.grouping.keys for t in _tests(key, block, chosen)))
    )


def _tests(key: exp.Expr, block: QueryBlock, chosen: Mapping[str, tuple[Derived, str]]) -> Iterator[exp.Expr]:
    facts, value = block.relation.facts, evaluate(key)
    for match in facts.matches:
        sides = [identity(facts.written_out(tree)) for tree in match.trees]
        is_alike = all(evaluate(tree).facts.dtype == value.facts.dtype for tree in match.trees)
        is_key = identity(facts.written_out(key)) in sides
        if sides[1] in chosen and is_key and is_alike and make_key(value, "").public is not None:
            result, column = chosen[sides[1]]
            listed = exp.select(exp.column(column, quoted=True)).from_(exp.Subquery(this=result.tree.copy()))
            yield exp.In(this=key.copy(), query=exp.Paren(this=standing_for(replace(result, tree=listed))))
