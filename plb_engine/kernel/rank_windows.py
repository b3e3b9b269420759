"""The choices that quantiles are drawn by, each of which sees only the rows in its own window of the grid."""

import math
from dataclasses import dataclass

import numpy as np

from plb_engine.execution.grid import Floats, Ints, run_edges
from plb_engine.kernel.meter import Choices
from plb_engine.kernel.ranks import Ranks

_SHARE_BITS = 30
WHOLE = 1 << _SHARE_BITS
"""Shares are rounded to this many steps."""
RADII: Ints = np.array(sorted({int(2 ** (half / 2)) for half in range(-1, 44)}))
"""0, 1, 2, 4, 5, 8, 11 and so on, past the size of any grid."""
_DOUBLINGS = (1 << np.arange(15)) - 1
_CAP = 50
"""Penalties stop growing at this many scales or more, so that all far candidates are a few runs."""
_ROUNDING = 6
"""Rounding to whole weights adds at most this much to what one unit does to a window."""


def share_of(totals: Ints, share: Ints) -> Ints:
    """Exactly floor(total * share / WHOLE), without overflow."""
    shares: Ints = (totals >> _SHARE_BITS) * share + (((totals & (WHOLE - 1)) * share) >> _SHARE_BITS)
    return shares


def as_share(fraction: Floats | float) -> Ints:
    share: Ints = np.round(np.clip(fraction, 0, 1) * WHOLE).astype(np.int64)
    return share


def as_weight(weight: Floats | float) -> Ints:
    """Small enough that a few of these and any total can be added."""
    whole: Ints = np.ceil(np.minimum(weight, 2.0**60)).astype(np.int64)
    return whole


def reach(scale: float) -> Ints:
    """How far from its target a choice of this scale tells ranks apart."""
    return as_weight(2 * _CAP * max(scale, 1))


@dataclass(frozen=True, eq=False)
class Cuts:
    """Public places as [cell, window]. Each row at a cut's point has a `share` of its weight before the cut."""

    point: Ints
    share: Ints

    def ranks(self, ranks: Ranks) -> Ints:
        is_end = np.where(self.share == 0, self.point == 0, (self.share == WHOLE) & (self.point == ranks.points - 1))
        below, upto = ranks.around(self.point, ~is_end)
        return below + share_of(upto - below, self.share)


class Windows:
    """Stretches of the grid that do not overlap, as [cell, window]. One unit adds at most `weight` to them all.

    A choice's `scale` is `weight` over its epsilon: that much penalty makes a candidate e times less likely.
    """

    def __init__(self, ranks: Ranks, weight: int, starts: Cuts, stops: Cuts) -> None:
        self.starts, self.stops, self._ranks = starts, stops, ranks
        self.rounding = _ROUNDING * starts.point.size
        self._sensitivity = weight + self.rounding
        self._low, self._high = starts.ranks(ranks), stops.ranks(ranks)
        self.rows: Ints = self._high - self._low

    def points(self, targets: Ints, slope: Ints, scale: float, pull: Floats | float = 0) -> Choices:
        """A point's penalty is how far the target lies outside [weight below it, weight up to it]; inside, negative.

        So a value that many rows share beats its neighbours. Targets and candidates count from the window's start.
        A positive `pull` divides a point's chance by that power of its distance from the start; a negative one, from
        the stop. That part of the penalty is public.

        Claim: if a weight w in a window moves its target by between (1 - s) * w and s * w, where s = slope / WHOLE,
        the changes to its penalties span at most w. Why: a rank moves by 0 to w, so a distance by at most s * w
        either way, and it is divided by 2 * s. Rows outside the window move a rank and the target alike.
        """
        first, last, targets, cap = self.starts.point, self.stops.point, targets + self._low, reach(scale)
        window, point = self._occupied(targets - cap, targets + cap)
        pull, steps = np.broadcast_to(pull, first.shape), _DOUBLINGS * -(-self._ranks.points // _DOUBLINGS[-1])
        pulled = np.flatnonzero(pull)[:, None]
        bends = np.where(pull.take(pulled) > 0, first.take(pulled) + steps, last.take(pulled) + 1 - steps)
        window, point, stop = _runs(first, last, (window, point), (window, point + 1), (pulled, bends))
        below, upto = (self._below(window, each) - targets.take(window) for each in (point, point + 1))
        penalties = self._flattened(np.clip(np.maximum(below, -upto), -cap, cap), slope, window)
        if pulled.size:
            pull = pull.take(window)
            away = np.where(pull > 0, point - first.take(window), last.take(window) - point)
            penalties += as_weight(np.abs(pull) * (steps.searchsorted(away, side="right") - 1) * math.log(2) * scale)
        return Choices(penalties, stop - point, run_edges(window)[:-1], self._sensitivity)

    def radii(self, centres: Ints, low_share: Ints, high_share: Ints, margin: Ints, scale: float) -> Choices:
        """How far either side of a centre to go, to pass both shares of the window's rows by a margin, or its end.

        Candidates are the radii from 0, and each is rounded up to one of RADII. The penalty is how far the margin
        lies outside what that one and the one before it pass the shares by; inside, it is negative. So one of RADII
        has no penalty, and all the shorter candidates together are only a few times as many as its own.

        Claim: as for `points`. Why: the lesser of two distances moves by no more than they do.
        """
        first, last, cap = self.starts.point, self.stops.point, reach(scale)
        lows = self._low + share_of(self.rows, low_share) - margin
        highs = self._low + share_of(self.rows, high_share) + margin

        def surplus(window: Ints, radius: Ints) -> Ints:
            centre = centres.take(window)
            start, end = np.maximum(centre - radius, 0), np.minimum(centre + radius, self._ranks.points - 1)
            down = np.where(start > first.take(window), lows.take(window) - self._below(window, start), cap)
            up = np.where(end < last.take(window), self._below(window, end + 1) - highs.take(window), cap)
            return np.clip(np.minimum(down, up), -cap, cap)

        window, point = self._occupied(lows - cap, highs + cap)
        window = np.append(window, np.tile(np.arange(first.size), 3))
        rung = RADII.searchsorted(np.abs(np.append(point, [first, centres, last]) - centres.take(window)))
        top = np.full_like(first, RADII.searchsorted(self._ranks.points))
        window, rung, stop = _runs(np.zeros_like(top), top, (window, rung), (window, rung + 1))
        inner = np.where(rung > 0, surplus(window, RADII[np.maximum(rung - 1, 0)]), -cap)
        distance = np.maximum(inner, -surplus(window, RADII[rung]))
        penalties = self._flattened(distance, np.maximum(high_share, WHOLE - low_share), window)
        candidates = np.append(0, RADII + 1)
        return Choices(penalties, candidates[stop] - candidates[rung], run_edges(window)[:-1], self._sensitivity)

    def parts(self, points: Ints) -> Ints:
        """The weight of each window below a point, at it and above it. Each row's weight is in one, or split."""
        inner = np.clip(self._ranks.around(points), self._low, self._high)
        return np.diff([self._low, *inner, self._high], axis=0)

    def _below(self, window: Ints, point: Ints) -> Ints:
        ranks = self._ranks.below(window // self.rows.shape[1], point)
        return np.clip(ranks, self._low.take(window), self._high.take(window))

    def _occupied(self, lows: Ints, highs: Ints) -> tuple[Ints, Ints]:
        return self._ranks.occupied(np.maximum(lows, self._low), np.minimum(highs, self._high))

    def _flattened(self, distance: Ints, slope: Ints, window: Ints) -> Ints:
        return share_of(distance, np.broadcast_to(WHOLE**2 // (2 * slope), self.rows.shape).take(window))


def _runs(first: Ints, last: Ints, *breaks: tuple[Ints, Ints]) -> tuple[Ints, Ints, Ints]:
    """Split each window's candidates, `first` to `last`, before the given ones: each run's window, start and stop."""
    keys = [
        (window << 32 | np.clip(candidate, first.take(window), last.take(window))).ravel()
        for window, candidate in ((np.arange(first.size), first.ravel()), *breaks)
    ]
    key = np.sort(np.concatenate(keys))
    key = key.take(run_edges(key)[:-1])
    window, start = key >> 32, key & 0xFFFFFFFF
    stop = np.roll(start, -1)
    stop[run_edges(window)[1:] - 1] = last.ravel() + 1
    return window, start, stop
