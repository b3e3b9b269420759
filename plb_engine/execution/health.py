"""Total the flags that mark dirty cells."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from plb_engine.execution.grid import ONE, Ints
from plb_engine.execution.partition import Partition

FLAGS_COUNTED = 2
"""A row with more flags than this shares their weight."""


def total_flags(partition: Partition, table: str, flags: Sequence[pl.Expr]) -> Ints:
    """Each flag's total weight, and last the weight that no flag took.

    Claim: a unit adds a vector with no negative entry, whose entries add up to FLAGS_COUNTED * ONE. Why: each of
    its n rows gives its flags at most FLAGS_COUNTED * (ONE // n), and the last entry takes the rest.
    """
    people = partition.tables[table]
    columns = [flag.fill_null(False) for flag in people.evaluate(*flags)]
    flagged = [flag.arg_true().to_numpy() for flag in columns]
    flags_of_row = np.zeros(people.frame.height, np.uint16)
    for rows in flagged:
        flags_of_row[rows] += 1
    totals = []
    for rows in flagged:
        weight = np.full(len(rows), ONE)
        if people.edges is not None:
            weight //= people.row_counts[np.searchsorted(people.edges, rows, side="right") - 1]
        totals.append(int((weight * FLAGS_COUNTED // np.maximum(flags_of_row[rows], FLAGS_COUNTED)).sum()))
    return np.array([*totals, people.count * FLAGS_COUNTED * ONE - sum(totals)], np.int64)
