"""Find a frame's equal rows. On a partition, sorting integers does this faster than Polars' hash tables."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from plb_engine.execution.grid import Ints, run_edges, run_numbers, run_totals, sort_with_positions

_POSITION = "__position"


@dataclass(frozen=True, eq=False)
class Groups:
    """Group i has the rows `order[edges[i]:edges[i + 1]]`."""

    order: Ints
    edges: Ints

    @classmethod
    def of_keys(cls, keys: Ints) -> Self:
        keys, order = sort_with_positions(keys, np.arange(len(keys)))
        return cls(order, run_edges(keys))

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each row's group."""
        numbers = np.empty(len(self.order), np.uint32)
        numbers[self.order] = run_numbers(self.edges).astype(np.uint32)
        return numbers

    @cached_property
    def examples(self) -> Ints:
        """A row of each group."""
        return self.order.take(self.edges[:-1])

    def totals(self, values: Ints) -> Ints:
        return run_totals(values.take(self.order), self.edges)


def equal_rows(rows: pl.DataFrame) -> Groups:
    """Claim: two rows are in one group exactly if they are equal. Why: groups by hash are checked against the rows."""
    if (keys := _packed(rows)) is not None:
        return Groups.of_keys(keys)
    rows = rows.rechunk()
    hashes = rows.hash_rows().to_numpy() >> (rows.height.bit_length() + 1)  # Leaves room for the row's position.
    groups = Groups.of_keys(hashes.view(np.int64))
    if rows.equals(rows[groups.examples.take(groups.numbers)]):
        return groups
    firsts = rows.with_row_index(_POSITION).select(pl.first(_POSITION).over(rows.columns)).to_series()
    return Groups.of_keys(firsts.to_numpy().astype(np.int64))


def _packed(keys: pl.DataFrame) -> Ints | None:
    """One integer for each row that sorts as its keys do, if they are all integers and few enough."""
    if keys.is_empty() or not all(
        each.dtype in (pl.Int32, pl.UInt32, pl.Int64) and not each.has_nulls() for each in keys
    ):
        return None
    result, size = np.zeros(keys.height, np.int64), 1
    for column in keys:
        values = column.to_numpy()
        low = int(values.min())
        span = int(values.max()) - low + 1
        size *= span
        if size >= 1 << (63 - keys.height.bit_length()):
            return None
        result *= span
        result += values
        result -= low
    return result
