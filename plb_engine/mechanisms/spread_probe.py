"""A cheap first look at whether people spread over many cells, which decides the better noise family."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import GridCells
from plb_engine.execution.grid import ONE
from plb_engine.execution.measures import count_spread_people
from plb_engine.execution.runner import Data
from plb_engine.kernel.meter import Curator
from plb_sql.query import Rows

_TAIL_SHARE = 0.02
"""Bounds are set by about this share of people, so it is their spread that counts."""


@dataclass(frozen=True, eq=False)
class Grouping:
    """Cells over which a person's spread, the ratio of their L1 length to their L2 length, is unknown."""

    rows: Rows
    cells: GridCells


def is_spread(
    data: Data, curator: Curator, groupings: Sequence[tuple[Grouping, Fraction]], ratio: float, spend: Spend
) -> bool:
    """Whether enough people have a spread above `ratio`, on average over groupings whose weights add up to one.

    Claim: this costs `spend`. Why: in each grouping a person is in one of two bins, with that grouping's weight.
    """
    counts = [data.total(count_spread_people, g.rows, g.cells, ratio) * int(weight * ONE) for g, weight in groupings]
    (narrow, spread), deviation = curator.add_noise(np.sum(counts, axis=0), ONE, spend)
    return bool(spread > max(_TAIL_SHARE * (narrow + spread), 2 * deviation))
