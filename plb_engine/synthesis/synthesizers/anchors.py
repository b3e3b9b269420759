"""Find the date that each of a table's dates follows, such as enrolment for a first visit."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.synthesis.binning import Column
from plb_engine.synthesis.cells import Cells, Ranges, steps_within
from plb_engine.synthesis.offsets import Offset, offset_value
from plb_engine.synthesis.synthesizers.columns import Histograms
from plb_sql.facts import Kind

_SECONDS = {Kind.DATE: 86_400, Kind.TIMESTAMP: 1}
_LEEWAY = 0.2
"""An offset may have so much more entropy than its date. One from an unrelated date has about 0.5 more."""
_MOST_MISSING = 0.7


class Scale(NamedTuple):
    """How many rows there are, and the noise in a marginal of them."""

    total: float
    deviation: float


def choose_offset(
    source: Histograms, field: str, own: Column, anchors: Mapping[str, Ranges], spend: Spend, scale: Scale
) -> Offset | None:
    """The offset that is least spread out, unless the date itself is less so. Claim: each anchor costs `spend`."""
    domains: dict[str, Cells] = {anchor: _offsets(own.ranges, ranges) for anchor, ranges in anchors.items()}
    values = {anchor: offset_value(pl.col(field), anchor, own) for anchor in anchors}
    columns = source.of(values).columns(domains, spend, *scale)
    spreads = {anchor: _entropy(column) for anchor, column in columns.items() if column.null_share < _MOST_MISSING}
    best = min(spreads, key=spreads.__getitem__, default=None)
    return Offset(best, columns[best]) if best and spreads[best] < _entropy(own) + _LEEWAY else None


def _offsets(own: Ranges, anchor: Ranges) -> Ranges:
    ratio = _SECONDS[anchor.facts.kind] / _SECONDS[own.facts.kind]
    return steps_within(own.starts[0] - anchor.high * ratio - 1, own.high - anchor.starts[0] * ratio + 1, Kind.INT)


def _entropy(column: Column) -> float:
    used = np.flatnonzero(column.counts[:-1])
    shares = column.counts[used] / column.counts[used].sum()
    return float(-shares @ np.log(shares / column.ranges.widths[used]))
