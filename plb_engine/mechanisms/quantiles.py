"""Quantiles by the exponential mechanism on a public grid, with interval ends drawn the same way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from plb_engine.execution.cells import Level
from plb_engine.execution.grid import ONE, Floats, Ints
from plb_engine.execution.runner import Data
from plb_engine.execution.tallies import Tally, total_weights
from plb_engine.mechanisms.contribution_bound import Loss
from plb_engine.mechanisms.curator import Curator
from plb_engine.mechanisms.ranks import RANK_GRID, Ranks
from plb_engine.mechanisms.row_weights import bound_weights
from plb_engine.mechanisms.spend import Spend
from plb_engine.mechanisms.totals import fixed_sensitivity

ESTIMATE_SHARE = Fraction(3, 4)
_COUNT_SHARE = Fraction(1, 5)
_MISS = 0.025


@dataclass(frozen=True)
class Quantile:
    """0 and 1 stand for the most extreme quantiles that the noise allows."""

    share: Fraction
    interpolates: bool = False


@dataclass(frozen=True, eq=False)
class NoisyQuantiles:
    """Grid positions as [quantile, cell]; NaN where a cell is known to be empty."""

    values: Floats
    lows: Floats
    highs: Floats
    bound: float
    loss: Loss
    rows_trimmed: float
    """About how many rows an extreme quantile leaves beyond it."""


def release_quantiles(
    data: Data,
    curator: Curator,
    tally: Tally,
    levels: Sequence[Level],
    points: int,
    quantiles: Sequence[Quantile],
    spend: Spend,
) -> NoisyQuantiles:
    """The tally's value is a row's position among `points` grid points, and the quantiles ascend.

    Claim: this costs `spend`. Why: a person's weights add up to at most the bound in each level; each draw is an
    exponential mechanism whose sensitivity `Ranks.choices` states; and the draws' shares add up to one.
    """
    each = Fraction(1, len(quantiles))
    # Lost rows move a quantile's rank by less than half their number.
    bounded = bound_weights(data, curator, tally, spend, 8 / float(spend.share(each).choice_epsilon))
    ranks = Ranks.of(data.total(total_weights, tally, [bounded.length]), levels, points)
    drawer = _Drawer(curator, ranks, bounded.length * len(levels))
    counting = bounded.left.share(_COUNT_SHARE)
    sensitivity = -(-bounded.length * fixed_sensitivity(1, len(levels), spend.family.norm) // ONE)
    if counting.multiplier * sensitivity * len(quantiles) < ONE / 200:
        rows = np.round(curator.add_noise(ranks.totals, sensitivity, counting)[0] / ONE)
        share = bounded.left.share((1 - _COUNT_SHARE) * each)
        drawn = np.array([drawer.by_position(quantile, rows, bounded.loss, share) for quantile in quantiles])
    else:
        share = bounded.left.share(each)
        drawn = np.array([drawer.by_share(quantile.share, bounded.loss, share) for quantile in quantiles], np.float64)
        drawn[:, 0] = np.sort(drawn[:, 0], axis=0)
    values, lows, highs = drawn.transpose(1, 0, 2)
    lows, highs = np.minimum(lows, values), np.maximum(highs, values)
    trimmed = drawer.margin(share.share(ESTIMATE_SHARE)) / ONE / 2
    return NoisyQuantiles(values, lows, highs, bounded.length / ONE, bounded.loss, trimmed)


class _Drawer:
    def __init__(self, curator: Curator, ranks: Ranks, weight: int) -> None:
        self.curator, self.ranks, self.weight = curator, ranks, weight

    def by_share(self, share: Fraction, loss: Loss, spend: Spend) -> tuple[Ints, Ints, Ints]:
        """The estimate, and interval ends that aim far enough out to allow for their own noise and for lost rows."""
        main, end = spend.share(ESTIMATE_SHARE), spend.share((1 - ESTIMATE_SHARE) / 2)
        if share in (0, 1):
            return self._extreme(share, main, spend.share(1 - ESTIMATE_SHARE))
        return self._draw(share, 0, main), *self._ends(share, loss, end)

    def by_position(self, quantile: Quantile, rows: Floats, loss: Loss, spend: Spend) -> tuple[Floats, Floats, Floats]:
        """Where the noise is far below one row, find the very rows that SQL would, from the noisy row counts."""
        quarter, last = spend.share(Fraction(1, 4)), np.maximum(rows - 1, 0)
        if quantile.interpolates:
            position = last * quantile.share.numerator / quantile.share.denominator
        else:
            position = np.clip(np.ceil(rows * quantile.share.numerator / quantile.share.denominator) - 1, 0, last)
        before, after = (
            self._draw(Fraction(0), (row * ONE).astype(np.int64) + ONE // 2, quarter)
            for row in (np.floor(position), np.ceil(position))
        )
        value = np.where(rows > 0, before + (after - before) * (position % 1), np.nan)
        if not loss.high:
            return value, value, value
        low, high = self._ends(quantile.share, loss, quarter)
        return value, low.astype(np.float64), high.astype(np.float64)

    def margin(self, spend: Spend, share: Fraction = Fraction(0)) -> int:
        """A distance from its target that a draw passes with probability at most _MISS, whatever the data."""
        width = 2 * float(max(share, 1 - share)) * self.weight
        return min(math.ceil(math.log(self.ranks.points / _MISS) * width / float(spend.choice_epsilon)), 1 << 60)

    def _ends(self, share: Fraction, loss: Loss, spend: Spend) -> tuple[Ints, Ints]:
        lost = Fraction(loss.high / (1 + loss.high))
        low, high = share * (1 - lost), share + (1 - share) * lost
        return (
            self._draw(low, -self.margin(spend, low) - ONE, spend),
            self._draw(high, self.margin(spend, high) + ONE, spend),
        )

    def _extreme(self, share: Fraction, main: Spend, end: Spend) -> tuple[Ints, Ints, Ints]:
        """Aim inside the data, as a draw at its very edge could land anywhere beyond it."""
        inwards = 1 if share == 0 else -1
        value = self._draw(share, inwards * max(self.margin(main) // 2, ONE // 2), main, stops_at_middle=True)
        inner = self._draw(share, inwards * (self.margin(end) + ONE // 2), end)
        outer = np.full_like(inner, int(share) * (self.ranks.points - 1))
        return (value, outer, inner) if share == 0 else (value, inner, outer)

    def _draw(self, share: Fraction, offset: int | Ints, spend: Spend, *, stops_at_middle: bool = False) -> Ints:
        on_grid = round(share * RANK_GRID)
        targets = self.ranks.share_of_totals(on_grid) + offset
        slope = max(on_grid, RANK_GRID - on_grid)
        if stops_at_middle:
            nearer = np.minimum if share == 0 else np.maximum
            targets = nearer(targets, self.ranks.totals // 2)
        cap = min(math.ceil(120 * self.weight / spend.choice_epsilon), 1 << 61)
        return self.curator.choose(self.ranks.choices(targets, slope, self.weight, cap), spend)
