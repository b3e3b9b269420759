"""Fit a graphical model to noisy marginals (McKenna, Sheldon, Miklau 2019). This sees noisy values only."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from plb_engine.execution.grid import Flags, Floats
from plb_engine.execution.marginals import Clique, cell_count
from plb_engine.synthesis.junction_tree import JunctionTree, TreeNode, aligned, model_cells

MAX_MODEL_CELLS = 2_000_000
EMPTY = -12.0
"""Added to the potential of a cell that is shown to be empty. Unlike a forbidden one, it can still be given."""
_FORBIDDEN = -1e6
_CLEARLY_MISSED = 10
"""How many standard deviations of rows a cell must lack to count as empty."""
_LARGEST_MOVE = 1.0
_PATIENCE, _LEAST_GAIN = 50, 1e-3
"""A fit ends once so many iterations lower the loss by less than this share."""


@dataclass(frozen=True, eq=False)
class NoisyMarginal:
    """A flattened noisy marginal and its standard deviation, cell by cell, in rows."""

    clique: Clique
    counts: Floats
    deviations: Floats

    def columns(self, sizes: Sequence[int]) -> Iterator["NoisyMarginal"]:
        """Added up over all but each of its columns."""
        both = np.array([self.counts, self.deviations**2]).reshape(2, *(sizes[column] for column in self.clique))
        for axis, column in enumerate(self.clique, 1):
            counts, variances = both.swapaxes(1, axis).reshape(2, sizes[column], -1).sum(axis=2)
            yield NoisyMarginal((column,), counts, np.sqrt(variances))


@dataclass(frozen=True, eq=False)
class GraphicalModel:
    """A row's chance is proportional to the exponential of the sum of its cells' potentials."""

    sizes: Sequence[int]
    potentials: Mapping[Clique, Floats]

    @cached_property
    def tree(self) -> JunctionTree:
        return JunctionTree(self.sizes, list(self.potentials))

    @cached_property
    def vector(self) -> Floats:
        return np.concatenate([np.empty(0), *self.potentials.values()])

    @cached_property
    def conditionals(self) -> dict[TreeNode, Floats]:
        return self.tree.conditionals(self.vector)

    @cached_property
    def _arranged(self) -> dict[tuple[TreeNode, Clique], Floats]:
        return {}

    def conditional(self, node: TreeNode, columns: Clique) -> Floats:
        """With its axes in this order. Each step of a sequence asks for the same again."""
        if (node, columns) not in self._arranged:
            table = self.conditionals[node].reshape([self.sizes[column] for column in node.columns])
            self._arranged[node, columns] = np.ascontiguousarray(aligned(table, node.columns, columns))
        return self._arranged[node, columns]

    @cached_property
    def marginals(self) -> dict[Clique, Floats]:
        return self.by_clique(self.tree.marginals(self.vector))

    def adjusted_rows(self, rows: int, rng: np.random.Generator) -> np.ndarray | None:
        """Codes as [column, row], from a model that is more than its graph."""
        return None

    def by_clique(self, vector: Floats) -> dict[Clique, Floats]:
        return {clique: vector[span] for clique, span in zip(self.potentials, self.tree.spans, strict=True)}

    def including(self, cliques: Sequence[Clique]) -> "GraphicalModel":
        """The same distribution, with room to depend on these cliques."""
        added = {clique: np.zeros(cell_count(self.sizes, clique)) for clique in cliques}
        return GraphicalModel(self.sizes, {**self.potentials, **added, **self.potentials})


class Estimator:
    """The measurements so far, and a model that each fit moves closer to them."""

    def __init__(self, one_way: Sequence[NoisyMarginal], total: float, allowed: Mapping[Clique, Flags]) -> None:
        """`allowed` marks the cells that rows may fall in."""
        self.measurements, self.total = list(one_way), max(total, 1.0)
        self._empty: dict[Clique, Flags] = {}
        potentials = {m.clique: np.log(np.maximum(m.counts, m.deviations / 4)) for m in one_way}
        for clique, cells in allowed.items():
            potentials[clique] = potentials.get(clique, 0) + np.where(cells, 0, _FORBIDDEN)
        self.model = GraphicalModel([len(m.counts) for m in one_way], potentials)

    def add(self, measurements: Sequence[NoisyMarginal]) -> None:
        self.measurements += measurements
        self.model = model = self.model.including([m.clique for m in measurements])
        if model_cells(model.sizes, model.potentials) > MAX_MODEL_CELLS:
            # Forbidden cells only make the fit better: drawn rows are checked one by one in any case.
            self.model = GraphicalModel(model.sizes, {m.clique: model.potentials[m.clique] for m in self._within})

    def add_outside(self, measurements: Sequence[NoisyMarginal]) -> None:
        """The graph does not grow to hold these. See `raked_model`."""
        self.measurements += measurements

    def rule_out_empty(self) -> None:
        """Least squares leaves rows in half of the cells that are empty, where the noise happens to be positive."""
        measured = self._within
        self.rule_out(dict(zip((each.clique for each in measured), empty_cells(measured, self.total), strict=True)))

    def rule_out(self, cells: Mapping[Clique, Flags]) -> None:
        potentials = dict(self.model.potentials)
        for clique in cells.keys() & potentials:
            before = self._empty.get(clique, np.zeros(len(cells[clique]), bool))
            potentials[clique] = potentials[clique] + EMPTY * (cells[clique] & ~before)
            self._empty[clique] = cells[clique] | before
        self.model = GraphicalModel(self.model.sizes, potentials)

    def fit(self, iterations: int) -> None:
        """Least squares by mirror descent, with momentum that restarts whenever the loss rises."""
        tree, (target, weight) = self.model.tree, self._targets()

        def assess(potentials: Floats) -> tuple[float, Floats]:
            gap = tree.marginals(potentials.astype(np.float32)) - target
            gradient = gap * weight
            return float((gap * gradient).sum()), gradient

        point = stepped = self.model.vector
        (loss, gradient), step, run = assess(point), 1.0, 0
        earlier = np.inf
        for iteration in range(iterations):
            if iteration % _PATIENCE == 0:
                if loss >= earlier * (1 - _LEAST_GAIN):
                    break
                earlier = loss
            ahead = point - gradient * min(step, _LARGEST_MOVE / max(np.abs(gradient).max(), 1e-300))
            trial = ahead + (ahead - stepped) * (run / (run + 3))
            trial_loss, trial_gradient = assess(trial)
            if trial_loss < loss:
                point, stepped, loss, gradient = trial, ahead, trial_loss, trial_gradient
                step, run = step * 1.04, run + 1
            else:
                stepped, step, run = point, step * 0.6, 0
        self.model = GraphicalModel(self.model.sizes, self.model.by_clique(point))

    @property
    def _within(self) -> list[NoisyMarginal]:
        """What the measurements say of each of the graph's cliques."""
        known: list[NoisyMarginal] = []
        for each in self.measurements:
            known += [each] if each.clique in self.model.potentials else each.columns(self.model.sizes)
        return combined(known)

    def _targets(self) -> tuple[Floats, Floats]:
        """Each cell's measured share of the rows, and its precision as a share of the highest."""
        counts, precisions = np.zeros((2, len(self.model.vector)))
        spans = dict(zip(self.model.potentials, self.model.tree.spans, strict=True))
        for each in self._within:
            counts[spans[each.clique]] = np.where(self._empty.get(each.clique, False), 0, each.counts)
            precisions[spans[each.clique]] = each.deviations**-2.0
        return counts / self.total, precisions / precisions.max()


def combined(measurements: Sequence[NoisyMarginal]) -> list[NoisyMarginal]:
    """One for each clique, averaged by precision."""
    sums: dict[Clique, Floats] = {}
    for each in measurements:
        own = np.array([each.counts, np.ones_like(each.counts)]) / each.deviations**2
        sums[each.clique] = sums.get(each.clique, 0) + own
    return [NoisyMarginal(clique, total / weight, weight**-0.5) for clique, (total, weight) in sums.items()]


def empty_cells(measured: Sequence[NoisyMarginal], total: float) -> list[Flags]:
    """Cells that unrelated columns would clearly fill, and whose counts are likelier 0 than any number up to that."""
    shares = {each.clique[0]: each.counts.clip(0) / total for each in measured if len(each.clique) == 1}
    found = []
    for each in measured:
        lacking = reduce(np.multiply.outer, map(shares.__getitem__, each.clique)).ravel() * total / each.deviations
        seen = each.counts.clip(0) / each.deviations
        found.append((lacking > _CLEARLY_MISSED) & (np.exp(-(seen**2) / 2) * lacking > np.sqrt(2 * np.pi)))
    return found


def estimate_total(measurements: Sequence[NoisyMarginal]) -> tuple[float, float]:
    """The number of rows that the measurements' sums agree on best, and its standard deviation."""
    precisions = np.array([1 / (each.deviations**2).sum() for each in measurements])
    total = np.average([each.counts.sum() for each in measurements], weights=precisions)
    return float(total), float(precisions.sum() ** -0.5)
