"""The two private steps that every synthesiser is made of: measure marginals, and choose one to measure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Protocol

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.marginals import ROW, Clique, CodedRows
from plb_engine.kernel.context import Context
from plb_engine.kernel.marginals import Candidate
from plb_engine.synthesis.estimation import Estimator, NoisyMarginal


class Marginals:
    """Noisy marginals of some coded rows, and private choices among them."""

    def __init__(self, context: Context, coded: CodedRows) -> None:
        self._sealed, self._bound = context.marginals(coded), coded.bound

    def deviation(self, spend: Spend) -> float:
        """The noise in each cell, in rows, if one marginal gets this spend."""
        return spend.noise(self._bound).deviation / ROW

    def measure(self, cliques: Sequence[Clique], spends: Sequence[Spend]) -> list[NoisyMarginal]:
        measurements = []
        for clique, totals, spend in zip(cliques, self._sealed.totals(cliques), spends, strict=True):
            noisy, deviation = totals.add_noise(spend)
            measurements.append(NoisyMarginal(clique, noisy, np.full(len(noisy), deviation)))
        return measurements

    def measure_equally(self, cliques: Sequence[Clique], spend: Spend) -> list[NoisyMarginal]:
        return self.measure(cliques, [spend.share(Fraction(1, len(cliques))) for _ in cliques])

    def chooser(self, candidates: Sequence[Candidate], rows: float) -> Callable[[Sequence[int], Spend], Clique]:
        """It chooses, among the candidates at some positions, one that the model gets very wrong."""
        scores = self._sealed.scores(candidates, rows)
        return lambda among, spend: candidates[among[int(scores.highest(among).choose(spend))]].clique


@dataclass(frozen=True)
class Goal:
    """What a table's model is for."""

    given: frozenset[int]
    """The parent's columns. They are known when rows are drawn, so only their bearing on the others matters."""
    workload: Mapping[Clique, float] = field(default_factory=dict)
    """The marginals that matter, each with its weight."""
    is_chain: bool = False


class Synthesizer(Protocol):
    def column_share(self, goal: Goal) -> Fraction:
        """The least part of a table's budget that goes to its columns, one by one."""
        ...

    def expected_marginals(self, columns: int, goal: Goal) -> int:
        """About how many marginals share the rest."""
        ...

    def run(self, marginals: Marginals, estimator: Estimator, goal: Goal, spend: Spend) -> None:
        """Add measurements that cost at most `spend` to the estimator."""
        ...
