"""Quantiles and their intervals, by the exponential mechanism on a public grid."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Protocol

import numpy as np

from plb_engine.accounting.spend import Family, Spend
from plb_engine.execution.cells import Level
from plb_engine.execution.grid import ONE, Floats, Ints
from plb_engine.execution.tallies import Tally
from plb_engine.kernel.context import Context
from plb_engine.kernel.rank_windows import RADII, WHOLE, Aim, Cuts, SealedRanks, SealedWindows, as_share, share_of
from plb_engine.mechanisms.contribution_bound import bound_weights
from plb_engine.mechanisms.row_limits import loss_of_rows, overruns
from plb_engine.tuning import shares
from plb_engine.tuning.bound_choice import Loss

_TAIL, _MISS = 0.19, 0.025
_MARGIN, _MARGIN_PAST_LOSS = 1.6, 0.7
"""An interval aims this many of its draw's scales past the target. It then misses about once in 70 where values are
evenly dense, and once in 25 where the target lies in a gap between them."""
_VISIBLE = 1.0
"""The rows beyond a target, in scales, that can tell a radius which is too short."""
_OUTER_PULL, _EXTREME_PULL = 1.2, 3.5
"""Loose bounds leave much empty room beyond the values, so draws next to it are pulled towards the earlier draw."""
_EXTREME_DEPTH, _ANCHOR_DEPTH = 4.5, 1.8
"""An extreme aims this many scales inside the values, and its anchor this many times as deep as is safe."""


class ValueGrid(Protocol):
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
    fractions = {quantile.level for quantile in quantiles}
    return len(fractions - {0, 1}).bit_length() + len(fractions & {0, 1})


def most_rho(quantiles: Sequence[Quantile], spend: Spend, *, is_limited: bool) -> Fraction:
    """What `release_quantiles` costs in zCDP, where noise takes all that it may, and choices only the rest."""
    bounding = shares.FIRST_LOOK + shares.SECOND_LOOK + shares.CHECK + 3 * shares.LATER_CHECK
    inner = {quantile.level for quantile in quantiles} - {0, 1}
    ties = shares.TIES * (len(inner) > 1)
    chosen = (1 - (shares.KEPT_ROWS if is_limited else bounding)) * (1 - shares.GROUP_SIZE) / (1 + ties)
    if spend.family is Family.LAPLACE:  # Gaussian noise counts rows only where choices cost as much as noise.
        chosen *= 1 - shares.ROW_COUNT
        return max(spend.share(1 - chosen).rho + spend.share(chosen).choice_rho, spend.choice_rho)
    return spend.share(1 - chosen).rho + chosen * spend.choice_rho


def release_quantiles(
    context: Context,
    tally: Tally,
    levels: Sequence[Level],
    grid: ValueGrid,
    quantiles: Sequence[Quantile],
    spend: Spend,
    *,
    is_loose: bool = False,
) -> NoisyQuantiles:
    """The tally's value is a row's position on the grid. If its weight `is_loose`, that gets a bound of its own."""
    each, fractions = Fraction(1, count_rounds(quantiles)), sorted({quantile.level for quantile in quantiles})
    inner = [share for share in fractions if 0 < share < 1]
    # Lost rows move a quantile's rank by less than half their number, and an extreme hardly at all.
    tolerance = (8 if inner else 400) / float(spend.share(each).choice_epsilon)
    bounded = bound_weights(context, tally, spend, tolerance, is_loose=is_loose)
    ranks = context.ranks(tally, levels, bounded.length)
    if bounded.lengths is None and overruns(context, tally.rows):
        (kept,), _ = ranks.totals().summed().add_noise(spend.share(shares.KEPT_ROWS))
        loss = loss_of_rows(context, tally.rows, kept / len(levels))
        bounded = replace(bounded, loss=loss, left=spend.share(1 - shares.KEPT_ROWS))
    steps = _Steps(ranks, grid.points, bounded.loss, ONE if tally.weight is None else 1)
    one_round, counting = bounded.left.share(each), bounded.left.share(shares.ROW_COUNT)
    ranks.prefetch(*range_of(np.array(fractions), bounded.loss.high), 1.5 * steps.scale(one_round.share(shares.RADIUS)))
    is_whole = tally.weight is None and not bounded.loss.high
    if is_whole and counting.multiplier * steps.ranks.totals().sensitivity * len(quantiles) < 1 / 200:
        # The noise is far below one row, so the very rows that SQL would take can be found, from noisy row counts.
        rows = np.round(steps.ranks.totals().add_noise(counting).values)
        own = bounded.left.share((1 - shares.ROW_COUNT) / len(quantiles))
        results = np.array([_very_rows(steps, quantile, rows, grid, own) for quantile in quantiles])[..., 0]
    else:
        drawn = dict(zip(inner, _by_halving(steps, inner, one_round), strict=True)) if inner else {}
        drawn |= {share: _extreme(steps, share, one_round) for share in fractions if share not in drawn}
        estimates = np.array([own[0] for own in drawn.values()])
        for share in drawn.keys() & {0, 1}:
            drawn[share][0] = estimates.max(axis=0) if share else estimates.min(axis=0)
        positions = np.array([drawn[quantile.level] for quantile in quantiles])
        results = grid.value(positions + np.array([[0], [-grid.rounding], [grid.rounding]]))
    values, lows, highs = results.transpose(1, 0, 2)
    lows, highs = np.minimum(lows, values), np.maximum(highs, values)
    trimmed = 2 * _EXTREME_DEPTH * steps.scale(one_round.share(shares.EXTREME)) / ONE
    return NoisyQuantiles(values, lows, highs, bounded.length / ONE, bounded.loss if inner else Loss(), trimmed)


class _Steps:
    """The private steps, on arrays of [cell, window]."""

    def __init__(self, ranks: SealedRanks, points: int, loss: Loss, row: int) -> None:
        self.row = row
        """The weight of the lightest row."""
        self.ranks, self.losses = ranks, (loss.estimate, loss.high)
        self.start, self.stop = ranks.ends
        self.points, self.surprise = points, math.log(points / _MISS)
        """Whatever the data, a draw misses its target by more scales than this with probability at most _MISS."""

    def scale(self, spend: Spend) -> float:
        return self.ranks.weight / float(spend.choice_epsilon)

    def windows(self, starts: Cuts | None = None, stops: Cuts | None = None) -> SealedWindows:
        return self.ranks.windows(starts or self.start, stops or self.stop)

    def quantile(
        self, windows: SealedWindows, parts: Floats, spend: Spend, pull: Floats | float = 0, depth: float = 0
    ) -> Ints:
        """A draw near the data's edge could land anywhere beyond it, so a target may be held `depth` scales inside."""
        inside = depth and 2 * depth * self.scale(spend) + self.row / 2
        return windows.starts.point + windows.quantiles(parts, self.scale(spend), pull, inside).choose(spend)

    def radius(
        self, windows: SealedWindows, centres: Ints, spans: Floats, rows: Floats, drift: Floats, spend: Spend
    ) -> Ints:
        """How far from the centres to go to pass their targets, whose ranks earlier draws may have moved by `drift`.

        `spans` has the fraction of all rows at each window's start, target and stop. Errors that are unrelated seldom
        all do their worst, so the most that may be lost is passed by only a part of the margin.
        """
        (start, target, stop), scale = spans, self.scale(spend)
        likely, widest = ((np.array(range_of(target, lost)) - start) / (stop - start) for lost in self.losses)
        slope = np.clip(np.maximum(widest[1], 1 - widest[0]), 0, 1)
        margin = np.hypot(_MARGIN * 2 * slope * scale, drift) + self.row
        aims = [Aim(likely[0], likely[1], margin), Aim(widest[0], widest[1], margin * _MARGIN_PAST_LOSS)]
        # Loose bounds leave far more long radii than short ones, so those are discounted. Not so where too few of a
        # cell's `rows` lie beyond the target to rule the short ones out.
        is_visible = rows * np.minimum(target, 1 - target) * ONE > _VISIBLE * 2 * slope * scale
        nearer_end = np.minimum(centres - windows.starts.point, windows.stops.point - centres)
        usual = np.where(is_visible, nearer_end, self.points)
        radii: Ints = RADII[RADII.searchsorted(windows.radii(centres, aims, scale, usual).choose(spend))]
        return radii


def range_of(fractions: Floats, loss: float) -> tuple[Floats, Floats]:
    """Where quantiles of all rows may lie among those that bounding kept, if the lost ones are all on one side."""
    lost = loss / (1 + loss)
    return fractions * (1 - lost), fractions + (1 - fractions) * lost


def _by_halving(steps: _Steps, inner: Sequence[float], one_round: Spend) -> Ints:
    """Draw the middle quantile, then the middle ones of the rows either side of it, and so on.

    A row is in one window of each round, so a round costs what one quantile does (Kaplan, Schnapp and Stemmer 2022).
    The result is [quantile, estimate or low or high, cell].
    """
    fractions, rounds = np.array([0, *inner, 1]), len(inner).bit_length()
    unit = one_round.share(rounds / (rounds + (rounds - 1) * shares.TIES))
    reaching, rows = unit.share(shares.RADIUS), np.array(np.inf)
    if inner[0] < _TAIL or inner[-1] > 1 - _TAIL:
        rows, _ = steps.ranks.totals().add_noise(reaching.share(rounds * shares.TAIL_SIZE))
        reaching = reaching.share(1 - shares.TAIL_SIZE)
    cuts = np.zeros((2, len(steps.start.point), len(fractions)), np.int64)
    cuts[0, :, -1], cuts[1, :, -1] = steps.points - 1, WHOLE
    lows, highs, drifts = cuts[0].copy(), cuts[0].copy(), np.zeros(len(fractions))
    for number, (before, own, after) in enumerate(_halvings(fractions), 1):
        windows = steps.windows(Cuts(*cuts[..., before]), Cuts(*cuts[..., after]))
        width = fractions[after] - fractions[before]
        parts = (fractions[own] - fractions[before]) / width
        pull = _OUTER_PULL * (after == len(fractions) - 1) - _OUTER_PULL * (before == 0)
        depth = steps.surprise * 2 / 3 if number == 1 and not _TAIL < parts[0] < 1 - _TAIL else 0
        points = steps.quantile(windows, parts, unit.share(shares.ESTIMATE), pull, depth)
        # An earlier draw's error in rank moves the targets either side of it, so their intervals allow for that.
        drift = drifts[before] * (1 - parts) + drifts[after] * parts
        radii = steps.radius(windows, points, fractions[np.array([before, own, after])], rows, drift, reaching)
        lows[:, own] = np.where(points - radii > windows.starts.point, points - radii, lows[:, before])
        highs[:, own] = np.where(points + radii < windows.stops.point, points + radii, highs[:, after])
        cuts[0][:, own] = points
        if number < rounds:
            cuts[1][:, own], deviation = _divide_ties(windows, points, parts, unit.share(shares.TIES))
            drifts[own] = np.hypot(drift, deviation + depth * steps.scale(unit.share(shares.ESTIMATE)))
    return np.array([cuts[0], lows, highs]).transpose(2, 0, 1)[1:-1]


def _halvings(fractions: Floats) -> Iterator[Ints]:
    """For each round, the positions of its quantiles, between those of their neighbours from earlier rounds."""
    spans = [(0, len(fractions) - 1)]
    while spans:
        splits = [
            (
                a,
                min((a + b) // 2, (a + b + 1) // 2, key=lambda i: abs(2 * fractions[i] - fractions[a] - fractions[b])),
                b,
            )
            for a, b in spans
        ]
        yield np.array(splits).T
        spans = [(a, b) for split in splits for a, b in (split[:2], split[1:]) if b - a > 1]


def _divide_ties(windows: SealedWindows, points: Ints, parts: Floats, spend: Spend) -> tuple[Ints, float]:
    """The share of the rows at each point that goes to the window before it, and the noise in that, as a weight."""
    (below, at, above), deviation = windows.parts(points).add_noise(spend)
    least = np.where(points == windows.starts.point, windows.starts.share, 0)
    most = np.where(points == windows.stops.point, windows.stops.share, WHOLE)
    wanted = parts * (below + at + above) - below
    return least + share_of(most - least, as_share(wanted / np.maximum(at, 1 / ONE))), deviation * ONE


def _extreme(steps: _Steps, share: float, spend: Spend) -> Ints:
    """First an anchor, safely among the values. Then a draw beyond it, much nearer their edge, that cannot stray far.

    The extreme may lie anywhere beyond the anchor; in a small group, anywhere at all.
    """
    anchoring, is_max = spend.share(shares.ANCHOR), share == 1
    rows, deviation = steps.ranks.totals().add_noise(spend.share(shares.GROUP_SIZE))
    depth = 2 * _ANCHOR_DEPTH * steps.surprise * steps.scale(anchoring) / ONE + steps.row / ONE
    inside = depth / np.maximum(rows, 2 * depth)
    anchor = steps.quantile(steps.windows(), 1 - inside if is_max else inside, anchoring)
    cut = Cuts(anchor, np.full_like(anchor, 0 if is_max else WHOLE))
    windows, pull = (steps.windows(starts=cut), _EXTREME_PULL) if is_max else (steps.windows(stops=cut), -_EXTREME_PULL)
    point = steps.quantile(windows, np.array(share), spend.share(shares.EXTREME), pull, _EXTREME_DEPTH)
    is_large, low, high = rows > depth + 2 * deviation, steps.start.point, steps.stop.point
    ends = (np.where(is_large, anchor, low), high) if is_max else (low, np.where(is_large, anchor, high))
    return np.array([point, *ends])[..., 0]


def _very_rows(steps: _Steps, quantile: Quantile, rows: Floats, grid: ValueGrid, spend: Spend) -> list[Floats]:
    """From the rows either side of the place that SQL takes."""
    place, windows, half = _place(quantile, rows), steps.windows(), spend.share(Fraction(1, 2))
    either_side = np.floor(place), np.ceil(place)
    points = np.array([windows.rows_at(row, steps.scale(half)).choose(half) for row in either_side])

    def between(shift: float) -> Floats:
        before, after = grid.value(points + shift)
        return np.where(rows > 0, before + (after - before) * (place % 1), np.nan)

    return [between(0.0), between(-grid.rounding), between(grid.rounding)]


def _place(quantile: Quantile, rows: Floats) -> Floats:
    """The row that SQL takes, counted from 0; between two rows, it interpolates."""
    last, share = np.maximum(rows - 1, 0), quantile.share
    if quantile.interpolates:
        place: Floats = last * share.numerator / share.denominator
    else:
        place = np.clip(np.ceil(rows * share.numerator / share.denominator) - 1, 0, last)
    return place
