"""Quantiles by the exponential mechanism on a public grid, with interval ends drawn the same way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Protocol

import numpy as np

from plb_engine.execution.cells import Level
from plb_engine.execution.grid import ONE, Floats, Ints
from plb_engine.execution.runner import Data
from plb_engine.execution.tallies import Tally
from plb_engine.mechanisms.contribution_bound import Loss
from plb_engine.mechanisms.curator import Curator
from plb_engine.mechanisms.ranks import RANK_GRID, CoarseRanks, share_of
from plb_engine.mechanisms.row_weights import bound_weights, weight_sensitivity
from plb_engine.mechanisms.spend import Spend

ESTIMATE_SHARE = Fraction(3, 4)
_COUNT_SHARE = Fraction(1, 5)
_TAIL, _MIDDLE = Fraction(1, 5), Fraction(1, 2)
_MISS = 0.025
_END_SURPRISE = 5
"""An interval's end aims this many noise scales out. Where values are evenly dense, 3 would miss once in 40."""


class Grid(Protocol):
    @property
    def points(self) -> int: ...

    @property
    def rounding(self) -> float:
        """How far a value may lie from its point, in steps."""
        ...

    def value(self, position: Floats) -> Floats: ...


@dataclass(frozen=True)
class Quantile:
    """0 and 1 stand for the most extreme quantiles that the noise allows."""

    share: Fraction
    interpolates: bool = False


@dataclass(frozen=True, eq=False)
class NoisyQuantiles:
    """Values as [quantile, cell]; NaN where a cell is known to be empty."""

    values: Floats
    lows: Floats
    highs: Floats
    bound: float
    loss: Loss
    rows_trimmed: float
    """About how many rows an extreme quantile leaves beyond it."""


@dataclass(frozen=True, eq=False)
class _Aim:
    """One draw in every cell, as `Ranks.choices` takes it."""

    targets: Ints
    slope: int
    cap: int
    spend: Spend
    outwards: int = 0
    """-1 or 1 if that end of the grid counts as many times as there are points, so that doubt favours it."""


def release_quantiles(
    data: Data,
    curator: Curator,
    tally: Tally,
    levels: Sequence[Level],
    grid: Grid,
    quantiles: Sequence[Quantile],
    spend: Spend,
) -> NoisyQuantiles:
    """The tally's value is a row's position on the grid, and the quantiles ascend.

    Claim: this costs `spend`. Why: a person's weights add up to at most the bound in each level; each draw is an
    exponential mechanism whose sensitivity `Ranks.choices` states; and the draws' shares add up to at most one.
    """
    each, points = Fraction(1, len(quantiles)), grid.points
    # Lost rows move a quantile's rank by less than half their number, and an extreme hardly at all.
    only_extremes = all(quantile.share in (0, 1) for quantile in quantiles)
    tolerance = (400 if only_extremes else 8) / float(spend.share(each).choice_epsilon)
    bounded = bound_weights(data, curator, tally, spend, tolerance)
    coarse = CoarseRanks(data, tally, levels, points, bounded.length)
    aiming = _Aiming(coarse.totals, points, bounded.length * len(levels), bounded.loss)

    def draw(aims: Sequence[Sequence[_Aim]]) -> list[list[Ints]]:
        ranks = coarse.refined([(aim.targets, aim.cap) for own in aims for aim in own])

        def choose(aim: _Aim) -> Ints:
            copies = points * (aim.outwards < 0), points * (aim.outwards > 0)
            chosen = curator.choose(ranks.choices(aim.targets, aim.slope, aiming.weight, aim.cap, copies), aim.spend)
            return np.clip(chosen - copies[0], 0, points - 1)

        return [list(map(choose, own)) for own in aims]

    counting = bounded.left.share(_COUNT_SHARE)
    sensitivity = weight_sensitivity(bounded.length, len(levels), spend.family.norm)
    if counting.multiplier * sensitivity * len(quantiles) < ONE / 200:
        # The noise is far below one row, so the very rows that SQL would take can be found, from noisy row counts.
        rows = np.round(curator.add_noise(coarse.totals, sensitivity, counting)[0] / ONE)
        share, places = bounded.left.share((1 - _COUNT_SHARE) * each), [_place(q, rows) for q in quantiles]
        drawn = draw([aiming.at_rows(q.share, place, share) for q, place in zip(quantiles, places, strict=True)])
        results = np.array([_between_rows(own, place, rows, grid) for own, place in zip(drawn, places, strict=True)])
    else:
        share = bounded.left.share(each)
        drawn = draw([aiming.at_share(quantile.share, share) for quantile in quantiles])
        results = np.array([_with_ends(own, q.share, points) for own, q in zip(drawn, quantiles, strict=True)], float)
        results[:, 0] = np.sort(results[:, 0], axis=0)
        results = grid.value(results + np.array([[0], [-grid.rounding], [grid.rounding]]))
    values, lows, highs = results.transpose(1, 0, 2)
    lows, highs = np.minimum(lows, values), np.maximum(highs, values)
    trimmed = aiming.margin(share.share(ESTIMATE_SHARE)) / ONE
    return NoisyQuantiles(values, lows, highs, bounded.length / ONE, Loss() if only_extremes else bounded.loss, trimmed)


def _place(quantile: Quantile, rows: Floats) -> Floats:
    """The row that SQL takes, counted from 0; between two rows, it interpolates."""
    last, share = np.maximum(rows - 1, 0), quantile.share
    if quantile.interpolates:
        place: Floats = last * share.numerator / share.denominator
    else:
        place = np.clip(np.ceil(rows * share.numerator / share.denominator) - 1, 0, last)
    return place


def _between_rows(drawn: list[Ints], place: Floats, rows: Floats, grid: Grid) -> list[Floats]:
    positions = np.array(drawn, np.float64)

    def between(shift: float) -> Floats:
        before, after = grid.value(positions[:2] + shift)
        return np.where(rows > 0, before + (after - before) * (place % 1), np.nan)

    shifts = (-grid.rounding, grid.rounding)
    ends = [grid.value(end + shift) for end, shift in zip(positions[2:], shifts, strict=False)]
    return [between(0.0), *(ends or map(between, shifts))]


def _with_ends(drawn: list[Ints], share: Fraction, points: int) -> list[Ints]:
    """An extreme may lie anywhere beyond its estimate, so its outer end is the grid's."""
    if share in (0, 1):
        return [*drawn[: 1 + int(share)], np.full_like(drawn[0], int(share) * (points - 1)), *drawn[1 + int(share) :]]
    return drawn


class _Aiming:
    """Where draws aim. `weight` is the most that one unit adds to all the totals together."""

    def __init__(self, totals: Ints, points: int, weight: int, loss: Loss) -> None:
        self.totals, self.points, self.weight, self.loss = totals, points, weight, loss

    def at_share(self, share: Fraction, spend: Spend) -> list[_Aim]:
        """The estimate, and then the ends of its interval."""
        main, ends = spend.share(ESTIMATE_SHARE), spend.share(1 - ESTIMATE_SHARE)
        if share in (0, 1):
            inner = self._aim(share, 0, ends, inside=self.margin(ends))
            return [self._aim(share, 0, main, inside=self.margin(main), stops_at_middle=True), inner]
        inside = self.margin(main) * 2 // 3 if min(share, 1 - share) < _TAIL else None
        estimate = self._aim(share, 0, main, inside=inside, stops_at_middle=True)
        return [estimate, *self._ends(share, ends.share(Fraction(1, 2)))]

    def at_rows(self, share: Fraction, place: Floats, spend: Spend) -> list[_Aim]:
        """The rows either side of a place, and the ends of an interval if bounding may have moved them."""
        quarter = spend.share(Fraction(1, 4))
        middles = ((row * ONE).astype(np.int64) + ONE // 2 for row in (np.floor(place), np.ceil(place)))
        aims = [self._aim(Fraction(0), middle, quarter) for middle in middles]
        return aims + self._ends(share, quarter) if self.loss.high else aims

    def margin(self, spend: Spend) -> int:
        """A distance from its target that a draw passes with probability at most _MISS, whatever the data."""
        return self._distance(math.log(self.points / _MISS), spend, Fraction(0))

    def _distance(self, surprise: float, spend: Spend, share: Fraction) -> int:
        width = 2 * float(max(share, 1 - share)) * self.weight
        return min(math.ceil(surprise * width / float(spend.choice_epsilon)), 1 << 60)

    def _ends(self, share: Fraction, spend: Spend) -> list[_Aim]:
        """They aim far enough out to allow for their own noise, and for lost rows that are mostly on one side."""
        lost = Fraction(self.loss.high / (1 + self.loss.high))
        low, high = share * (1 - lost), share + (1 - share) * lost
        ends = []
        for side, end in ((-1, low), (1, high)):
            is_inner = (end if side > 0 else 1 - end) < _TAIL
            offset = side * (self._distance(_END_SURPRISE, spend, end) + ONE)
            aim = self._aim(end, offset, spend, inside=self.margin(spend) if is_inner else None)
            ends.append(replace(aim, outwards=side))
        return ends

    def _aim(
        self,
        share: Fraction,
        offset: int | Ints,
        spend: Spend,
        inside: int | None = None,
        stops_at_middle: bool = False,
    ) -> _Aim:
        """A draw near the data's edge could land anywhere beyond it, so a tail's target is held `inside` that edge."""
        on_grid = round(share * RANK_GRID)
        targets, slope = share_of(self.totals, on_grid) + offset, max(on_grid, RANK_GRID - on_grid)
        if inside is not None:
            depth = np.minimum(inside + ONE // 2, self.totals // 2) if stops_at_middle else inside + ONE // 2
            targets = np.maximum(targets, depth) if share < _MIDDLE else np.minimum(targets, self.totals - depth)
            slope = RANK_GRID
        return _Aim(targets, slope, min(math.ceil(80 * self.weight / spend.choice_epsilon), 1 << 61), spend)
