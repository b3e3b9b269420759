"""Sealed marginals, and sealed scores of how far a model is from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plb_engine.accounting.spend import Norm
from plb_engine.execution.grid import MAX_ROWS, Floats, Ints
from plb_engine.execution.marginals import ROW, Clique, CodedRows, cell_count, total_marginals
from plb_engine.execution.runner import Data
from plb_engine.kernel.draws import Choices
from plb_engine.kernel.meter import Meter, require, whole_bound
from plb_engine.kernel.sealed import Sealed, SealedChoices, SealedTotals

_MAX_TOTAL = MAX_ROWS * ROW
_MAX_WEIGHT = 1024
"""With it, and shares that add up to one, scores fit 64 bits."""
_CELLS_A_PASS = 2_000_000


@dataclass(frozen=True, eq=False)
class Candidate:
    """A marginal that might be measured."""

    clique: Clique
    shares: Floats
    """What the model expects."""
    allowance: float
    """The L1 error, in rows, that would remain after measuring it."""
    weight: int = 1


class SealedMarginals(Sealed):
    """Claim: a unit moves each marginal by at most `coded.bound`, in either norm. See `total_marginals`."""

    __slots__ = ("_bound", "_coded", "_data", "_exact", "_meter")

    def __init__(self, data: Data, meter: Meter, coded: CodedRows) -> None:
        self._data, self._meter, self._coded, self._bound = data, meter, coded, whole_bound(coded.bound)
        self._exact: dict[Clique, Ints] = {}

    def totals(self, cliques: Sequence[Clique]) -> list[SealedTotals]:
        self._fetch(cliques)
        return [SealedTotals(self._meter, self._exact[each], {Norm.L1: self._bound}, ROW) for each in cliques]

    def scores(self, candidates: Sequence[Candidate], rows: float) -> "SealedScores":
        """Each candidate's weight times how far its L1 error, on a table of so many rows, passes its allowance."""
        require(not np.isnan(rows), "A number of rows is not a number")
        self._fetch([each.clique for each in candidates])
        total, scores = min(max(rows, 0) * ROW, _MAX_TOTAL), []
        for each in candidates:
            fits = each.shares.shape == self._exact[each.clique].shape and np.abs(each.shares).sum() < 2
            require(fits and 0 < each.weight <= _MAX_WEIGHT, "A candidate's shares or weight are out of range")
            error = np.abs(self._exact[each.clique] - np.rint(each.shares * total).astype(np.int64)).sum()
            scores.append(int(each.weight) * (int(error) - round(min(max(each.allowance, 0) * ROW, 2 * _MAX_TOTAL))))
        reaches = [self._bound * int(each.weight) for each in candidates]
        return SealedScores(self._meter, np.array(scores), reaches)

    def _fetch(self, cliques: Sequence[Clique]) -> None:
        missing = sorted({clique for clique in cliques if clique not in self._exact}, key=lambda c: (len(c), c))
        while missing:
            ends = np.cumsum([cell_count(self._coded.sizes, clique) for clique in missing])
            count = max(int(np.searchsorted(ends, _CELLS_A_PASS)), 1)
            batch, missing = missing[:count], missing[count:]
            totals = self._data.total(total_marginals, self._coded, batch)
            self._exact.update(zip(batch, np.split(totals, ends[: count - 1]), strict=True))


class SealedScores(Sealed):
    """One unit moves score i by at most `reaches[i]`, up or down."""

    __slots__ = ("_meter", "_reaches", "_scores")

    def __init__(self, meter: Meter, scores: Ints, reaches: Sequence[int]) -> None:
        self._meter, self._scores, self._reaches = meter, scores, reaches

    def highest(self, among: Sequence[int]) -> SealedChoices:
        """One choice among these positions. A unit can raise one score and lower another, so the reach counts twice."""
        width = 2 * max(self._reaches[position] for position in among)
        choices = Choices(-self._scores[list(among)], np.ones(len(among), np.int64), np.zeros(1, np.int64), width)
        return SealedChoices(self._meter, choices, ())
