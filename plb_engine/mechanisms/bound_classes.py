"""Decide whether one bound on people can suit tables of very different sizes.

A table of many cells is best off with a low bound, and one of few with a high one. That matters only where people's
numbers of rows differ widely, which a glimpse of their histogram shows.
"""

import math
from collections.abc import Hashable, Mapping
from typing import TypeVar

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import GridCells, Level
from plb_engine.execution.measures import Group, Measure
from plb_engine.kernel.context import Context
from plb_engine.tuning.bound_choice import ONE_ROW, Survey
from plb_sql.query import Rows

T = TypeVar("T", bound=Hashable)

_ALIKE = 8
"""The most by which the numbers of cells in a class differ."""
_WORTH_PARTING = 1.1
"""The error under one bound, as a multiple of that under each class's own."""


def size_classes(cells: Mapping[T, int]) -> dict[T, int]:
    """Each is named by the cells of its smallest member."""
    classes, smallest = {}, 0
    for name, size in sorted(cells.items(), key=lambda each: each[1]):
        classes[name] = smallest = size if size > _ALIKE * smallest else smallest
    return classes


def need_own_bounds(context: Context, rows: Rows, tables: Mapping[int, Spend], glimpse: Spend) -> bool:
    """`tables` has the usual spend of a table with each number of cells."""
    counted = Measure(rows, GridCells(), (Level(1),), (Group(pl.lit(True), counts_rows=True),))
    noisy = context.length_histograms(counted).bins(0, ONE_ROW).add_noise(glimpse)
    lengths = Survey(*noisy, glimpse.family, ONE_ROW).lengths()
    errors = np.array([lengths.log_errors(cells, spend.multiplier) for cells, spend in tables.items()])
    own = [lengths.best_edge(cells, spend.multiplier) for cells, spend in tables.items()]
    regrets = errors - errors[range(len(own)), own][:, None]
    return bool(regrets.mean(axis=0)[min(own) :].min() > 2 * math.log(_WORTH_PARTING))
