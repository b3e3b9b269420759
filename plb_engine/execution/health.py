"""Total the flags that mark dirty cells, and the rows past a declared limit."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Norm
from plb_engine.execution.grid import ONE, Ints, run_edges
from plb_engine.execution.partition import Partition
from plb_engine.execution.people import PERSON, People

Flag: TypeAlias = pl.Expr | int
"""A test of a row; or a number of rows, which marks all those of a person who has more."""


def count_flagged_people(
    partition: Partition, table: str, flags: Sequence[Flag], norm: Norm, copies: Ints | None = None
) -> Ints:
    """For each flag, the people who have it in some row. Those who have several count for less in each.

    With `copies`, each row is a unit, and stands for so many that are alike.

    Claim: a unit adds a vector of length at most ONE. Why: each of its k flags gets ONE / k, or in L2 ONE / sqrt(k).
    """
    people = partition.tables[table]
    holders = [own for own, _ in _holders(people, flags)]
    held = np.zeros(people.frame.height if people.are_rows else len(people.row_counts), np.int32)
    for own in holders:
        held[own] += 1
    weights = np.array([ONE // k if norm is Norm.L1 else math.isqrt(ONE**2 // k) for k in range(1, len(flags) + 1)])
    return np.array([_total(weights[held[own] - 1], own, copies) for own in holders], np.int64)


def total_flag_shares(partition: Partition, table: str, flags: Sequence[Flag], copies: Ints | None = None) -> Ints:
    """For each flag, the sum over people of the share of their rows that have it; and last, what is left of them all.

    Claim: a unit adds a vector with no negative entry, whose entries add up to ONE for each flag. Why: a share is at
    most ONE, and the last entry takes the rest.
    """
    people = partition.tables[table]
    totals = [
        _total(rows * ONE // (1 if people.are_rows else people.row_counts[holders]), holders, copies)
        for holders, rows in _holders(people, flags)
    ]
    units = people.count if copies is None else int(copies.sum())
    return np.array([*totals, units * len(flags) * ONE - sum(totals)], np.int64)


def _total(values: Ints, holders: Ints, copies: Ints | None) -> int:
    return int(values.sum() if copies is None else values @ copies[holders])


def count_people_by_rows(partition: Partition, table: str, edges: Ints) -> Ints:
    """How many people have more rows than each edge, but no more than the next. Claim: a unit is in one bin at most."""
    return np.bincount(edges.searchsorted(partition.tables[table].row_counts), minlength=len(edges) + 1)[1:]


def total_rows_within(partition: Partition, table: str, limit: int, most: int) -> Ints:
    """People's rows up to the limit, and from there up to `most`. Claim: a unit adds at most each span to its total."""
    counts = np.minimum(partition.tables[table].row_counts, most)
    return np.array([np.minimum(counts, limit).sum() * ONE, np.maximum(counts - limit, 0).sum() * ONE])


def _holders(people: People, flags: Sequence[Flag]) -> Iterator[tuple[Ints, Ints]]:
    """For each flag, the numbers of the people who have it, and in how many rows."""
    tests = people.evaluate(*(flag for flag in flags if not isinstance(flag, int))).iter_columns()
    for flag in flags:
        if isinstance(flag, int):
            holders = np.flatnonzero(people.row_counts > flag)
            yield holders, people.row_counts[holders]
        else:
            rows = next(tests).arg_true().to_numpy()
            owners = rows if people.are_rows else people.frame[PERSON].gather(rows).to_numpy()
            edges = run_edges(owners := np.sort(owners).astype(np.int64))
            yield owners[edges[:-1]], np.diff(edges)
