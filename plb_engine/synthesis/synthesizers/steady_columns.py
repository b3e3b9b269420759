"""Find the columns that hold one value in all of a person's rows, such as sex in a table of visits."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.kernel.context import Context
from plb_engine.synthesis.binning import Column
from plb_sql.query import Rows

_SLIPS = 0.05
"""A steady column may vary this share as often as unrelated rows would, as it does after a few typing errors."""
_DEVIATIONS = 3


def find_steady(context: Context, rows: Rows, columns: Mapping[str, Column], spend: Spend) -> list[bool]:
    """For each field, whether hardly anyone has two values of it, although two unrelated rows would often differ."""
    noisy, deviation = context.varying_people(rows, [pl.col(field) for field in columns]).add_noise(spend)
    by_chance = noisy[0] * np.array([1 - ((each.counts / each.counts.sum()) ** 2).sum() for each in columns.values()])
    most = np.minimum(np.maximum(_SLIPS * by_chance, _DEVIATIONS * deviation), by_chance - _DEVIATIONS * deviation)
    return list((noisy[1:] < most) & (by_chance > _DEVIATIONS * deviation))
