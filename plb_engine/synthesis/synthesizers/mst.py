"""MST: measure a spanning tree of the most dependent pairs (McKenna, Miklau, Sheldon 2021)."""

import itertools
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.marginals import Clique
from plb_engine.kernel.marginals import Candidate
from plb_engine.synthesis.estimation import Estimator
from plb_engine.synthesis.synthesizers.marginals import Goal, Marginals
from plb_engine.tuning import shares


@dataclass(frozen=True)
class MST:
    def column_share(self, goal: Goal) -> Fraction:
        return Fraction(1, 4)

    def expected_marginals(self, columns: int, goal: Goal) -> int:
        return columns

    def run(self, marginals: Marginals, estimator: Estimator, goal: Goal, spend: Spend) -> None:
        """Claim: this costs at most `spend`. Why: the choices share one part of it equally, and the measurements
        the other; their number and their candidates follow from noisy values alone.
        """
        model = estimator.model.marginals
        # The given columns start as one tree, as nothing is gained by linking them.
        tree_of = {c: -1 if c in goal.given else c for c, size in enumerate(estimator.model.sizes) if size > 1}
        edges = len(set(tree_of.values())) - 1
        if edges < 1:
            return
        choosing, measuring = spend.share(shares.MST_CHOICE / edges), spend.share((1 - shares.MST_CHOICE) / edges)
        noise = marginals.deviation(measuring) * np.sqrt(2 / np.pi)
        pairs: list[Clique] = [(a, b) for a, b in itertools.combinations(tree_of, 2) if tree_of[a] != tree_of[b]]
        expected = [np.outer(model[a,], model[b,]).ravel() for a, b in pairs]
        candidates = [Candidate(pair, each, noise * len(each) / 2) for pair, each in zip(pairs, expected, strict=True)]
        choose, chosen = marginals.chooser(candidates, estimator.total), []
        trees = np.array([[tree_of[column] for column in pair] for pair in pairs])
        for _ in range(edges):
            chosen.append(choose(np.flatnonzero(trees[:, 0] != trees[:, 1]).tolist(), choosing))
            kept, joined = trees[pairs.index(chosen[-1])]
            trees[trees == joined] = kept
        estimator.add(marginals.measure(chosen, [measuring] * edges))
