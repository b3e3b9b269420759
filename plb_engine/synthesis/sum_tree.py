"""Between a table and many of its marginals, in a few passes over it."""

from collections.abc import Sequence

import numpy as np

from plb_engine.execution.grid import Floats
from plb_engine.execution.marginals import cell_count

Factor = tuple[Sequence[int], slice]
"""Some columns, and where their flattened table lies in a vector."""

_FEW_CELLS = 2_000
"""With no more cells than this in all, looking each up is quicker than another level of the tree."""
_LOOP_CELLS = 30
"""Starting one of NumPy's inner loops takes as long as so many cells."""


class SumTree:
    """Factors that lack the same column share a smaller table without it, and so on down."""

    def __init__(self, sizes: Sequence[int], columns: Sequence[int], factors: Sequence[Factor]) -> None:
        self._cells = cell_count(sizes, columns)
        self._branches: list[tuple[tuple[int, int, int], SumTree]] = []
        shapes = [
            (cell_count(sizes, columns[:at]), sizes[column], cell_count(sizes, columns[at + 1 :]))
            for at, column in enumerate(columns)
        ]
        costs = [1 + _LOOP_CELLS / (inner if inner > 1 else size) + 4 / size for _, size, inner in shapes]
        while len(factors) * self._cells > _FEW_CELLS:
            lacking = [[each for each in factors if column not in each[0]] for column in columns]
            at = max(range(len(columns)), key=lambda at: len(lacking[at]) / costs[at])
            if not lacking[at]:
                break
            self._branches.append((shapes[at], SumTree(sizes, [*columns[:at], *columns[at + 1 :]], lacking[at])))
            factors = [each for each in factors if columns[at] in each[0]]
        self._leaves = [(span, cells_of(sizes, own, columns)) for own, span in factors]

    def spread(self, vector: Floats) -> Floats:
        """The flattened table of the factors' sum."""
        table = np.zeros(self._cells, vector.dtype)
        for span, cells in self._leaves:
            table += vector[span].take(cells)
        for shape, branch in self._branches:
            view = table.reshape(shape)
            view += branch.spread(vector).reshape(shape[0], 1, -1)
        return table

    def project(self, table: Floats, vector: Floats) -> None:
        """Write each factor's marginal of a flattened table into the vector."""
        for span, cells in self._leaves:
            vector[span] = np.bincount(cells, table)
        for shape, branch in self._branches:
            branch.project(np.einsum("anb->ab", table.reshape(shape)).ravel(), vector)


def cells_of(sizes: Sequence[int], own: Sequence[int], columns: Sequence[int]) -> np.ndarray:
    """For each cell of the table over `columns`, the cell of `own` that it falls in."""
    cells = np.zeros(1, np.intp)
    for column in columns:
        step = cell_count(sizes, own[own.index(column) + 1 :]) if column in own else 0
        cells = np.add.outer(cells, np.arange(sizes[column]) * step).ravel()
    return cells
