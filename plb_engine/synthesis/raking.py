"""Weigh coded rows so that their marginals come near some targets."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from plb_engine.execution.grid import Floats
from plb_engine.execution.marginals import Clique, cell_count, flat_cells
from plb_engine.synthesis.sum_tree import cells_of

_BLOCK_CELLS = 10_000
_MOST_LOG_WEIGHT = 2.5
_LEAST_ROWS = 0.5
"""It damps the steps in cells that hold next to nothing."""

Tables = dict[Clique, Floats]


class WantedCounts(NamedTuple):
    counts: Floats
    slack: Floats
    """By how many rows a cell may miss its count, for each unit of its tilt."""


class Rake:
    """A row's weight is multiplied by the exponential of the tilt of each cell that it is in.

    Cliques are gathered in blocks of a few columns, so that one pass over the rows serves several.
    Single columns come last, as they matter most.
    """

    def __init__(self, sizes: Sequence[int], cliques: Sequence[Clique]) -> None:
        self._sizes = sizes
        self._blocks = [
            (cell_count(sizes, columns), columns, {clique: cells_of(sizes, clique, columns) for clique in own})
            for some in ([c for c in cliques if len(c) > 1], [c for c in cliques if len(c) == 1])
            for columns, own in _blocks(sizes, some)
        ]

    def locate(self, codes: np.ndarray) -> np.ndarray:
        """Each row's cell in each block, as [block, row]."""
        cells = np.empty(
            (len(self._blocks), codes.shape[1]), np.min_scalar_type(max(size for size, *_ in self._blocks))
        )
        for at, (_, columns, _) in enumerate(self._blocks):
            cells[at] = flat_cells(list(codes), self._sizes, columns, codes.shape[1])
        return cells

    def marginals(self, cells: np.ndarray, weights: Floats) -> Tables:
        found: Tables = {}
        for own, (size, _, cliques) in zip(cells, self._blocks, strict=True):
            table = np.bincount(own, weights, size)
            found |= {clique: np.bincount(within, table).astype(np.float64) for clique, within in cliques.items()}
        return found

    def weights(self, cells: np.ndarray, tilts: Tables) -> Floats:
        """Tilts that were fitted to other rows can be wild in cells where those had few, so weights are capped."""
        logs = np.zeros(cells.shape[1])
        for own, (_, _, cliques) in zip(cells, self._blocks, strict=True):
            logs += np.sum([tilts[clique].take(within) for clique, within in cliques.items()], axis=0).take(own)
        weights: Floats = np.exp(np.minimum(logs - np.median(logs), _MOST_LOG_WEIGHT))
        return weights

    def sweep(
        self, cells: np.ndarray, weights: Floats, total: float, targets: Mapping[Clique, WantedCounts], tilts: Tables
    ) -> None:
        """Move `weights` and `tilts` in place, by a step of Newton's method for each clique in turn.

        This is iterative proportional fitting, but it ends where `marginal + slack * tilt = count`. That is the least
        squares fit with a penalty on the divergence from the first weights, so noisy targets need not agree.
        """
        for own, (size, _, cliques) in zip(cells, self._blocks, strict=True):
            index = own.astype(np.intp)
            table, factors = np.bincount(index, weights, size), np.ones(size)
            for clique, within in cliques.items():
                (counts, slack), now = targets[clique], np.bincount(within, table * factors).astype(np.float64)
                now *= total / now.sum()
                gap = counts - slack * tilts[clique] - now
                step = np.clip(gap / (now + np.maximum(gap, 0) / 2 + slack + _LEAST_ROWS), -1, 1)
                tilts[clique] += step
                factors *= np.exp(step).take(within)
            weights *= (factors * (total / (table * factors).sum())).take(index)


def _blocks(sizes: Sequence[int], cliques: Sequence[Clique]) -> Iterator[tuple[Clique, list[Clique]]]:
    """From the largest clique left, add the column that brings in the most others for its size."""
    left = sorted(cliques, key=lambda clique: -cell_count(sizes, clique))
    while left:
        block = set(left[0])
        while True:
            room = _BLOCK_CELLS // cell_count(sizes, block)
            lacking = (set(clique) - block for clique in left)
            gains = Counter(column for each in lacking if len(each) == 1 for column in each if sizes[column] <= room)
            if not gains:
                break
            block.add(max((gain / math.log(sizes[column] + 1), column) for column, gain in gains.items())[1])
        yield tuple(sorted(block)), [clique for clique in left if block.issuperset(clique)]
        left = [clique for clique in left if not block.issuperset(clique)]
