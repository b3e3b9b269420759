"""Quantiles and their intervals, by the exponential mechanism on a public grid."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import Level
from plb_engine.execution.grid import ONE, Floats, Ints
from plb_engine.execution.runner import Data
from plb_engine.execution.tallies import Tally
from plb_engine.kernel.meter import Curator
from plb_engine.kernel.rank_windows import RADII, WHOLE, Cuts, Windows, as_share, as_weight, reach, share_of
from plb_engine.kernel.ranks import Ranks
from plb_engine.mechanisms.contribution_bound import Loss
from plb_engine.mechanisms.row_weights import WeightBound, bound_weights, weight_sensitivity

# Shares of one round's budget. Dividing ties comes on top, in every round of halving but the last.
_ESTIMATE, _RADIUS, _TIES = Fraction(3, 4), Fraction(1, 4), Fraction(1, 5)
_SIZE, _ANCHOR, _EXTREME = Fraction(1, 20), Fraction(2, 5), Fraction(11, 20)
_ROW_COUNT = Fraction(1, 5)
_TAIL, _MISS = 0.19, 0.025
_MARGIN = 1.6
"""An interval aims this many of its draw's scales past the target. It then misses about once in 70 where values are
evenly dense, and once in 25 where the target lies in a gap between them."""
_OUTER_PULL, _EXTREME_PULL = 1.2, 3.5
"""Loose bounds leave much empty room beyond the values, so draws next to it are pulled towards the earlier draw."""
_EXTREME_DEPTH, _ANCHOR_DEPTH = 4.5, 1.8
"""An extreme aims this many scales inside the values, and its anchor this many times as deep as is safe."""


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
    """0 and 1 stand for the most extreme values that the noise allows."""

    share: Fraction
    interpolates: bool = False

    @property
    def level(self) -> float:
        """Shares that agree to nine digits are drawn as one."""
        return round(float(self.share), 9)


@dataclass(frozen=True, eq=False)
class NoisyQuantiles:
    """Values as [quantile, cell]; NaN where a cell is known to be empty."""

    values: Floats
    lows: Floats
    highs: Floats
    bound: float
    loss: Loss
    rows_trimmed: float
    """About how many rows an extreme leaves beyond it."""


def count_rounds(quantiles: Sequence[Quantile]) -> int:
    """How many single quantiles' worth of budget these need: one for each halving, and one for each extreme."""
    shares = {quantile.level for quantile in quantiles}
    return len(shares - {0, 1}).bit_length() + len(shares & {0, 1})


def release_quantiles(
    data: Data,
    curator: Curator,
    tally: Tally,
    levels: Sequence[Level],
    grid: Grid,
    quantiles: Sequence[Quantile],
    spend: Spend,
) -> NoisyQuantiles:
    """The tally's value is a row's position on the grid.

    Claim: this costs `spend`. Why: a person's weights add up to at most the bound in each level; each step is noise
    or a choice whose sensitivity `Windows` states, in windows that earlier steps fixed; and the shares add up to one.
    """
    each, shares = Fraction(1, count_rounds(quantiles)), sorted({quantile.level for quantile in quantiles})
    inner = [share for share in shares if 0 < share < 1]
    # Lost rows move a quantile's rank by less than half their number, and an extreme hardly at all.
    tolerance = (8 if inner else 400) / float(spend.share(each).choice_epsilon)
    bounded = bound_weights(data, curator, tally, spend, tolerance)
    steps = _Steps(Ranks(data, tally, levels, grid.points, bounded.length), curator, bounded, len(levels))
    one_round, counting = bounded.left.share(each), bounded.left.share(_ROW_COUNT)
    steps.prefetch(shares, one_round)
    if counting.multiplier * steps.count_sensitivity * len(quantiles) < ONE / 200:
        # The noise is far below one row, so the very rows that SQL would take can be found, from noisy row counts.
        rows = np.round(steps.count(steps.ranks.totals, counting)[0] / ONE)
        own = bounded.left.share((1 - _ROW_COUNT) / len(quantiles))
        results = np.array([_very_rows(steps, quantile, rows, grid, own) for quantile in quantiles])[..., 0]
    else:
        drawn = dict(zip(inner, _by_halving(steps, inner, one_round), strict=True)) if inner else {}
        drawn |= {share: _extreme(steps, share, one_round) for share in shares if share not in drawn}
        estimates = np.array([own[0] for own in drawn.values()])
        for share in drawn.keys() & {0, 1}:
            drawn[share][0] = estimates.max(axis=0) if share else estimates.min(axis=0)
        positions = np.array([drawn[quantile.level] for quantile in quantiles])
        results = grid.value(positions + np.array([[0], [-grid.rounding], [grid.rounding]]))
    values, lows, highs = results.transpose(1, 0, 2)
    lows, highs = np.minimum(lows, values), np.maximum(highs, values)
    trimmed = 2 * _EXTREME_DEPTH * steps.scale(one_round.share(_EXTREME)) / ONE
    return NoisyQuantiles(values, lows, highs, bounded.length / ONE, bounded.loss if inner else Loss(), trimmed)


class _Steps:
    """The private steps, on arrays of [cell, window]."""

    def __init__(self, ranks: Ranks, curator: Curator, bounded: WeightBound, levels: int) -> None:
        self.ranks, self._curator, self._weight = ranks, curator, bounded.length * levels
        self.count_sensitivity = weight_sensitivity(bounded.length, levels, bounded.left.family.norm)
        self.lost = bounded.loss.high / (1 + bounded.loss.high)
        zeros = np.zeros_like(ranks.totals)
        self.start, self.stop = Cuts(zeros, zeros), Cuts(zeros + ranks.points - 1, zeros + WHOLE)
        self.surprise = math.log(ranks.points / _MISS)
        """Whatever the data, a draw misses its target by more scales than this with probability at most _MISS."""

    def scale(self, spend: Spend) -> float:
        return self._weight / float(spend.choice_epsilon)

    def windows(self, starts: Cuts | None = None, stops: Cuts | None = None) -> Windows:
        return Windows(self.ranks, self._weight, starts or self.start, stops or self.stop)

    def prefetch(self, shares: Sequence[float], one_round: Spend) -> None:
        """Fetch in one pass over the rows all the ranks that the draws are likely to want."""
        lows, highs = (share_of(self.ranks.totals, as_share(end)) for end in self.range_of(np.array(shares)))
        far = reach(1.5 * self.scale(one_round.share(_RADIUS)))
        self.ranks.focus(lows - far, highs + far)

    def range_of(self, shares: Floats) -> tuple[Floats, Floats]:
        """Where quantiles of all rows may lie among those that bounding kept, if the lost ones are all on one side."""
        return shares * (1 - self.lost), shares + (1 - shares) * self.lost

    def count(self, totals: Ints, spend: Spend, rounding: int = 0) -> tuple[Floats, float]:
        return self._curator.add_noise(totals, self.count_sensitivity + rounding, spend)

    def point(self, windows: Windows, targets: Ints, slope: Ints, spend: Spend, pull: Floats | float = 0) -> Ints:
        drawn = self._curator.choose(windows.points(targets, slope, self.scale(spend), pull), spend)
        return windows.starts.point + drawn.reshape(targets.shape)

    def quantile(
        self, windows: Windows, parts: Floats, spend: Spend, pull: Floats | float = 0, depth: float = 0
    ) -> Ints:
        """A draw near the data's edge could land anywhere beyond it, so a target may be held `depth` scales inside."""
        shares = as_share(parts)
        targets, slope = share_of(windows.rows, shares), np.maximum(shares, WHOLE - shares)
        if depth:
            inside = np.minimum(as_weight(2 * depth * self.scale(spend) + ONE / 2), windows.rows // 2)
            targets, slope = np.clip(targets, inside, windows.rows - inside), as_share(1)
        return self.point(windows, targets, slope, spend, pull)

    def radius(
        self, windows: Windows, centres: Ints, ends: Sequence[Floats], spend: Spend, drift: Floats | float = 0
    ) -> Ints:
        """How far from the centres to go to pass both ends, which are parts of their windows, by `drift` or more."""
        (low, high), scale = ends, self.scale(spend)
        margin = as_weight(_MARGIN * 2 * np.clip(np.maximum(high, 1 - low), 0, 1) * scale + drift + ONE)
        drawn = self._curator.choose(windows.radii(centres, as_share(low), as_share(high), margin, scale), spend)
        radii: Ints = RADII[RADII.searchsorted(drawn)].reshape(centres.shape)
        return radii


def _by_halving(steps: _Steps, inner: Sequence[float], one_round: Spend) -> Ints:
    """Draw the middle quantile, then the middle ones of the rows either side of it, and so on.

    A row is in one window of each round, so a round costs what one quantile does (Kaplan, Schnapp and Stemmer 2022).
    The result is [quantile, estimate or low or high, cell].
    """
    shares, rounds = np.array([0, *inner, 1]), len(inner).bit_length()
    unit = one_round.share(rounds / (rounds + (rounds - 1) * _TIES))
    cuts = np.zeros((2, len(steps.ranks.totals), len(shares)), np.int64)
    cuts[0, :, -1], cuts[1, :, -1] = steps.ranks.points - 1, WHOLE
    lows, highs, drifts = cuts[0].copy(), cuts[0].copy(), np.zeros(len(shares))
    for number, (before, own, after) in enumerate(_halvings(shares), 1):
        windows = steps.windows(Cuts(*cuts[..., before]), Cuts(*cuts[..., after]))
        width = shares[after] - shares[before]
        parts = (shares[own] - shares[before]) / width
        pull = _OUTER_PULL * (after == len(shares) - 1) - _OUTER_PULL * (before == 0)
        depth = steps.surprise * 2 / 3 if number == 1 and not _TAIL < parts[0] < 1 - _TAIL else 0
        points = steps.quantile(windows, parts, unit.share(_ESTIMATE), pull, depth)
        # An earlier draw's error in rank moves the targets either side of it, so their intervals allow for that.
        drift = drifts[before] * (1 - parts) + drifts[after] * parts
        ends = [(end - shares[before]) / width for end in steps.range_of(shares[own])]
        radii = steps.radius(windows, points, ends, unit.share(_RADIUS), drift)
        lows[:, own] = np.where(points - radii > windows.starts.point, points - radii, lows[:, before])
        highs[:, own] = np.where(points + radii < windows.stops.point, points + radii, highs[:, after])
        cuts[0][:, own] = points
        if number < rounds:
            cuts[1][:, own], deviation = _divide_ties(steps, windows, points, parts, unit.share(_TIES))
            drifts[own] = np.hypot(drift, deviation + depth * steps.scale(unit.share(_ESTIMATE)))
    return np.array([cuts[0], lows, highs]).transpose(2, 0, 1)[1:-1]


def _halvings(shares: Floats) -> Iterator[Ints]:
    """For each round, the positions of its quantiles, between those of their neighbours from earlier rounds."""
    spans = [(0, len(shares) - 1)]
    while spans:
        splits = [
            (a, min((a + b) // 2, (a + b + 1) // 2, key=lambda i: abs(2 * shares[i] - shares[a] - shares[b])), b)
            for a, b in spans
        ]
        yield np.array(splits).T
        spans = [(a, b) for split in splits for a, b in (split[:2], split[1:]) if b - a > 1]


def _divide_ties(steps: _Steps, windows: Windows, points: Ints, parts: Floats, spend: Spend) -> tuple[Ints, float]:
    """The share of the rows at each point that goes to the window before it, and the noise in that, as a weight."""
    (below, at, above), deviation = steps.count(windows.parts(points), spend, windows.rounding)
    least = np.where(points == windows.starts.point, windows.starts.share, 0)
    most = np.where(points == windows.stops.point, windows.stops.share, WHOLE)
    wanted = parts * (below + at + above) - below
    return least + share_of(most - least, as_share(wanted / np.maximum(at, 1))), deviation


def _extreme(steps: _Steps, share: float, spend: Spend) -> Ints:
    """First an anchor, safely among the values. Then a draw beyond it, much nearer their edge, that cannot stray far.

    The extreme may lie anywhere beyond the anchor; in a small group, anywhere at all.
    """
    anchoring, is_max = spend.share(_ANCHOR), share == 1
    rows, deviation = steps.count(steps.ranks.totals, spend.share(_SIZE))
    depth = 2 * _ANCHOR_DEPTH * steps.surprise * steps.scale(anchoring) + ONE
    inside = depth / np.maximum(rows, 2 * depth)
    anchor = steps.quantile(steps.windows(), 1 - inside if is_max else inside, anchoring)
    cut = Cuts(anchor, np.full_like(anchor, 0 if is_max else WHOLE))
    windows, pull = (steps.windows(starts=cut), _EXTREME_PULL) if is_max else (steps.windows(stops=cut), -_EXTREME_PULL)
    point = steps.quantile(windows, np.array(share), spend.share(_EXTREME), pull, _EXTREME_DEPTH)
    is_large, low, high = rows > depth + 2 * deviation, steps.start.point, steps.stop.point
    ends = (np.where(is_large, anchor, low), high) if is_max else (low, np.where(is_large, anchor, high))
    return np.array([point, *ends])[..., 0]


def _very_rows(steps: _Steps, quantile: Quantile, rows: Floats, grid: Grid, spend: Spend) -> list[Floats]:
    """The rows either side of the place that SQL takes, and an interval if bounding may have moved them."""
    place, windows, third = _place(quantile, rows), steps.windows(), spend.share(Fraction(1, 3))
    middles = ((row * ONE).astype(np.int64) + ONE // 2 for row in (np.floor(place), np.ceil(place)))
    last = np.maximum(windows.rows - ONE // 4, 0)
    points = np.array([steps.point(windows, np.minimum(middle, last), as_share(1), third) for middle in middles])

    def between(shift: float) -> Floats:
        before, after = grid.value(points + shift)
        return np.where(rows > 0, before + (after - before) * (place % 1), np.nan)

    if not steps.lost:
        return [between(0.0), between(-grid.rounding), between(grid.rounding)]
    radii = steps.radius(windows, points[0], steps.range_of(np.array(quantile.level)), third) + grid.rounding
    return [between(0.0), *(grid.value(np.clip(points[0] + side * radii, 0, grid.points - 1)) for side in (-1, 1))]


def _place(quantile: Quantile, rows: Floats) -> Floats:
    """The row that SQL takes, counted from 0; between two rows, it interpolates."""
    last, share = np.maximum(rows - 1, 0), quantile.share
    if quantile.interpolates:
        place: Floats = last * share.numerator / share.denominator
    else:
        place = np.clip(np.ceil(rows * share.numerator / share.denominator) - 1, 0, last)
    return place
