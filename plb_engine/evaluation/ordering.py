"""Sort, number and compare the keys of many rows, by way of NumPy's integer sort, which is several times Polars'."""

import numpy as np
import polars as pl

from plb_engine.execution.grid import Floats, Ints, sort_with_positions
from plb_engine.execution.numbering import equal_rows


def sorted_rows(keys: pl.DataFrame, rough: Floats) -> Ints:
    """The rows in order of their keys. `rough` is finite and never falls in that order: keys only break its ties."""
    steps = (rough - rough.min()) / (np.ptp(rough) or 1.0) * 2.0 ** (62 - len(rough).bit_length())
    levels, order = sort_with_positions(steps.astype(np.int64), np.arange(len(rough)))
    is_next_equal = levels[1:] == levels[:-1]
    is_tied = np.append(is_next_equal, False) | np.append(False, is_next_equal)
    tied = order[is_tied]
    order[is_tied] = tied[keys[tied].select(pl.arg_sort_by(keys.columns)).to_series().to_numpy()]
    return order


def dense_ranks(ids: pl.Series) -> Ints:
    """Each id's place among the distinct ones. Whole numbers get the same places as text and as integers."""
    if not (whole := ids.cast(pl.Int64, strict=False)).has_nulls():
        ids = whole
    groups = equal_rows(ids.to_frame())
    ranks: Ints = ids.gather(groups.examples).rank("ordinal").to_numpy().astype(np.int64) - 1
    return ranks.take(groups.numbers)
