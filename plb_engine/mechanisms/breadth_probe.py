"""A cheap first look at people's breadth, the ratio of their L1 length to their L2, which decides the noise family."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import GridCells
from plb_engine.kernel.context import Context
from plb_sql.query import Rows

_TAIL_SHARE = 0.02
"""Bounds are set by about this share of people, so it is their breadth that counts."""


@dataclass(frozen=True, eq=False)
class Grouping:
    """Cells over which people's breadth is unknown."""

    rows: Rows
    cells: GridCells


def are_broad(context: Context, groupings: Sequence[tuple[Grouping, Fraction]], ratio: float, spend: Spend) -> bool:
    """Whether enough people have a breadth above `ratio`, on average over groupings whose weights add up to one."""
    counts = context.breadth_counts([(each.rows, each.cells, weight) for each, weight in groupings], ratio)
    (narrow, broad), deviation = counts.add_noise(spend)
    return bool(broad > max(_TAIL_SHARE * (narrow + broad), 2 * deviation))
