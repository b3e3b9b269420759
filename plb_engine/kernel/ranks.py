"""Exact weighted ranks on a grid, fetched in detail only where they are needed, and held a piece at a time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import polars as pl

from plb_engine.execution.cells import Level
from plb_engine.execution.grid import Flags, Ints, run_edges, run_totals, sort_with_positions
from plb_engine.execution.runner import Data
from plb_engine.execution.tallies import CELL, Blocks, Tally, total_blocks, total_in_blocks, value_column, weight_column

_MAX_BLOCKS = 1 << 16


class Ranks:
    """The weight below each grid point, in the cells of all levels. Arguments are arrays of [cell, anything].

    The grid is first totalled in blocks, and a block's weight is lumped at its first point until it is in focus.
    Which blocks those are depends on the data, but callers cap distances, so they get what the whole grid would give.
    """

    def __init__(self, data: Data, tally: Tally, levels: Sequence[Level], bound: int) -> None:
        self.points = points = tally.points
        self._data, self._tally, self._bound = data, tally, bound
        most = (max(_MAX_BLOCKS // max(level.size * len(levels), 1), 1) for level in levels)
        shifts = (((points - 1) // each).bit_length() for each in most)
        self._levels = [Blocks.of(tally, *each) for each in zip(levels, shifts, strict=True)]
        self._level_starts = np.cumsum([0, *(level.size for level in levels)])
        self._lumps = [each.copy() for each in data.total(total_blocks, tally, bound, self._levels)]
        self._block_ranks = [np.cumsum(np.pad(each, ((0, 0), (1, 0))), axis=1) for each in self._lumps]
        self.totals: Ints = np.vstack([each[:, -1:] for each in self._block_ranks])
        self._exact: Iterable[pl.DataFrame] = [
            pl.DataFrame(schema=dict.fromkeys([value_column(), CELL, weight_column()], pl.Int64))
        ]
        self._only_piece: RanksOfCells | None = None

    def focus(self, lows: Ints, highs: Ints) -> None:
        """Make exact every block that holds a rank from a low to its high. That takes a pass over the rows."""
        is_new = False
        for lumps, ranks, *ends in zip(
            self._lumps, self._block_ranks, *map(self._by_level, (lows, highs)), strict=True
        ):
            for low, high in zip(*(each.T for each in ends), strict=True):
                is_near = (ranks[:, :-1] <= high[:, None]) & (ranks[:, 1:] >= low[:, None])
                is_new |= bool(lumps[is_near].any())
                lumps[is_near] = 0
        if is_new:
            wanted = self._tally, self._bound, self._levels, [lumps == 0 for lumps in self._lumps]
            self._exact, self._only_piece = self._data.in_pieces(CELL, total_in_blocks, *wanted), None

    def around(self, point: Ints, is_needed: Flags | bool = True) -> tuple[Ints, Ints]:
        """The weight below each point and up to it, exact where it is needed."""
        levels = zip(self._block_ranks, self._by_level(point), self._levels, strict=True)
        rough = np.vstack([np.take_along_axis(ranks, own >> blocks.shift, axis=1) for ranks, own, blocks in levels])
        self.focus(rough, np.where(is_needed, rough, -1))
        below, upto = np.zeros((2, *point.shape), np.int64)
        for piece in self.pieces():
            own, cell = piece.cells, np.arange(len(piece.cells))[:, None]
            below[own], upto[own] = piece.below(cell, point[own]), piece.below(cell, point[own] + 1)
        return below, upto

    def pieces(self) -> Iterator["RanksOfCells"]:
        """Each cell is in one. The first also takes the cells that have nothing in focus."""
        if self._only_piece is not None:
            yield self._only_piece
            return
        idle = np.flatnonzero(np.concatenate([lumps.sum(axis=1) for lumps in self._lumps]) == self.totals[:, 0])
        for number, exact in enumerate(self._exact):
            # Rows may weigh nothing, which would leave their cell both idle and here.
            exact = exact.filter(pl.col(weight_column()) > 0)
            cells = np.sort(np.append(exact[CELL].unique().to_numpy(), idle[:0] if number else idle))
            if len(cells) or not len(self.totals):
                piece = self._arranged(cells, exact)
                self._only_piece = piece if len(cells) == len(self.totals) else None
                yield piece

    def _arranged(self, cells: Ints, exact: pl.DataFrame) -> "RanksOfCells":
        number = np.zeros(len(self.totals), np.int64)
        number[cells] = np.arange(len(cells))
        places = [number.take(exact[CELL].to_numpy()) * self.points + exact[value_column()].to_numpy()]
        weights, starts = [exact[weight_column()].to_numpy()], cells.searchsorted(self._level_starts)
        for at, (start, stop) in enumerate(pairwise(starts)):
            cell, block = np.nonzero(lumps := self._lumps[at][cells[start:stop] - self._level_starts[at]])
            places.append((start + cell) * self.points + (block << self._levels[at].shift))
            weights.append(lumps[cell, block])
        return RanksOfCells(cells, self.points, np.concatenate(places), np.concatenate(weights), starts)

    def _by_level(self, values: Ints) -> list[Ints]:
        return np.split(values, self._level_starts[1:-1])


class RanksOfCells:
    """The occupied places of some cells, in order. Its methods number those cells from 0."""

    def __init__(self, cells: Ints, points: int, place: Ints, weight: Ints, level_starts: Ints) -> None:
        self.cells, self.points, self._level_starts = cells, points, level_starts
        place, order = sort_with_positions(place, np.arange(len(place)))
        runs = run_edges(place)
        self._place = place.take(runs[:-1])
        self._before = np.append(0, np.cumsum(run_totals(weight.take(order), runs)))  # It may wrap between levels.
        self._edges = self._place.searchsorted(np.arange(len(cells) + 1) * points)
        self._base = self._before[self._edges[:-1]]

    def below(self, cell: Ints, point: Ints) -> Ints:
        """For points from 0 to one past the last. Out of focus, it is some rank within the point's block."""
        ranks: Ints = self._before[self._place.searchsorted(cell * self.points + point)] - self._base[cell]
        return ranks

    def occupied(self, lows: Ints, highs: Ints) -> tuple[Ints, Ints]:
        """The points whose rows hold a rank from a low to its high, each with the flat index of that pair."""
        first = np.maximum(self._search(lows, "left") - 1, self._edges[:-1, None]).ravel()
        counts = np.maximum(np.minimum(self._search(highs, "right"), self._edges[1:, None]).ravel() - first, 0)
        pair = np.repeat(np.arange(len(first)), counts)
        entry = np.arange(len(pair)) + (first - (np.cumsum(counts) - counts))[pair]
        return pair, self._place[entry] % self.points

    def _search(self, ranks: Ints, side: Literal["left", "right"]) -> Ints:
        """Where each rank falls in `_before`. Within one level the differences fit, so they are exact."""
        found, ranks = [], ranks + self._base[:, None]
        for start, stop in pairwise(self._level_starts):
            own = self._before[self._edges[start] : self._edges[stop] + 1]
            found.append(np.searchsorted(own - own[:1], ranks[start:stop] - own[:1], side=side) + self._edges[start])
        return np.concatenate(found)
