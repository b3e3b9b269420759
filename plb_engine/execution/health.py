"""Total the flags that mark dirty cells."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from plb_engine.execution.grid import ONE, Ints
from plb_engine.execution.partition import Partition
from plb_engine.execution.people import PERSON

FLAGS_COUNTED = 2
"""A row with more flags than this shares their weight."""


def total_flags(partition: Partition, table: str, flags: Sequence[pl.Expr]) -> Ints:
    """Each flag's total weight, and last the weight that no flag took.

    Claim: a unit adds a vector with no negative entry, whose entries add up to FLAGS_COUNTED * ONE. Why: each of
    its n rows gives its flags at most FLAGS_COUNTED * (ONE // n), and the last entry takes the rest.
    """
    people = partition.tables[table]
    flagged = [flag.arg_true().to_numpy() for flag in people.evaluate(*flags)]
    flags_of_row = np.zeros(people.frame.height, np.uint16)
    for rows in flagged:
        flags_of_row[rows] += 1
    totals = []
    for rows in flagged:
        weight = ONE if people.are_rows else ONE // people.row_counts[people.frame[PERSON].gather(rows).to_numpy()]
        shared = np.maximum(flags_of_row[rows], FLAGS_COUNTED).astype(np.int64)
        totals.append(int((weight * FLAGS_COUNTED // shared).sum()))
    return np.array([*totals, people.count * FLAGS_COUNTED * ONE - sum(totals)], np.int64)
