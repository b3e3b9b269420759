"""The two private steps that every synthesiser is made of: measure marginals, and choose one to measure."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import MAX_ROWS, Floats, Ints
from plb_engine.execution.marginals import ROW, Clique, CodedRows, cell_count, total_marginals
from plb_engine.execution.runner import Data
from plb_engine.kernel.meter import Choices, Curator
from plb_engine.synthesis.estimation import Estimator, Measurement

_MAX_TOTAL = MAX_ROWS * ROW
_CELLS_A_PASS = 2_000_000


@dataclass(frozen=True, eq=False)
class Candidate:
    """A marginal that might be measured. Nothing here depends on the data except through noisy values."""

    clique: Clique
    shares: Floats
    """What the model expects."""
    allowance: float
    """The L1 error, in rows, that would remain after measuring it."""
    weight: int = 1
    """At most 1024, so that scores fit 64 bits."""


class Marginals:
    """Holds exact marginals, and lets out only noisy ones and private choices."""

    def __init__(self, data: Data, curator: Curator, coded: CodedRows) -> None:
        self._data, self._curator, self._coded = data, curator, coded
        self._exact: dict[Clique, Ints] = {}

    def deviation(self, spend: Spend) -> float:
        """The noise in each cell, in rows, if one marginal gets this spend."""
        return spend.noise(self._coded.bound).deviation / ROW

    def measure(self, cliques: Sequence[Clique], spends: Sequence[Spend]) -> list[Measurement]:
        """Claim: each clique costs its spend. Why: a unit moves a marginal by at most the bound, in either norm."""
        self._total(cliques)
        measurements = []
        for clique, spend in zip(cliques, spends, strict=True):
            noisy, deviation = self._curator.add_noise(self._exact[clique], self._coded.bound, spend)
            measurements.append(Measurement(clique, noisy / ROW, np.full(len(noisy), deviation / ROW)))
        return measurements

    def measure_equally(self, cliques: Sequence[Clique], spend: Spend) -> list[Measurement]:
        return self.measure(cliques, [spend.share(Fraction(1, len(cliques))) for _ in cliques])

    def chooser(self, candidates: Sequence[Candidate], rows: float) -> "Chooser":
        """Score each candidate, in integers, by its weight times how far its L1 error passes its allowance."""
        self._total([each.clique for each in candidates])
        total, scores = min(rows * ROW, _MAX_TOTAL), []
        for each in candidates:
            error = np.abs(self._exact[each.clique] - np.rint(each.shares * total).astype(np.int64)).sum()
            scores.append(each.weight * (int(error) - round(min(each.allowance * ROW, 2 * _MAX_TOTAL))))
        return Chooser(self._curator, candidates, np.array(scores), self._coded.bound)

    def _total(self, cliques: Sequence[Clique]) -> None:
        missing = sorted({clique for clique in cliques if clique not in self._exact}, key=lambda c: (len(c), c))
        while missing:
            ends = np.cumsum([cell_count(self._coded.sizes, clique) for clique in missing])
            count = max(int(np.searchsorted(ends, _CELLS_A_PASS)), 1)
            batch, missing = missing[:count], missing[count:]
            totals = self._data.total(total_marginals, self._coded, batch)
            self._exact.update(zip(batch, np.split(totals, ends[: count - 1]), strict=True))


class Chooser:
    def __init__(self, curator: Curator, candidates: Sequence[Candidate], scores: Ints, bound: int) -> None:
        self._curator, self._candidates, self._scores, self._bound = curator, candidates, scores, bound

    def choose(self, among: Sequence[int], spend: Spend) -> Clique:
        """One of the candidates at these positions, by the exponential mechanism.

        Claim: this costs `spend`. Why: a unit moves each L1 error by at most the bound. It can raise one error and
        lower another, so the scores' changes span twice the bound times the largest weight.
        """
        width = 2 * self._bound * max(self._candidates[position].weight for position in among)
        choices = Choices(-self._scores[list(among)], np.ones(len(among), np.int64), np.zeros(1, np.int64), width)
        return self._candidates[among[int(self._curator.choose(choices, spend)[0])]].clique


@dataclass(frozen=True)
class Goal:
    """What a table's model is for."""

    given: frozenset[int]
    """The parent's columns. They are known when rows are drawn, so only their bearing on the others matters."""
    workload: Sequence[Clique] = ()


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
