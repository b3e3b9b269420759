"""Measure some rows' marginals, and fit a graphical model to them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import Flags
from plb_engine.execution.marginals import Clique, CodedRows, cell_count
from plb_engine.synthesis.binning import Variable
from plb_engine.synthesis.estimation import Estimator, NoisyMarginal, estimate_total
from plb_engine.synthesis.junction_tree import model_cells
from plb_engine.synthesis.raked_model import completed
from plb_engine.synthesis.synthesizers.columns import Histograms
from plb_engine.synthesis.synthesizers.marginals import Goal, Marginals, Synthesizer
from plb_engine.tuning import shares

_ITERATIONS, _FIRST_ITERATIONS = 1000, 200
_ADDED_CELLS = 100_000
"""The most that the links, or the overlaps, may add to a model."""
_WORTH_MEASURING = 0.02


@dataclass(frozen=True, eq=False)
class GraphFitter:
    """Claim: `fit` costs at most its two spends. Why: the columns share one equally; the links, the overlaps and the
    synthesiser take parts of the other that add up to one; and all choices follow from public or noisy values.
    """

    source: Histograms
    variables: Sequence[Variable]
    synthesizer: Synthesizer
    goal: Goal
    allowed: Mapping[Clique, Flags]
    links: Sequence[Clique] = ()
    """Pairs that are measured without being chosen, the most important first."""
    has_overlaps: bool = False
    """Whether given columns are likely to say the same of a drawn one."""

    def fit(
        self, columns: Spend, relations: Spend, known: Sequence[NoisyMarginal] = (), total: float | None = None
    ) -> Estimator:
        """`known` has the histograms that need no measuring."""
        codes, sizes = [each.code for each in self.variables], [each.column.size for each in self.variables]
        marginals = Marginals(self.source.context, CodedRows(self.source.rows, self.source.bound, codes, sizes))
        unknown = sorted({(at,) for at in range(len(sizes))} - {each.clique for each in known})
        one_way = sorted([*known, *marginals.measure_equally(unknown, columns)], key=lambda each: each.clique)
        estimator = Estimator(one_way, estimate_total(one_way)[0] if total is None else total, self.allowed)
        if relations.amount:
            drawn = len(sizes) - len(self.goal.given)
            for_links = min(Fraction(len(self.links), len(self.links) + drawn or 1), shares.MOST_FOR_LINKS)
            for_overlaps = shares.OVERLAPS * self.has_overlaps
            left = 1 - for_overlaps - for_links * _measure(marginals, estimator, self.links, relations.share(for_links))
            self.synthesizer.run(marginals, estimator, self.goal, relations.share(left))
            if for_overlaps:
                estimator.fit(_FIRST_ITERATIONS)
                _measure(marginals, estimator, _overlaps(estimator, self.goal.given), relations.share(for_overlaps))
        estimator.rule_out_empty()
        estimator.fit(_ITERATIONS)
        estimator.model = completed(estimator.model, estimator.measurements)
        return estimator


def _measure(marginals: Marginals, estimator: Estimator, cliques: Sequence[Clique], spend: Spend) -> bool:
    """As many as stand clear of their noise and fit in the model, from the first on. Whether any did."""
    sizes, held = estimator.model.sizes, list(estimator.model.potentials)
    room, chosen = model_cells(sizes, held) + _ADDED_CELLS, list[Clique]()
    for clique in cliques:
        noise = marginals.deviation(spend.share(Fraction(1, len(chosen) + 1))) * math.sqrt(2 / math.pi)
        cells = max(cell_count(sizes, each) for each in [*chosen, clique])
        is_varied = min(sizes[at] for at in clique) > 1
        if is_varied and cells * noise < estimator.total and model_cells(sizes, [*held, *chosen, clique]) <= room:
            chosen.append(clique)
    if chosen:
        estimator.add(marginals.measure_equally(chosen, spend))
        estimator.fit(_FIRST_ITERATIONS)
    return bool(chosen)


def _overlaps(estimator: Estimator, given: frozenset[int]) -> list[Clique]:
    """Pairs of given columns that both bear on a drawn one, the strongest first.

    A model that has not seen such a pair takes the two for separate evidence, and counts what they share twice.
    """
    model, bearing = estimator.model, dict[int, dict[int, float]]()
    for clique in (clique for clique in model.potentials if len(clique) > 1):
        shares_of = model.marginals[clique].reshape([model.sizes[at] for at in clique])
        for (i, drawn), (j, known) in itertools.permutations(enumerate(clique), 2):
            if known in given and drawn not in given:
                pair = shares_of.sum(axis=tuple({*range(len(clique))} - {i, j}))
                apart = np.outer(pair.sum(axis=1), pair.sum(axis=0))
                bearing.setdefault(drawn, {})[known] = np.abs(pair - apart).sum() / 2
    strengths: dict[Clique, float] = {}
    for on_one in bearing.values():
        for pair_of_given in itertools.combinations(sorted(on_one), 2):
            strength = min(on_one[at] for at in pair_of_given)
            strengths[pair_of_given] = max(strengths.get(pair_of_given, 0), strength)
    ranked = sorted(strengths, key=lambda pair: -strengths[pair])
    return [pair for pair in ranked if strengths[pair] > _WORTH_MEASURING][: 2 * len(bearing)]
