"""AIM: keep measuring the marginal that the model gets most wrong (McKenna, Mullins, Sheldon, Miklau 2022)."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.marginals import Clique
from plb_engine.kernel.marginals import Candidate
from plb_engine.synthesis.candidates import CandidatePool
from plb_engine.synthesis.estimation import Estimator
from plb_engine.synthesis.synthesizers.marginals import Goal, Marginals
from plb_engine.tuning import shares

_FIRST_ROUNDS = 5
"""At first a round gets so little that each column could have this many."""
_GROWTH = 2
_COLUMNS_A_CHOICE = 16
"""Wide tables take several rounds, on different columns, between fits."""
_ITERATIONS = 60


@dataclass(frozen=True)
class AIM:
    def column_share(self, goal: Goal) -> Fraction:
        return Fraction(1, 6)

    def expected_marginals(self, columns: int, goal: Goal) -> int:
        return 2 * columns

    def run(self, marginals: Marginals, estimator: Estimator, goal: Goal, spend: Spend) -> None:
        """Claim: this costs at most `spend`. Why: every round's share is taken from `left`, which never falls below
        zero, and spends add up even when earlier noisy outputs choose them.
        """
        pool = CandidatePool(estimator.model.sizes, goal.given, goal.workload)
        choice_share, at_once = shares.AIM_CHOICE[spend.family], math.ceil(pool.columns / _COLUMNS_A_CHOICE)
        left, each = Fraction(1), Fraction(1, _FIRST_ROUNDS * max(pool.columns - 1, 1))
        while left:
            each = left / at_once if left < 2 * each * at_once else each
            left -= each * at_once
            choosing, measuring = spend.share(each * choice_share), spend.share(each * (1 - choice_share))
            noise = marginals.deviation(measuring) * math.sqrt(2 / math.pi)
            candidates = [Candidate(*offer) for offer in pool.offer(estimator, noise)]
            if not candidates:
                return
            chosen = _choose_apart(marginals, estimator, pool, candidates, [choosing] * at_once)
            estimator.add(marginals.measure_equally(chosen, measuring.share(Fraction(at_once))))
            before = estimator.model.marginals
            estimator.fit(_ITERATIONS)
            moved = [np.abs(estimator.model.marginals[clique] - before[clique]) * estimator.total for clique in chosen]
            if np.concatenate(moved).mean() <= noise:
                each *= _GROWTH


def _choose_apart(
    marginals: Marginals, estimator: Estimator, pool: CandidatePool, candidates: list[Candidate], spends: list[Spend]
) -> list[Clique]:
    """At most one marginal for each spend, with no column in common. They fit in the model together."""
    choose, among = marginals.chooser(candidates, estimator.total), list(range(len(candidates)))
    chosen: list[Clique] = []
    for spend in spends:
        if among:
            clique = choose(among, spend)
            among = [position for position in among if set(candidates[position].clique).isdisjoint(clique)]
            if not chosen or pool.has_room([*estimator.model.potentials, *chosen, clique]):
                chosen.append(clique)
    return chosen
