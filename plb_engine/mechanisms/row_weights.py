"""The bound on a person's total weight in a tally."""

from dataclasses import dataclass

from plb_engine.accounting.spend import Norm, Spend
from plb_engine.execution.grid import LENGTH_EDGES, ONE
from plb_engine.execution.runner import Data
from plb_engine.execution.tallies import Tally, count_tallied_rows
from plb_engine.kernel.meter import Curator
from plb_engine.mechanisms.contribution_bound import Lengths, Loss, learn_lengths
from plb_engine.mechanisms.totals import fixed_sensitivity


@dataclass(frozen=True)
class WeightBound:
    length: int
    loss: Loss
    left: Spend
    """What remains of the spend."""


def bound_weights(data: Data, curator: Curator, tally: Tally, spend: Spend, tolerance: float) -> WeightBound:
    """The public limit on rows if there is one, or else a bound chosen privately with a part of `spend`.

    `tolerance` is the error that a row of sensitivity causes, against the error that a lost row causes.
    """
    if tally.rows.max_rows is not None:
        return WeightBound(min(tally.rows.max_rows * ONE, int(LENGTH_EDGES[-1])), Loss(), spend)
    histogram = data.total(count_tallied_rows, tally)
    learnt, left = learn_lengths(curator, histogram, spend, tally.cells.size, whole_rows=True)
    lengths = Lengths(learnt.counts, Norm.L1)
    edge = lengths.best_edge(tally.cells.size, tolerance)
    return WeightBound(int(LENGTH_EDGES[edge]), lengths.loss(edge), left)


def weight_sensitivity(bound: int, levels: int, norm: Norm) -> int:
    """How far a person moves the totals of all levels, if their weights add up to at most `bound` in each."""
    return -(-bound * fixed_sensitivity(1, levels, norm) // ONE)
