"""Measure some rows' marginals, and fit a graphical model to them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import Flags
from plb_engine.execution.marginals import Clique, CodedRows, cell_count
from plb_engine.synthesis.binning import GraphColumn
from plb_engine.synthesis.estimation import Estimator, NoisyMarginal, estimate_total
from plb_engine.synthesis.junction_tree import model_cells
from plb_engine.synthesis.raked_model import completed
from plb_engine.synthesis.smoothing import smoothed
from plb_engine.synthesis.synthesizers.columns import Histograms
from plb_engine.synthesis.synthesizers.marginals import Goal, Marginals, Synthesizer
from plb_engine.synthesis.synthesizers.rare_labels import RareLabels
from plb_engine.tuning import shares

_ITERATIONS, _FIRST_ITERATIONS = 1000, 200
_ADDED_CELLS = 100_000
"""The most that the links may add to a model."""


@dataclass(frozen=True, eq=False)
class GraphFitter:
    """Claim: `fit` costs at most its two spends. Why: the columns share one equally; the links, the
    synthesiser and rare labels take parts of the other that add up to one; and all choices follow from public or
    noisy values.
    """

    source: Histograms
    variables: Sequence[GraphColumn]
    synthesizer: Synthesizer
    goal: Goal
    allowed: Mapping[Clique, Flags]
    links: Sequence[Clique] = ()
    """Pairs that are measured without being chosen, the most important first."""

    def fit(
        self, columns: Spend, relations: Spend, known: Sequence[NoisyMarginal] = (), total: float | None = None
    ) -> Estimator:
        """`known` has the histograms that need no measuring."""
        codes, sizes = [each.code for each in self.variables], [each.column.size for each in self.variables]
        marginals = Marginals(self.source.context, CodedRows(self.source.rows, self.source.bound, codes, sizes))
        unknown = sorted({(at,) for at in range(len(sizes))} - {each.clique for each in known})
        one_way = sorted([*known, *marginals.measure_equally(unknown, columns)], key=lambda each: each.clique)
        estimator = Estimator(one_way, estimate_total(one_way)[0] if total is None else total, self.allowed)
        drawn, for_rare, rare = {*range(len(sizes))} - self.goal.given, relations.share(shares.RARE_LABELS), None
        if relations.amount:
            if not self.goal.workload:
                rare = RareLabels.worth_measuring(self.source, self.variables, drawn, for_rare, estimator.total)
            relations = relations.share(1 - shares.RARE_LABELS) if rare else relations
            for_links = min(Fraction(len(self.links), len(self.links) + len(drawn) or 1), shares.MOST_FOR_LINKS)
            is_spent = _measure(marginals, estimator, self.links, relations.share(for_links))
            self.synthesizer.run(marginals, estimator, self.goal, relations.share(1 - for_links * is_spent))
        of_all_rows = list(estimator.measurements)
        if rare:
            estimator.fit(_FIRST_ITERATIONS)
            rare.correct(estimator, for_rare)
        estimator.rule_out_empty()
        estimator.fit(_ITERATIONS)
        estimator.measurements = of_all_rows  # The others have cells with no count, which a report cannot score.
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
        for at in range(-len(chosen), 0):
            fitted = estimator.model.marginals[chosen[at]].reshape(sizes[chosen[at][0]], -1) * estimator.total
            estimator.measurements[at] = smoothed(estimator.measurements[at], fitted)
        estimator.fit(_FIRST_ITERATIONS)
    return bool(chosen)
