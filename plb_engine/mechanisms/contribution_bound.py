"""Learn how long people's vectors are, and bound the weight of their rows."""

from dataclasses import dataclass

from plb_engine.accounting.spend import Norm, Spend
from plb_engine.execution.grid import LENGTH_EDGES, ONE
from plb_engine.execution.tallies import Tally
from plb_engine.kernel.context import Context
from plb_engine.kernel.sealed import SealedTotals
from plb_engine.tuning import shares
from plb_engine.tuning.bound_choice import ONE_ROW, Lengths, Looks, Loss


@dataclass(frozen=True)
class WeightBound:
    length: int
    loss: Loss
    left: Spend
    """What remains of the spend."""


def learn_lengths(histogram: SealedTotals, spend: Spend, cells: int, *, whole_rows: bool) -> tuple[Lengths, Spend]:
    """The lengths, and what is left of `spend`. `whole_rows` says that no length can be below one row."""
    first = ONE_ROW if whole_rows else 0
    histogram = histogram.part(slice(first, None))
    used = shares.LENGTHS_OF_FEW_CELLS if cells <= shares.FEW_CELLS else shares.LENGTHS
    looks = Looks(*histogram.add_noise(spend.share(used)), spend.family, first)
    if looks.wants_another:
        looks.add(*histogram.add_noise(spend.share(shares.SECOND_LOOK)))
        used += shares.SECOND_LOOK
    return looks.lengths(), spend.share(1 - used)


def bound_weights(context: Context, tally: Tally, spend: Spend, tolerance: float) -> WeightBound:
    """The public limit on rows if there is one, or else a bound chosen privately with a part of `spend`.

    `tolerance` is the error that a row of sensitivity causes, against the error that a lost row causes.
    """
    if tally.rows.max_rows is not None:
        return WeightBound(min(tally.rows.max_rows * ONE, int(LENGTH_EDGES[-1])), Loss(), spend)
    learnt, left = learn_lengths(context.row_histogram(tally), spend, tally.cells.size, whole_rows=True)
    lengths = Lengths(learnt.counts, Norm.L1)
    edge = lengths.best_edge(tally.cells.size, tolerance)
    return WeightBound(int(LENGTH_EDGES[edge]), lengths.loss(edge), left)
