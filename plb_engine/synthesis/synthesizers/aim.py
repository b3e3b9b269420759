"""AIM: keep measuring the marginal that the model gets most wrong (McKenna, Mullins, Sheldon, Miklau 2022)."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Family, Spend
from plb_engine.documents import Node
from plb_engine.execution.grid import Floats
from plb_engine.execution.marginals import Clique, cell_count
from plb_engine.kernel.marginals import Candidate
from plb_engine.synthesis.candidates import CandidatePool, usual_model_cells
from plb_engine.synthesis.estimation import MAX_MODEL_CELLS, Estimator, NoisyMarginal
from plb_engine.synthesis.junction_tree import model_cells
from plb_engine.synthesis.synthesizers.marginals import Goal, Marginals
from plb_engine.synthesis.synthesizers.mst import MST
from plb_engine.tuning import shares

LIMITS = {"max_rounds": 1000, "max_model_cells": MAX_MODEL_CELLS}
"""Its settings, and the most that each may be."""
_FIRST_ROUNDS, _FIRST_ROUNDS_BESIDE_PAIRS = 5, 3
"""At first a round gets so little that each column could have this many."""
_GROWTH = 2
_COLUMNS_A_CHOICE = 16
"""Wide tables take several rounds, on different columns, between fits."""
_ITERATIONS = 60
_WIDE = 32
"""With more columns there are too many pairs to measure them all, or to offer them all in a round."""
_MOST_PAIR_CELLS = 300_000
_TYPICAL_NOISE, _MOST_NOISE = {Family.GAUSSIAN: 1.2, Family.LAPLACE: 0.3}, 4
"""The deviations of a pair's cells may add up to so many times the rows."""
_SURPRISE = 3
_CHAIN_SHRINKAGE = 20
"""No two rows of a chain are given the same, so each takes time in proportion to the whole model."""


@dataclass(frozen=True)
class AIM:
    max_rounds: int | None = None
    max_model_cells: int | None = None

    def column_share(self, goal: Goal) -> Fraction:
        return Fraction(1, 6)

    def expected_marginals(self, columns: int, goal: Goal) -> int:
        return 2 * columns

    def run(self, marginals: Marginals, estimator: Estimator, goal: Goal, spend: Spend) -> None:
        """Claim: this costs at most `spend`. Why: the pairs, a first tree and the rounds each take a part of what is
        left, and whether they do follows from public and noisy values.
        """
        sizes = estimator.model.sizes
        usual = usual_model_cells(sizes)
        usual = model_cells(sizes, estimator.model.potentials) + usual // _CHAIN_SHRINKAGE if goal.is_chain else usual
        pool = CandidatePool(sizes, goal.given, goal.workload, self.max_model_cells or usual)
        rounds, is_wide = _FIRST_ROUNDS, pool.columns > _WIDE and not goal.given
        for_pairs = spend.share(shares.AIM_PAIRS)
        if pairs := [] if is_wide or goal.given else _pairs_to_rake(marginals, estimator, pool, for_pairs):
            estimator.add_outside(marginals.measure_equally(pairs, for_pairs))
            spend, rounds = spend.share(1 - shares.AIM_PAIRS), _FIRST_ROUNDS_BESIDE_PAIRS
        if is_wide and not (goal.workload or self.max_rounds) and pool.limit >= usual_model_cells(sizes):
            MST().run(marginals, estimator, goal, spend.share(shares.AIM_TREE))
            estimator.fit(_ITERATIONS)
            spend, rounds = spend.share(1 - shares.AIM_TREE), 1
        most = self.max_rounds or rounds * max(pool.columns - 1, 1)
        _take_rounds(marginals, estimator, pool, spend, most, is_wary=is_wide)


def stated_limits(settings: Mapping[str, Node], mechanism: str) -> dict[str, int]:
    stated = {name: settings[name] for name in LIMITS if name in settings}
    for name, node in stated.items():
        if mechanism != "aim":
            raise node.error(f"`{mechanism}` takes no `{name}`.", "Remove it, or use `aim`.")
        if node.whole(minimum=1) > LIMITS[name]:
            raise node.must_be(f"at most {LIMITS[name]:,}")
    return {name: node.whole() for name, node in stated.items()}


def _pairs_to_rake(marginals: Marginals, estimator: Estimator, pool: CandidatePool, spend: Spend) -> list[Clique]:
    """Every pair that noise would not drown, unless the graph has room for them all."""
    sizes = estimator.model.sizes
    pairs = sorted(pool.pairs, key=lambda pair: cell_count(sizes, pair))
    if not pairs or pool.has_room(pairs):
        return []
    cells = np.array([cell_count(sizes, pair) for pair in pairs])
    noise = cells * marginals.deviation(spend.share(Fraction(1, len(pairs)))) / estimator.total
    if np.median(noise) > _TYPICAL_NOISE[spend.family]:
        return []
    return list(itertools.compress(pairs, (noise < _MOST_NOISE) & (cells.cumsum() <= _MOST_PAIR_CELLS)))


def _take_rounds(
    marginals: Marginals, estimator: Estimator, pool: CandidatePool, spend: Spend, most: int, *, is_wary: bool
) -> None:
    """Among very many candidates noise makes some choices, so if it `is_wary` the graph grows only for a surprise.

    Claim: this costs at most `spend`. Why: every round's share is taken from `left`, which never falls below zero, and
    spends add up even when earlier noisy outputs choose them.
    """
    choice_share, at_once = shares.AIM_CHOICE[spend.family], min(math.ceil(pool.columns / _COLUMNS_A_CHOICE), most)
    left, each = Fraction(1), Fraction(1, most)
    while left and at_once:
        each = left / at_once if left < 2 * each * at_once else each
        left -= each * at_once
        choosing, measuring = spend.share(each * choice_share), spend.share(each * (1 - choice_share))
        noise = marginals.deviation(measuring) * math.sqrt(2 / math.pi)
        candidates = [Candidate(*offer) for offer in pool.offer(estimator, noise)]
        if not candidates:
            return
        chosen = _choose_apart(marginals, estimator, pool, candidates, [choosing] * at_once)
        measured = marginals.measure_equally(chosen, measuring.share(Fraction(at_once)))
        expected = {own.clique: own.shares * estimator.total for own in candidates if own.clique in chosen}
        held = estimator.model.potentials
        estimator.add([m for m in measured if not is_wary or m.clique in held or _is_surprise(m, expected[m.clique])])
        before = estimator.model.marginals
        estimator.fit(_ITERATIONS)
        moved = [np.abs(estimator.model.marginals[clique] - before[clique]) for clique in chosen if clique in before]
        if not moved or np.concatenate(moved).mean() * estimator.total <= noise:
            each *= _GROWTH


def _is_surprise(measured: NoisyMarginal, expected: Floats) -> bool:
    """A chi-squared test."""
    squares = ((measured.counts - expected) / measured.deviations) ** 2
    return bool(squares.mean() > 1 + _SURPRISE * math.sqrt(2 / len(squares)))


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
