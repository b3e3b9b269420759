"""The marginals that AIM may choose from in a round. They follow from public and noisy values alone."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from plb_engine.execution.grid import Floats
from plb_engine.execution.marginals import Clique, cell_count, count_marginals
from plb_engine.synthesis.estimation import Estimator
from plb_engine.synthesis.junction_tree import model_cells
from plb_engine.synthesis.sampling import sample

_TOP_WEIGHT = 1 << 9
_CELLS_A_COLUMN, _LEAST_CELLS = 5_000, 180_000
_RENT = 0.1
"""Filling the whole model must be worth an L1 error of so many times the rows."""
_MOST_OFFERED = 1_200
_SAMPLE_ROWS = (20_000, 200_000)


def usual_model_cells(sizes: Sequence[int]) -> int:
    return max(_CELLS_A_COLUMN * len(sizes), _LEAST_CELLS)


class CandidatePool:
    """Subsets of the workload's marginals; or without one, columns, pairs, and triples that extend a measured pair."""

    def __init__(
        self, sizes: Sequence[int], given: frozenset[int], workload: Mapping[Clique, float], limit: int
    ) -> None:
        """`limit` is on the cells of the model."""
        self._sizes, self._given, self._has_workload, self.limit = sizes, given, bool(workload), limit
        self._uses: dict[int, float] = {}
        for clique, weight in (workload or {tuple(range(len(sizes))): 1.0}).items():
            self._uses |= {column: self._uses.get(column, 0) + weight for column in clique if sizes[column] > 1}
        if workload:
            self._subsets = {part for clique in workload for part in self._parts(clique, len(clique))}
        else:
            self._subsets = set(self._parts(sorted(self._uses), 2))
        self._too_large: set[Clique] = set()
        self._rng = np.random.default_rng(0)

    @property
    def columns(self) -> int:
        return len(self._uses)

    @property
    def pairs(self) -> list[Clique]:
        return sorted(clique for clique in self._subsets if len(clique) == 2)

    def has_room(self, cliques: Sequence[Clique]) -> bool:
        return model_cells(self._sizes, cliques) <= self.limit

    def offer(self, estimator: Estimator, noise: float) -> Iterator[tuple[Clique, Floats, float, int]]:
        """Cliques, each with the model's shares, the L1 error in rows that measuring would leave, and a weight.

        `noise` is the mean size of the noise in a cell. The shares are counted in a sample, which is far quicker than
        exact inference, and the sample's own error is allowed for.
        """
        growth = self._affordable(estimator, noise)
        cliques = list(growth)
        rows = int(np.clip(2 * estimator.total, *_SAMPLE_ROWS))
        codes = list(sample(estimator.model, rows, self._rng))
        uses = [sum(self._uses[column] for column in clique) for clique in cliques]
        most = max(uses, default=1)
        for clique, counts, use in zip(cliques, count_marginals(codes, self._sizes, cliques), uses, strict=True):
            if clique in estimator.model.marginals:
                shares, variance = estimator.model.marginals[clique], np.zeros(len(counts))
            else:
                shares, variance = counts / rows, counts * (estimator.total / rows) ** 2 * 2 / np.pi
            rent = _RENT * estimator.total * growth[clique] / self.limit
            yield clique, shares, float(np.sqrt(noise**2 + variance).sum()) + rent, math.ceil(use / most * _TOP_WEIGHT)

    def _affordable(self, estimator: Estimator, noise: float) -> dict[Clique, int]:
        """Those that noise would not drown and that leave room in the model, with the cells that each would add."""
        modelled = [clique for clique in estimator.model.potentials if len(clique) > 1]
        cliques = sorted(
            clique
            for clique in (self._subsets | self._extensions(modelled)) - self._too_large
            if not self._given.issuperset(clique)
            and (len(clique) == 1 or cell_count(self._sizes, clique) * noise < estimator.total)
        )
        if len(cliques) > _MOST_OFFERED:
            some = {cliques[at] for at in self._rng.choice(len(cliques), _MOST_OFFERED, replace=False)}
            cliques = [clique for clique in cliques if clique in some or clique in estimator.model.potentials]
        now = model_cells(self._sizes, modelled)
        edges = {edge for clique in modelled for edge in itertools.combinations(clique, 2)}
        growth = {}
        for clique in sorted(cliques, key=lambda clique: (len(clique), clique)):
            is_new = not edges.issuperset(itertools.combinations(clique, 2))
            cells = max(model_cells(self._sizes, [*modelled, clique]) - now, 0) if is_new else 0
            if cells > max(self.limit - now, 0) // 2:
                self._too_large.add(clique)
            else:
                growth[clique] = cells
        return growth

    def _extensions(self, modelled: Sequence[Clique]) -> set[Clique]:
        if self._has_workload:
            return set()
        pairs = {pair for clique in modelled for pair in self._parts(clique, 2) if len(pair) == 2}
        return {tuple(sorted({*pair, column})) for pair in pairs for column in self._uses}

    def _parts(self, clique: Sequence[int], longest: int) -> Iterator[Clique]:
        varied = [column for column in clique if self._sizes[column] > 1]
        return (part for length in range(1, longest + 1) for part in itertools.combinations(varied, length))
