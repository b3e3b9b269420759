"""Thresholding: the values of a column that many people share, when no list of them is public."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from plb_engine.accounting.spend import Norm, Spend
from plb_engine.dataset.cleaning import column
from plb_engine.dataset.spec import ColumnSpec
from plb_engine.execution.cells import OpenKeys
from plb_engine.execution.grid import ONE, Ints
from plb_engine.kernel.context import Context
from plb_engine.kernel.thresholds import threshold_for
from plb_engine.standalone.row_mechanisms import RowsConfig
from plb_engine.standalone.rows import ALL_ROWS, checked_name, declared


@dataclass(frozen=True)
class ThresholdConfig(RowsConfig):
    """The noisy number of people with each value, as text, that passes. A person counts for `group_size` values."""

    has_threshold: ClassVar[bool] = True

    column: str

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_name(self.column, "column")

    @property
    def columns(self) -> list[ColumnSpec]:
        return [declared(self.column, {"type": "text"})]

    def error(self, spend: Spend, group_size: int) -> float:
        weights = _equal_weights(spend, group_size)
        return threshold_for(weights, spend) / int(weights[0])

    def release(self, context: Context, group_size: int) -> dict[str | None, int]:
        keys, spend = OpenKeys(ALL_ROWS, (column(self.column),)), context.remaining
        kept = context.key_support(keys, None, _equal_weights(spend, group_size)).keep(spend)
        people = kept.support.values / context.sampling_rate
        return dict(zip(kept.keys.to_series(), map(round, people.tolist()), strict=True))


def _equal_weights(spend: Spend, keys: int) -> Ints:
    """A person gives each key the same however many they have, so that support is a count of people."""
    return np.full(keys, ONE // keys if spend.family.norm is Norm.L1 else math.isqrt(ONE**2 // keys))
