"""Total the flags that mark dirty cells."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Norm
from plb_engine.execution.grid import ONE, Ints
from plb_engine.execution.partition import Partition
from plb_engine.execution.people import PERSON, People


def count_flagged_people(partition: Partition, table: str, flags: Sequence[pl.Expr], norm: Norm) -> Ints:
    """For each flag, the people who have it in some row. Those who have several count for less in each.

    Claim: a unit adds a vector of length at most ONE. Why: each of its k flags gets ONE / k, or in L2 ONE / sqrt(k).
    """
    people = partition.tables[table]
    holders = [holders for holders, _ in _flagged(people, flags)]
    held = np.zeros(people.frame.height if people.are_rows else len(people.row_counts), np.int32)
    for own in holders:
        held[own] += 1
    weights = np.array([ONE // k if norm is Norm.L1 else math.isqrt(ONE**2 // k) for k in range(1, len(flags) + 1)])
    return np.array([weights[held[own] - 1].sum() for own in holders], np.int64)


def total_flag_shares(partition: Partition, table: str, flags: Sequence[pl.Expr]) -> Ints:
    """For each flag, the sum over people of the share of their rows that have it; and last, what is left of them all.

    Claim: a unit adds a vector with no negative entry, whose entries add up to ONE for each flag. Why: a share is at
    most ONE, and the last entry takes the rest.
    """
    people = partition.tables[table]
    totals = [
        int((rows * ONE // (1 if people.are_rows else people.row_counts[holders])).sum())
        for holders, rows in _flagged(people, flags)
    ]
    return np.array([*totals, people.count * len(flags) * ONE - sum(totals)], np.int64)


def _flagged(people: People, flags: Sequence[pl.Expr]) -> list[tuple[Ints, Ints]]:
    """For each flag, the numbers of the people who have it, and in how many rows."""
    flagged = [flag.arg_true().to_numpy() for flag in people.evaluate(*flags)]
    if people.are_rows:
        return [(rows, np.ones(len(rows), np.int64)) for rows in flagged]
    counts = (np.bincount(people.frame[PERSON].gather(rows).to_numpy().astype(np.int64)) for rows in flagged)
    return [(np.flatnonzero(each), each[each > 0]) for each in counts]
