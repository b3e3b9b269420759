"""Public rows that an outer join keeps though nobody matches them.

Claim: they enter no private total. Why: the join that is run is an inner one, so they are never made. The SQL is
refused unless that gives the same answer, which is tried on the public rows with NULL for everything else.
Checked by: tests/sql/test_compile_answers.py and tests/sql/test_refusals.py.
"""

from collections.abc import Sequence

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.trees import all_hold, evaluate, leaves


def passing(rows: pl.DataFrame | None, tests: Sequence[exp.Expr]) -> pl.DataFrame | None:
    """The unmatched rows that pass the tests, or None if there can be none."""
    if rows is None or not tests:
        return rows
    kept = _with_nulls(rows, tests).filter(all_hold(tests)).select(rows.columns)
    return kept if kept.height else None


def is_always_null(rows: pl.DataFrame, tree: exp.Expr, *, or_zero: bool = False) -> bool:
    """Whether the tree is NULL in every unmatched row."""
    values = _with_nulls(rows, [tree]).with_columns(__value=evaluate(tree).expr)["__value"].drop_nulls()
    return values.is_empty() or (or_zero and bool((values.cast(pl.Float64, strict=False) == 0).all()))


def _with_nulls(rows: pl.DataFrame, trees: Sequence[exp.Expr]) -> pl.DataFrame:
    types = {name: leaf.value.facts.dtype for tree in trees for leaf in leaves(tree) for name in leaf.value.columns}
    return rows.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in types.items() if name not in rows)


def refusal(node: exp.Expr) -> SqlError:
    return SqlError(
        "This depends on public rows that match nobody, which would show exactly who is absent.",
        fix="Aggregate a private column, as in COUNT(t.x) for COUNT(*), in the SELECT that has the outer join. "
        "Or aggregate the private table in a subquery, and join that.",
        node=node,
    )
