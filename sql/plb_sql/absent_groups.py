"""A noisy table has other groups than the exact one: it has empty public keys, and lacks rare open ones.

SQL that only shows or adds up its groups hardly minds. This is for the SQL that does.
"""

import re
from collections.abc import Collection
from dataclasses import replace

from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.facts import Kind
from plb_sql.query import Aggregate, Function, Query
from plb_sql.trees import evaluate, leaf_of, unwrapped

_LIKE_AN_ID = re.compile(r"(id|key|_no|number)$", re.IGNORECASE)


def minds_empty_groups(tree: exp.Expr) -> bool:
    """Whether a group with totals of 0 could change other rows of the result."""

    def minds(node: exp.Expr) -> bool:
        if not isinstance(node, exp.Window):
            return isinstance(node, exp.AggFunc) and not isinstance(node, exp.Sum) and not _is_ranking(node)
        if _is_ranking(node.this):
            return not ((first := node.find(exp.Ordered)) and first.args.get("desc"))
        return not node.this.find(exp.Sum) or (node.args.get("spec") is not None and not _is_running(node.args["spec"]))

    return any(map(minds, tree.walk()))


def _is_ranking(node: exp.Expr) -> bool:
    return isinstance(node, exp.RowNumber | exp.Rank | exp.DenseRank)


def _is_running(spec: exp.Expr) -> bool:
    return spec.text("kind").upper() == "RANGE" or spec.text("start").upper() == "UNBOUNDED"


def with_row_count(query: Query) -> Query:
    """With a count that tells which of its groups have rows: one of its own, if it has one."""
    if not query.may_have_empty_groups:
        return query
    for place, each in enumerate(query.aggregates):
        if each.function in (Function.COUNT, Function.COUNT_UNITS) and each.filter is None:
            return replace(query, row_count=place)
    return replace(query, aggregates=(*query.aggregates, Aggregate(Function.COUNT)), row_count=len(query.aggregates))


def is_id(key: exp.Expr, shared: Collection[str]) -> bool:
    """Whether an open key looks like the id of an order or a visit. `shared` names the columns of lookup tables."""
    leaf = leaf_of(unwrapped(key))
    if leaf is None or leaf.source is None or leaf.source[1].lower() in shared:
        return False
    facts = evaluate(key).facts
    return facts.bounds is None and (facts.kind is Kind.INT or bool(_LIKE_AN_ID.search(leaf.source[1])))


def ids_refusal(column: str, node: exp.Expr) -> SqlError:
    return SqlError(
        f"This needs every group of {column}, but one that few people have would be withheld.",
        fix=f"If each {column} is one person's, give it `within_unit: true` in the dataset file, or add the unit to "
        "that GROUP BY. If people share them, keep the common ones with HAVING COUNT(DISTINCT unit) >= 20.",
        node=node,
    )
