"""Marginals: the total weight of the rows in each combination of some columns' codes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from plb_engine.execution.cells import new_token, whole_numbers
from plb_engine.execution.grid import Floats, Ints
from plb_engine.execution.partition import Partition
from plb_sql.query import Rows

ROW = 1 << 16
"""A whole row's weight. Within MAX_ROWS no total passes 2**50, so even float sums of weights are exact."""

Clique = tuple[int, ...]
"""Ascending positions of columns."""


@dataclass(frozen=True, eq=False)
class CodedRows:
    """Rows whose column i is coded from 0 to `sizes[i] - 1`, and the most that one unit's rows weigh together."""

    rows: Rows
    bound: int
    codes: Sequence[pl.Expr]
    sizes: Sequence[int]
    token: int = field(default_factory=new_token, init=False)


def total_marginals(partition: Partition, coded: CodedRows, cliques: Sequence[Clique]) -> Ints:
    """The cliques' flattened marginals, end to end.

    Claim: a unit moves each marginal by at most `coded.bound` in L1, and so in L2. Why: each of its n rows is in one
    cell, and weighs min(ROW, bound // n).
    """
    codes, weights = partition.remember("coded", coded.token, lambda: _code(partition, coded))
    totals = np.concatenate(list(count_marginals(codes, coded.sizes, cliques, weights))).astype(np.int64)
    return totals * min(ROW, coded.bound) if weights is None else totals


def count_varying_people(partition: Partition, rows: Rows, values: Sequence[pl.Expr]) -> Ints:
    """How many people have several rows, and then for each value, how many have rows that differ in it."""
    people = partition.people(rows)
    person = people.of_rows()
    example = np.zeros(len(people.row_counts), np.int64)
    example[person] = np.arange(len(person))
    own_example = example.take(person)
    differs = (each.ne_missing(each.gather(own_example)).to_numpy() for each in people.evaluate(*values))
    varying = (np.count_nonzero(np.bincount(person[each])) for each in differs)
    return np.array([np.count_nonzero(people.row_counts > 1), *varying], np.int64)


def count_marginals(
    codes: Sequence[np.ndarray], sizes: Sequence[int], cliques: Sequence[Clique], weights: Floats | None = None
) -> Iterator[np.ndarray]:
    """Each clique's flattened marginal. Neighbours that differ only in their last column share the work."""
    prefix, cell = None, np.empty(0)
    for clique in cliques:
        if clique[:-1] != prefix:
            prefix, cell = clique[:-1], flat_cells(codes, sizes, clique[:-1], len(codes[clique[-1]]))
        yield np.bincount(cell * sizes[clique[-1]] + codes[clique[-1]], weights, cell_count(sizes, clique))


def flat_cells(codes: Sequence[np.ndarray], sizes: Sequence[int], columns: Sequence[int], rows: int) -> np.ndarray:
    """Each row's cell among all combinations of the columns, the last one running fastest."""
    cell = np.zeros(rows, np.int32)
    for column in columns:
        cell *= sizes[column]
        cell += codes[column]
    return cell


def cell_count(sizes: Sequence[int], columns: Iterable[int]) -> int:
    return math.prod(map(sizes.__getitem__, columns))


def _code(partition: Partition, coded: CodedRows) -> tuple[list[np.ndarray], Floats | None]:
    people = partition.people(coded.rows)
    codes = [
        whole_numbers(column).clip(0, size - 1).astype(np.uint8 if size <= 256 else np.int32)
        for column, size in zip(people.evaluate(*coded.codes), coded.sizes, strict=True)
    ]
    return codes, None if people.are_rows else people.row_weights(ROW, coded.bound).astype(np.float64)
