"""Find the columns that hold one value in all of a person's rows, such as sex in a table of visits."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Family, Spend, ceil_sqrt
from plb_engine.execution.grid import ONE
from plb_engine.execution.marginals import count_varying_people
from plb_engine.execution.runner import Data
from plb_engine.kernel.meter import Curator
from plb_engine.synthesis.binning import Column
from plb_sql.query import Rows

_SLIPS = 0.05
"""A steady column may vary this share as often as unrelated rows would, as it does after a few typing errors."""
_DEVIATIONS = 3


def find_steady(data: Data, curator: Curator, rows: Rows, columns: Mapping[str, Column], spend: Spend) -> list[bool]:
    """For each field, whether hardly anyone has two values of it, although two unrelated rows would often differ.

    Claim: this costs `spend`. Why: a person adds 0 or 1 to each of the counts.
    """
    exact = data.total(count_varying_people, rows, [pl.col(field) for field in columns])
    length = len(exact) * ONE if spend.family is Family.LAPLACE else ceil_sqrt(len(exact) * ONE**2)
    noisy, deviation = curator.add_noise(exact * ONE, length, spend)
    by_chance = noisy[0] * np.array([1 - ((each.counts / each.counts.sum()) ** 2).sum() for each in columns.values()])
    most = np.minimum(np.maximum(_SLIPS * by_chance, _DEVIATIONS * deviation), by_chance - _DEVIATIONS * deviation)
    return list((noisy[1:] < most) & (by_chance > _DEVIATIONS * deviation))
