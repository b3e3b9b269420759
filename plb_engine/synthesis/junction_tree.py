"""Exact marginals of a product of factors, by passing messages on a junction tree."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from plb_engine.execution.grid import Floats
from plb_engine.execution.marginals import Clique, cell_count


@dataclass(eq=False)
class TreeNode:
    """Its table is laid out as [the columns that it introduces, the columns that it shares with its parent]."""

    new: tuple[int, ...]
    shared: tuple[int, ...]
    children: list["TreeNode"] = field(default_factory=list)

    @property
    def columns(self) -> tuple[int, ...]:
        return self.new + self.shared


def model_cells(sizes: Sequence[int], cliques: Iterable[Clique]) -> int:
    """At least the cells in the tables of the junction tree of these cliques."""
    return sum(cells for _, _, cells in _eliminate(sizes, cliques))


class JunctionTree:
    """Vectors here hold a flattened table for each clique, end to end."""

    def __init__(self, sizes: Sequence[int], cliques: Sequence[Clique]) -> None:
        self.sizes, self.nodes = sizes, _nodes(sizes, cliques)
        ends = np.cumsum([0, *(cell_count(sizes, clique) for clique in cliques)]).tolist()
        self.spans = list(map(slice, ends, ends[1:]))
        self._factors: dict[TreeNode, list[tuple[slice, np.ndarray]]] = {node: [] for node in self.nodes}
        smallest_first = sorted(self.nodes, key=lambda node: cell_count(sizes, node.columns))
        for clique, span in zip(cliques, self.spans, strict=True):
            home = next(node for node in smallest_first if set(clique) <= set(node.columns))
            self._factors[home].append((span, self._cells_of(clique, home)))
        self._links = {child: self._cells_of(child.shared, node) for node in self.nodes for child in node.children}

    def conditionals(self, potentials: Floats) -> dict[TreeNode, Floats]:
        """For each node, the chance of its new columns given its shared ones. `potentials` are the factors' logs."""
        tables: dict[TreeNode, Floats] = {}
        messages: dict[TreeNode, Floats] = {}
        for node in reversed(self.nodes):
            logits = np.zeros(cell_count(self.sizes, node.columns))
            for span, cells in self._factors[node]:
                logits += potentials[span].take(cells)
            for child in node.children:
                logits += messages[child].take(self._links[child])
            table = logits.reshape(cell_count(self.sizes, node.new), -1)
            peak = table.max(axis=0)
            table -= peak
            np.exp(table.clip(_LEAST_LOG, out=table), out=table)
            total = table.sum(axis=0)
            table /= total
            tables[node], messages[node] = table, np.log(total) + peak
        return tables

    def marginals(self, potentials: Floats) -> Floats:
        """The chance of each cell of each clique."""
        tables, chances = self.conditionals(potentials), np.empty_like(potentials)
        for node in self.nodes:
            joint = tables[node].ravel()
            for span, cells in self._factors[node]:
                chances[span] = np.bincount(cells, joint)
            for child in node.children:
                tables[child] *= np.bincount(self._links[child], joint)
        return chances

    def _cells_of(self, columns: Sequence[int], node: TreeNode) -> np.ndarray:
        """For each cell of the node's table, the cell of `columns` that it falls in."""
        cells = np.arange(cell_count(self.sizes, columns)).reshape([self.sizes[column] for column in columns])
        shape = [self.sizes[column] for column in node.columns]
        return np.broadcast_to(aligned(cells, columns, node.columns), shape).ravel()


_LEAST_LOG = -60.0
"""Smaller chances change nothing, and products of them would be slow subnormal numbers."""


def aligned(table: np.ndarray, columns: Sequence[int], wider: Sequence[int]) -> np.ndarray:
    """A table with an axis for each of `columns`, made to broadcast against one over `wider`."""
    ordered = table.transpose([columns.index(column) for column in wider if column in columns])
    return np.expand_dims(ordered, tuple(axis for axis, column in enumerate(wider) if column not in columns))


def _nodes(sizes: Sequence[int], cliques: Sequence[Clique]) -> list[TreeNode]:
    """A forest, parents first."""
    nodes: list[TreeNode] = []
    homes: dict[int, tuple[int, TreeNode]] = {}
    for turn, (column, neighbours, _) in enumerate(reversed(list(_eliminate(sizes, cliques)))):
        parent = max(homes[other] for other in neighbours)[1] if neighbours else None
        if parent is not None and set(parent.columns) == neighbours:
            parent.new += (column,)
            homes[column] = turn, parent
            continue
        nodes.append(TreeNode((column,), tuple(sorted(neighbours))))
        homes[column] = turn, nodes[-1]
        if parent is not None:
            parent.children.append(nodes[-1])
    return nodes


def _eliminate(sizes: Sequence[int], cliques: Iterable[Clique]) -> Iterator[tuple[int, set[int], int]]:
    """Take out the column with the smallest table, joining its neighbours; yield it, them and the table's cells."""
    graph = [{column} for column in range(len(sizes))]
    for clique in cliques:
        for column in clique:
            graph[column].update(clique)
    costs = [cell_count(sizes, near) for near in graph]
    queue = sorted(zip(costs, range(len(sizes)), strict=True))
    while queue:
        cost, column = heapq.heappop(queue)
        if cost != costs[column]:
            continue
        costs[column], neighbours = 0, graph[column] - {column}
        for other in neighbours:
            added = neighbours - graph[other]
            graph[other] |= added
            graph[other].remove(column)
            costs[other] = costs[other] // sizes[column] * cell_count(sizes, added)
            heapq.heappush(queue, (costs[other], other))
        yield column, neighbours, cost
