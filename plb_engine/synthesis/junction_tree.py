"""Exact marginals of a product of factors, by passing messages on a junction tree."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from plb_engine.execution.grid import Floats
from plb_engine.execution.marginals import Clique, cell_count
from plb_engine.synthesis.sum_tree import SumTree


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
    """Vectors here hold a flattened table for each clique, end to end. Tables take their vector's precision."""

    def __init__(self, sizes: Sequence[int], cliques: Sequence[Clique]) -> None:
        self.sizes, self.nodes = sizes, _nodes(sizes, cliques)
        # A node's message to its parent is one more factor, and is kept after the cliques' own.
        tables = [*cliques, *(node.shared for node in self.nodes)]
        ends = np.cumsum([0, *(cell_count(sizes, columns) for columns in tables)]).tolist()
        spans = list(map(slice, ends, ends[1:]))
        self.spans, self._length = spans[: len(cliques)], ends[-1]
        self._messages = dict(zip(self.nodes, spans[len(cliques) :], strict=True))
        factors = {node: [(child.shared, self._messages[child]) for child in node.children] for node in self.nodes}
        holders: dict[int, list[TreeNode]] = {column: [] for column in range(len(sizes))}
        for node in sorted(self.nodes, key=lambda node: cell_count(sizes, node.columns)):
            for column in node.columns:
                holders[column].append(node)
        for clique, span in zip(cliques, self.spans, strict=True):
            factors[next(n for n in holders[clique[0]] if set(clique) <= set(n.columns))].append((clique, span))
        self._sums = {node: SumTree(sizes, node.columns, factors[node]) for node in self.nodes}

    def conditionals(self, potentials: Floats) -> dict[TreeNode, Floats]:
        """For each node, the chance of its new columns given its shared ones. `potentials` are the factors' logs."""
        return {node: table / total for node, (table, total) in self._collect(potentials).items()}

    def marginals(self, potentials: Floats) -> Floats:
        """The chance of each cell of each clique."""
        tables, chances = self._collect(potentials), np.ones(self._length, potentials.dtype)
        for node in self.nodes:
            table, total = tables[node]
            table *= np.maximum(chances[self._messages[node]] / total, _LEAST_CHANCE[table.itemsize])
            self._sums[node].project(table.ravel(), chances)
        return chances[: len(potentials)]

    def _collect(self, potentials: Floats) -> dict[TreeNode, tuple[Floats, Floats]]:
        """Each node's weights, given all below it, and their totals over its new columns."""
        logs, tables = np.resize(potentials, self._length), {}
        for node in reversed(self.nodes):
            table = self._sums[node].spread(logs).reshape(cell_count(self.sizes, node.new), -1)
            peak = table.max(axis=0)
            table -= peak
            np.exp(np.maximum(table, math.log(_LEAST_CHANCE[table.itemsize]), out=table), out=table)
            total = table.sum(axis=0)
            tables[node], logs[self._messages[node]] = (table, total), np.log(total) + peak
        return tables


_LEAST_CHANCE = {4: math.exp(-40), 8: math.exp(-60)}
"""By the bytes of a float. Smaller chances change nothing, and products of them would be slow subnormal numbers."""


def aligned(table: np.ndarray, columns: Sequence[int], wider: Sequence[int]) -> np.ndarray:
    """A table with an axis for each of `columns`, made to broadcast against one over `wider`."""
    ordered = table.transpose([columns.index(column) for column in wider if column in columns])
    return ordered[tuple([slice(None) if column in columns else None for column in wider])]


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
