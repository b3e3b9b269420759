"""Exact weighted ranks on a grid, fetched in detail only where they are needed."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import polars as pl

from plb_engine.execution.cells import Level, stack_levels
from plb_engine.execution.grid import Flags, Ints, run_edges, run_totals, sort_with_positions
from plb_engine.execution.runner import Data
from plb_engine.execution.tallies import CELL, VALUES, Tally, total_blocks, total_in_blocks, value_column, weight_column

_MAX_BLOCKS = 1 << 16


class Ranks:
    """The weight below each grid point, in the cells of all levels. Arguments are arrays of [cell, anything].

    The grid is first totalled in blocks, and a block's weight is lumped at its first point until it is in focus.
    Which blocks those are depends on the data, but callers cap distances, so they get what the whole grid would give.
    """

    def __init__(self, data: Data, tally: Tally, levels: Sequence[Level], bound: int) -> None:
        self.points = points = tally.points
        self._data, self._tally, self._levels, self._bound = data, tally, levels, bound
        self._shift = ((points - 1) // max(_MAX_BLOCKS // max(tally.cells.size, 1), 1)).bit_length()
        self._blocks = data.total(total_blocks, tally, bound, self._shift)
        self._is_lumped: Flags = self._blocks > 0
        self._level_starts = np.cumsum([0, *(level.size for level in levels)])
        self._stacked = stack_levels(levels, np.arange(tally.cells.size))
        weights = np.zeros((self._level_starts[-1], 1 + self._blocks.shape[1]), np.int64)
        np.add.at(weights[:, 1:], self._stacked, np.tile(self._blocks, (len(levels), 1)))
        self._block_ranks = np.cumsum(weights, axis=1)
        self.totals: Ints = self._block_ranks[:, -1:]
        self._arrange(pl.DataFrame(schema=dict.fromkeys([value_column(), CELL, weight_column()], pl.Int64)))

    def focus(self, lows: Ints, highs: Ints) -> None:
        """Make exact every block that holds a rank from a low to its high. That takes a pass over the rows."""
        if not self._is_lumped.any():
            return
        is_near = np.zeros((len(lows), self._blocks.shape[1]), np.bool_)
        for low, high in zip(lows.T, highs.T, strict=True):
            is_near |= (self._block_ranks[:, :-1] <= high[:, None]) & (self._block_ranks[:, 1:] >= low[:, None])
        is_near = np.logical_or.reduce(is_near[self._stacked].reshape(len(self._levels), *self._blocks.shape))
        if (is_near & self._is_lumped).any():
            self._is_lumped &= ~is_near
            wanted = self._tally, self._bound, self._shift, ~self._is_lumped
            self._arrange(pl.concat(self._data.in_pieces(VALUES, total_in_blocks, *wanted)))

    def below(self, cell: Ints, point: Ints) -> Ints:
        """For points from 0 to one past the last. Out of focus, it is some rank within the point's block."""
        ranks: Ints = self._before[self._place.searchsorted(cell * self.points + point)] - self._base[cell]
        return ranks

    def around(self, point: Ints, is_needed: Flags | bool = True) -> tuple[Ints, Ints]:
        """The weight below each point and up to it, exact where it is needed."""
        cell = np.arange(len(point))[:, None]
        rough = self.below(cell, point)
        self.focus(rough, np.where(is_needed, rough, -1))
        return self.below(cell, point), self.below(cell, point + 1)

    def occupied(self, lows: Ints, highs: Ints) -> tuple[Ints, Ints]:
        """The points whose rows hold a rank from a low to its high, each with the flat index of that pair."""
        self.focus(lows, highs)
        first = np.maximum(self._search(lows, "left") - 1, self._edges[:-1, None]).ravel()
        counts = np.maximum(np.minimum(self._search(highs, "right"), self._edges[1:, None]).ravel() - first, 0)
        pair = np.repeat(np.arange(len(first)), counts)
        entry = np.arange(len(pair)) + (first - (np.cumsum(counts) - counts))[pair]
        return pair, self._place[entry] % self.points

    def _arrange(self, exact: pl.DataFrame) -> None:
        """List the occupied places in order, with the weight before each. That may wrap between levels."""
        cell, block = np.nonzero(self._is_lumped)
        lumps = {value_column(): block << self._shift, CELL: cell, weight_column(): self._blocks[cell, block]}
        cell, point, weight = (np.append(exact[name], lumps[name]) for name in (CELL, value_column(), weight_column()))
        place = stack_levels(self._levels, cell) * self.points + np.tile(point, len(self._levels))
        place, order = sort_with_positions(place, np.arange(len(place)))
        runs = run_edges(place)
        self._place = place.take(runs[:-1])
        self._before = np.append(0, np.cumsum(run_totals(np.tile(weight, len(self._levels)).take(order), runs)))
        self._edges = self._place.searchsorted(np.arange(len(self.totals) + 1) * self.points)
        self._base = self._before[self._edges[:-1]]

    def _search(self, ranks: Ints, side: Literal["left", "right"]) -> Ints:
        """Where each rank falls in `_before`. Within one level the differences fit, so they are exact."""
        found, ranks = [], ranks + self._base[:, None]
        for start, stop in pairwise(self._level_starts):
            own = self._before[self._edges[start] : self._edges[stop] + 1]
            found.append(np.searchsorted(own - own[:1], ranks[start:stop] - own[:1], side=side) + self._edges[start])
        return np.concatenate(found)
