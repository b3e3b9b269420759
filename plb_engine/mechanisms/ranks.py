"""Exact weighted ranks on a grid, and the penalties that the exponential mechanism draws quantiles by."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import polars as pl

from plb_engine.execution.cells import Level, stack_levels
from plb_engine.execution.grid import Ints, run_edges, run_totals, sort_with_positions
from plb_engine.execution.runner import Data
from plb_engine.execution.tallies import CELL, Tally, total_blocks, total_in_blocks, value_column, weight_column
from plb_engine.mechanisms.curator import Choices

_RANK_BITS = 24
RANK_GRID = 1 << _RANK_BITS
"""Quantiles are rounded to this many steps."""
_MAX_BLOCKS = 1 << 16


def share_of(totals: Ints, share: int) -> Ints:
    """Exactly floor(total * share / RANK_GRID), without overflow."""
    high, low = np.divmod(totals, RANK_GRID)
    shares: Ints = high * share + ((low * share) >> _RANK_BITS)
    return shares


class CoarseRanks:
    """Weights in blocks of grid points. Penalties are capped, so only the blocks near a target are needed in detail.

    Which blocks those are depends on the data, but the penalties are the very ones that the whole grid would give.
    """

    def __init__(self, data: Data, tally: Tally, levels: Sequence[Level], points: int, bound: int) -> None:
        self._data, self._tally, self._levels, self._points, self._bound = data, tally, levels, points, bound
        self._shift = ((points - 1) // max(_MAX_BLOCKS // max(tally.cells.size, 1), 1)).bit_length()
        blocks = ((points - 1) >> self._shift) + 1
        self._base = data.total(total_blocks, tally, bound, self._shift, blocks)
        self._cell = stack_levels(levels, np.arange(tally.cells.size))
        self._weights = np.zeros((sum(level.size for level in levels), blocks), np.int64)
        np.add.at(self._weights, self._cell, np.tile(self._base, (len(levels), 1)))
        self.totals: Ints = self._weights.sum(axis=1)

    def refined(self, aims: Sequence[tuple[Ints, int]]) -> "Ranks":
        """Ranks that are exact within each cap of its targets. A farther block is lumped at its first point."""
        upto = np.cumsum(self._weights, axis=1)
        is_near = np.zeros(upto.shape, np.bool_)
        for targets, cap in aims:
            nearest = np.clip(targets, 0, self.totals)[:, None]
            is_near |= (upto - self._weights <= nearest + cap) & (upto >= nearest - cap)
        is_near = np.logical_or.reduce(is_near[self._cell].reshape(len(self._levels), *self._base.shape))
        near = self._data.total(total_in_blocks, self._tally, self._bound, self._shift, is_near)
        cell, block = np.nonzero(~is_near & (self._base > 0))
        lumps = {value_column(): block << self._shift, CELL: cell, weight_column(): self._base[cell, block]}
        return Ranks.of(pl.concat([near, pl.DataFrame(lumps, schema=near.schema)]), self._levels, self._points)


@dataclass(frozen=True, eq=False)
class Ranks:
    """The occupied grid points of all cells, in order: cell c has entries `edges[c]:edges[c + 1]`."""

    points: int
    point: Ints
    edges: Ints
    before: Ints
    """The total weight of all earlier entries, of any cell; one longer than `point`. It may wrap between levels."""
    level_starts: Ints
    """Each level's first cell, and then the number of cells."""

    @classmethod
    def of(cls, tally: pl.DataFrame, levels: Sequence[Level], points: int) -> "Ranks":
        cell = stack_levels(levels, tally[CELL].to_numpy()).astype(np.int64)
        place = cell * points + np.tile(tally[value_column()].to_numpy(), len(levels))
        place, order = sort_with_positions(place, np.arange(len(place)))
        runs = run_edges(place)
        weights = run_totals(np.tile(tally[weight_column()].to_numpy(), len(levels)).take(order), runs)
        place = place.take(runs[:-1])
        level_starts = np.cumsum([0, *(level.size for level in levels)])
        edges = np.searchsorted(place, np.arange(level_starts[-1] + 1) * points)
        return cls(points, place % points, edges, np.append(0, np.cumsum(weights)), level_starts)

    @property
    def totals(self) -> Ints:
        return np.diff(self.before[self.edges])

    def choices(self, targets: Ints, slope: int, weight: int, cap: int, copies: tuple[int, int] = (0, 0)) -> Choices:
        """A point's penalty is how far the target lies outside [weight below it, weight up to it], up to `cap`.

        The first point has no lower end and the last no upper end, so some point always has no penalty, and a
        value that many rows share beats its neighbours. The cap lets all the far points be two runs.
        `copies` are extra candidates that stand for the first and the last point.

        Claim: if a weight w moves each target by between (1 - s) * w and s * w, give or take one, with
        s = slope / RANK_GRID, then each penalty moves by at most s * w + 1. Why: a rank moves by 0 to w.
        """
        base, cells = self.before[self.edges[:-1]], len(targets)
        reach = np.clip(targets + np.array([[-cap], [cap]]), -1, self.totals + 1) + base
        first = np.clip(self._search(reach[0], "left") - 1, self.edges[:-1], self.edges[1:])
        stop = np.clip(self._search(reach[1], "right"), first, self.edges[1:])
        # Near each target, list the gap before each entry and the entry itself; one more entry closes the last gap.
        counts = stop - first + 1
        starts = np.cumsum(counts) - counts
        cell = np.repeat(np.arange(cells), counts)
        entry = np.arange(len(cell)) - starts[cell] + first[cell]
        is_closing = entry == stop[cell]
        point = np.where(is_closing, self.points, np.append(self.point, 0)[entry])
        previous = np.where(entry == first[cell], -1, np.roll(point, 1))
        target = (targets + base)[cell]
        below, upto = self.before[entry] - target, self.before[np.where(is_closing, entry, entry + 1)] - target
        run_starts = np.stack([previous + 1, point], axis=1)
        run_stops = np.stack([point, np.minimum(point + 1, self.points)], axis=1)
        over, under = np.stack([below, below], axis=1), -np.stack([below, upto], axis=1)
        penalties, lengths = self._with_open_ends(run_starts.ravel(), run_stops.ravel(), over.ravel(), under.ravel())
        lengths[0::3] *= 1 + copies[0]
        lengths[2::3] *= 1 + copies[1]
        sensitivity = 2 * (-(-slope * weight // RANK_GRID) + min(cells, weight))
        return Choices(np.minimum(penalties, cap), lengths, starts * 6, sensitivity)

    def _search(self, ranks: Ints, side: Literal["left", "right"]) -> Ints:
        """Where each cell's rank falls in `before`. Within one level the differences fit, so they are exact."""
        found = []
        for start, stop in pairwise(self.level_starts):
            own = self.before[self.edges[start] : self.edges[stop] + 1]
            found.append(np.searchsorted(own - own[:1], ranks[start:stop] - own[:1], side=side) + self.edges[start])
        return np.concatenate(found)

    def _with_open_ends(self, starts: Ints, stops: Ints, over: Ints, under: Ints) -> tuple[Ints, Ints]:
        """Split each run into the grid's first point, its inner points and the grid's last point."""
        is_first, is_last = (starts == 0) & (stops > 0), (stops == self.points) & (starts < stops)
        lengths = np.stack([is_first, stops - starts - is_first - is_last, is_last], axis=1)
        penalties = np.maximum(np.stack([under, np.maximum(over, under), over], axis=1), 0)
        return penalties.ravel(), lengths.ravel()
