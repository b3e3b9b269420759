"""Keys that go together, such as a weekday's name and its number, or a hospital and its town."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import polars as pl
from sqlglot import exp

from plb_sql.expressions.domains import Outcomes, declared, listed
from plb_sql.facts import Kind
from plb_sql.query import Key
from plb_sql.trees import Leaf, leaves

_MAX_VALUES = 1_000_000


def linked(keys: Sequence[Key], trees: Sequence[exp.Expr]) -> tuple[Key, ...]:
    """Public keys that are made from one column, or one lookup table, gain the combinations that can occur."""
    origins = list(map(_origin, trees))
    counts = Counter(origins)
    return tuple(
        _with_link(key, tree, origin) if origin is not None and counts[origin] > 1 else key
        for key, tree, origin in zip(keys, trees, origins, strict=True)
    )


def _origin(tree: exp.Expr) -> Hashable:
    origins = {leaf.lookup or leaf.identity for leaf in leaves(tree)}
    return origins.pop() if len(origins) == 1 else None


def _with_link(key: Key, tree: exp.Expr, origin: Hashable) -> Key:
    leaf = next(leaves(tree))
    if key.public is None or (rows := _public_rows(leaf)) is None:
        return key
    indices = _indices(key, rows)
    if leaf.value.facts.kind is Kind.TIMESTAMP and not leaf.lookup:
        # The rows are the starts of hours, which cannot stand for a key that changes within one.
        at_ends = _indices(key, rows.select(pl.all() + timedelta(hours=1, microseconds=-1)))
        if indices.n_unique() < len(key.public) or not indices.equals(at_ends):
            return key
    return replace(key, link=(origin, indices))


def _indices(key: Key, rows: pl.DataFrame) -> pl.Series:
    return rows.with_columns(__index=key.index)["__index"]


def _public_rows(leaf: Leaf) -> pl.DataFrame | None:
    """They end with a row of NULLs, which is also what LEFT JOIN gives a row with no match."""
    if leaf.lookup:
        rows = leaf.lookup({}).collect()
        return pl.concat([rows, rows.clear(1)])
    match leaf.value.facts.bounds:
        case (datetime() as low, datetime() as high) if high - low < timedelta(hours=_MAX_VALUES):
            start = low.replace(minute=0, second=0, microsecond=0)
            outcomes: Outcomes | None = listed(pl.datetime_range(start, high, "1h", time_unit="us", eager=True))
        case _:
            outcomes = declared(leaf.value.facts, _MAX_VALUES)
    column = leaf.value.expr.meta
    return outcomes.values.to_frame(column.output_name()) if outcomes and column.is_column() else None
