"""Follow marginals that no small graph can hold: draw spare rows from the graph, rake them, and keep some.

This sees noisy values only. The weights follow from the graph and the measurements, so nothing more is stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plb_engine.execution.grid import Floats
from plb_engine.execution.marginals import Clique
from plb_engine.synthesis.estimation import EMPTY, GraphicalModel, NoisyMarginal, combined, empty_cells, estimate_total
from plb_engine.synthesis.raking import Rake, Tables, WantedCounts
from plb_engine.synthesis.sampling import sample

_POOL_ROWS = (40_000, 300_000)
_SPARE = 4
"""Rows in the pool for each real one."""
_MOST_KEPT = 0.4
_LARGE_POOL_ROWS, _MOST_COPIES = 1_200_000, 3
"""A row in the pool costs three times what a drawn one does."""
_SWEEPS, _LATER_SWEEPS = 8, 2
_DISPERSIONS = np.geomspace(2, 1e5, 48)
_HEAVY_TAILS = 2.5
"""A few cells are much further off than a Gaussian fit to all of them allows."""
_FEW_ROWS = 1_000
_ROUNDING_SLACK = 2.0


class _Pool(NamedTuple):
    """Rows in order, so that neighbours are alike."""

    codes: np.ndarray
    cells: np.ndarray
    weights: Floats


def completed(graph: GraphicalModel, measurements: Sequence[NoisyMarginal]) -> GraphicalModel:
    """The graph, raked if any measurement lies outside it."""
    is_whole = all(each.clique in graph.potentials for each in measurements)
    return graph if is_whole else RakedModel(graph.sizes, graph.potentials, measurements)


@dataclass(frozen=True, eq=False)
class RakedModel(GraphicalModel):
    measurements: Sequence[NoisyMarginal]

    @cached_property
    def marginals(self) -> Tables:
        pool = self._fitted[0]
        return self._rake.marginals(pool.cells, pool.weights / pool.weights.sum())

    def adjusted_rows(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        """A large draw gets a pool of its own, so that rows seldom repeat. In a very large one, their bins do."""
        pool, targets, tilts = self._fitted
        if rows <= _MOST_KEPT * len(pool.weights):
            return pool.codes[:, rng.permutation(self._kept(pool, rows, rng))]
        spare = min(rows * 3 // 2, max(_LARGE_POOL_ROWS, rows // _MOST_COPIES))
        pool, _ = self._raked(*self._spare_rows(spare, rng), targets, tilts, _LATER_SWEEPS)
        return pool.codes[:, rng.permutation(_systematic(pool.weights, rows, rng))]

    @cached_property
    def _graph(self) -> GraphicalModel:
        return GraphicalModel(self.sizes, self.potentials)

    @cached_property
    def _total(self) -> float:
        return max(estimate_total(self.measurements)[0], 1.0)

    @cached_property
    def _rake(self) -> Rake:
        return Rake(self.sizes, list(dict.fromkeys(each.clique for each in self.measurements)))

    @cached_property
    def _fitted(self) -> tuple[_Pool, dict[Clique, WantedCounts], Tables]:
        """Each cell moves from the graph's count towards the measured one, as far as their variances earn."""
        rows, measured = int(np.clip(_SPARE * self._total, *_POOL_ROWS)), combined(self.measurements)
        codes, cells = self._spare_rows(rows, np.random.default_rng(0))
        expected = self._rake.marginals(cells, np.full(rows, self._total / rows))
        dispersion = _dispersion([each for each in measured if each.clique not in self.potentials], expected)
        targets: dict[Clique, WantedCounts] = {}
        tilts: Tables = {}
        for each, is_empty in zip(measured, empty_cells(measured, self._total), strict=True):
            targets[each.clique] = WantedCounts(each.counts * ~is_empty, each.deviations**2 / dispersion * ~is_empty)
            tilts[each.clique] = np.where(is_empty, EMPTY, 0.0)
        for at, size in enumerate(self.sizes):
            # The graph knows each column well, and the noise in many nearly empty cells would inflate its rare values.
            targets[at,] = WantedCounts(self._graph.marginals[at,] * self._total, np.zeros(size))
        pool, tilts = self._raked(codes, cells, targets, tilts, _SWEEPS)
        return pool, targets, tilts

    def _spare_rows(self, rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        codes = sample(self._graph, rows, rng)
        codes = codes.take(np.lexsort(codes[np.argsort(self.sizes, kind="stable")[::-1]]), axis=1)
        return codes, self._rake.locate(codes)

    def _raked(
        self, codes: np.ndarray, cells: np.ndarray, targets: dict[Clique, WantedCounts], start: Tables, sweeps: int
    ) -> tuple[_Pool, Tables]:
        tilts = {clique: each.copy() for clique, each in start.items()}
        weights = self._rake.weights(cells, tilts)
        for _ in range(sweeps):
            self._rake.sweep(cells, weights, self._total, targets, tilts)
        return _Pool(codes, cells, weights), tilts

    def _kept(self, pool: _Pool, rows: int, rng: np.random.Generator) -> np.ndarray:
        """So many positions in the pool. Half of it is decided at a time, and the rest makes up for the rounding."""
        at, cells, weights = np.arange(len(pool.weights)), pool.cells, pool.weights * (rows / pool.weights.sum())
        owed, kept = self._rake.marginals(cells, weights) if rows > _FEW_ROWS else {}, []
        while rows > _FEW_ROWS and (half := round(weights[::2].sum())) < rows:
            now = 2 * _systematic(weights[::2], half, rng)
            drawn = self._rake.marginals(cells.take(now, axis=1), np.ones(half))
            kept.append(at[now])
            owed = {clique: counts - drawn[clique] for clique, counts in owed.items()}
            at, cells, weights, rows = at[1::2], cells[:, 1::2], weights[1::2].copy(), rows - half
            targets = {clique: WantedCounts(each, np.full(len(each), _ROUNDING_SLACK)) for clique, each in owed.items()}
            self._rake.sweep(cells, weights, rows, targets, {clique: each * 0 for clique, each in owed.items()})
        return np.concatenate([*kept, at[_systematic(weights, rows, rng)]])


def _systematic(weights: Floats, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Positions at even steps through the weights."""
    running = np.cumsum(weights)
    steps: Floats = (np.arange(rows) + rng.random()) * (running[-1] / max(rows, 1))
    return running[:-1].searchsorted(steps, side="right")


def _dispersion(unseen: Sequence[NoisyMarginal], expected: Tables) -> float:
    """The variance of a real count about the graph's, for each row in it, by maximum likelihood."""
    means = np.concatenate([expected[each.clique] for each in unseen])
    squares = (np.concatenate([each.counts for each in unseen]) - means) ** 2
    noise = np.concatenate([each.deviations for each in unseen]) ** 2

    def surprise(dispersion: float) -> float:
        variances = noise + dispersion * (means + 1)
        return float((squares / variances + np.log(variances)).sum())

    return _HEAVY_TAILS * min(map(float, _DISPERSIONS), key=surprise)
