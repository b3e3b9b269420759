"""Learn how long people's vectors are, and bound the weight of their rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from plb_engine.accounting.spend import Norm, Spend
from plb_engine.execution.grid import LENGTH_EDGES, ONE
from plb_engine.execution.tallies import Tally
from plb_engine.kernel.context import Context
from plb_engine.kernel.sealed import Noisy, SealedHistograms
from plb_engine.tuning import shares
from plb_engine.tuning.bound_choice import ONE_ROW, Lengths, Loss, Survey

_PLAIN = 6  # deviations


@dataclass(frozen=True)
class WeightBound:
    length: int
    loss: Loss
    left: Spend
    """What remains of the spend."""
    lengths: Lengths | None = None
    """If the bound was chosen privately."""


def learn_lengths(
    histograms: SealedHistograms, spends: Sequence[Spend], whole_rows: Sequence[bool]
) -> list[tuple[Lengths, Spend]]:
    """For each histogram, the lengths and what is left of its spend. With whole rows, no length is below one.

    A model of the bins says where the tail ends, and a count of the people above that checks it. The histograms share
    that count, as the same people are mostly heavy in all.
    """
    inquiries = [_Inquiry(histograms, at, *each) for at, each in enumerate(zip(spends, whole_rows, strict=True))]
    ends = {at: inquiry.survey.end for at, inquiry in enumerate(inquiries)}
    for share in (shares.CHECK, shares.LATER_CHECK):  # A first alarm is often noise.
        amount = sum((inquiry.take(share).amount for inquiry in inquiries), Fraction(0))
        (people,), deviation = histograms.above(ends).add_noise(Spend(spends[0].family, amount))
        for inquiry, end in zip(inquiries, ends.values(), strict=True):
            inquiry.survey.add_check(end, people, deviation)
        if people > _PLAIN * deviation or not any(inquiry.survey.is_alarmed for inquiry in inquiries):
            break
    for inquiry in inquiries:
        inquiry.settle_doubts(may_be_others=len(inquiries) > 1 and people > _PLAIN * deviation)
    return [(inquiry.survey.lengths(), inquiry.take(inquiry.left)) for inquiry in inquiries]


class _Inquiry:
    """The private steps on one histogram."""

    def __init__(self, histograms: SealedHistograms, position: int, spend: Spend, whole_rows: bool) -> None:
        self._histograms, self._position, self._spend, self.left = histograms, position, spend, Fraction(1)
        self._first = ONE_ROW if whole_rows else 0
        self.survey = Survey(*self._look(shares.FIRST_LOOK), spend.family, self._first)
        self._has_looked_twice = not self.survey.is_clear
        if self._has_looked_twice:
            self.survey.add_look(*self._look(shares.SECOND_LOOK))

    def take(self, share: Fraction) -> Spend:
        self.left -= share
        return self._spend.share(share)

    def settle_doubts(self, *, may_be_others: bool) -> None:
        """Look for the people whom the checks found, and count above them. They may be another histogram's."""
        if self.survey.is_in_doubt and not self._has_looked_twice:
            self.survey.add_look(*self._look(shares.SECOND_LOOK))
        if may_be_others and (edge := self.survey.unexplained_edge) is not None:
            self._check(edge)
            self.survey.trust_last_check()
        for _ in range(2):
            if self.survey.is_in_doubt:
                self._check(self.survey.likely_end)

    def _look(self, share: Fraction) -> Noisy:
        return self._histograms.bins(self._position, self._first).add_noise(self.take(share))

    def _check(self, edge: int) -> None:
        (people,), deviation = self._histograms.above({self._position: edge}).add_noise(self.take(shares.LATER_CHECK))
        self.survey.add_check(edge, people, deviation)


def bound_weights(
    context: Context, tally: Tally, spend: Spend, tolerance: float, *, is_loose: bool = False
) -> WeightBound:
    """The public limit on rows if there is one and weights are not loose, or else one chosen with a part of `spend`.

    `tolerance` is the error that a row of sensitivity causes, against the error that a lost row causes.
    """
    if tally.rows.max_rows is not None and not is_loose:
        return WeightBound(min(tally.rows.max_rows * ONE, int(LENGTH_EDGES[-1])), Loss(), spend)
    ((learnt, left),) = learn_lengths(context.row_histogram(tally), [spend], [tally.weight is None])
    lengths = replace(learnt, norm=Norm.L1)
    edge = lengths.best_edge(tally.cells.size, tolerance)
    return WeightBound(int(LENGTH_EDGES[edge]), lengths.loss(edge), left, lengths)
