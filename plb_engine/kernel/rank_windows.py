"""The choices that quantiles are drawn by, each of which sees only the rows in its own window of the grid."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plb_engine.accounting.spend import Norm
from plb_engine.execution.grid import ONE, Floats, Ints, run_edges
from plb_engine.kernel.draws import Choices
from plb_engine.kernel.meter import Meter, require
from plb_engine.kernel.ranks import Ranks
from plb_engine.kernel.sealed import Sealed, SealedChoices, SealedTotals

_SHARE_BITS = 30
WHOLE = 1 << _SHARE_BITS
"""Shares are rounded to this many steps."""
RADII: Ints = np.array(sorted({int(2 ** (half / 2)) for half in range(-1, 44)}))
"""0, 1, 2, 4, 5, 8, 11 and so on, past the size of any grid."""
_DOUBLINGS = (1 << np.arange(15)) - 1
_HALVINGS = 4
"""More would narrow intervals under loose bounds, but miss where a wide gap lies next to the estimate."""
_CAP = 50
"""Penalties stop growing at this many scales or more, so that all far candidates are a few runs."""
_ROUNDING = 6
"""Rounding to whole weights adds at most this much to what one unit does to a window."""


def share_of(totals: Ints, share: Ints) -> Ints:
    """Exactly floor(total * share / WHOLE), without overflow."""
    shares: Ints = (totals >> _SHARE_BITS) * share + (((totals & (WHOLE - 1)) * share) >> _SHARE_BITS)
    return shares


def as_share(fraction: Floats | float) -> Ints:
    share: Ints = np.round(np.fmin(np.fmax(fraction, 0), 1) * WHOLE).astype(np.int64)
    return share


def as_weight(weight: Floats | float) -> Ints:
    """Small enough that a few of these and any total can be added."""
    whole: Ints = np.ceil(np.fmax(np.fmin(weight, 2.0**60), 0)).astype(np.int64)
    return whole


def reach(scale: float) -> Ints:
    """How far from its target a choice of this scale tells ranks apart."""
    return as_weight(2 * _CAP * max(scale, 1))


@dataclass(frozen=True, eq=False)
class Cuts:
    """Public places as [cell, window]. Each row at a cut's point has a `share` of its weight before the cut."""

    point: Ints
    share: Ints


class Aim(NamedTuple):
    """Two shares of a window's weight, and a weight by which to pass them."""

    low: Floats
    high: Floats
    margin: Floats


class SealedRanks(Sealed):
    """Weighted ranks in each cell. One unit moves the cells' totals by at most `lengths`."""

    __slots__ = ("_lengths", "_meter", "_ranks")

    def __init__(self, meter: Meter, ranks: Ranks, lengths: Mapping[Norm, int]) -> None:
        self._meter, self._ranks, self._lengths = meter, ranks, lengths

    @property
    def weight(self) -> int:
        """The most that one unit adds to all cells together."""
        return self._lengths[Norm.L1]

    @property
    def ends(self) -> tuple[Cuts, Cuts]:
        """The cuts before and after all the rows."""
        zeros = np.zeros_like(self._ranks.totals)
        return Cuts(zeros, zeros), Cuts(zeros + self._ranks.points - 1, zeros + WHOLE)

    def totals(self) -> SealedTotals:
        """As [cell, 1]."""
        return SealedTotals(self._meter, self._ranks.totals, self._lengths)

    def prefetch(self, low_shares: Floats, high_shares: Floats, scale: float) -> None:
        """Fetch in one pass all that choices of this scale could want between these shares. It changes no answer."""
        lows, highs = (share_of(self._ranks.totals, as_share(each)) for each in (low_shares, high_shares))
        self._ranks.focus(lows - reach(scale), highs + reach(scale))

    def windows(self, starts: Cuts, stops: Cuts) -> "SealedWindows":
        point, share = (np.dstack(each) for each in ((starts.point, stops.point), (starts.share, stops.share)))
        is_on_grid = np.all((point >= 0) & (point < self._ranks.points) & (share >= 0) & (share <= WHOLE))
        place = (point * (WHOLE + 1) + share).reshape(len(self._ranks.totals), 2 * point.shape[1])
        require(is_on_grid and np.all(np.diff(place) >= 0), "Windows of ranks overlap")
        return SealedWindows(self._meter, self._ranks, self._lengths, starts, stops)


class SealedWindows(Sealed):
    """Stretches of the grid that do not overlap, as [cell, window]. So one unit adds at most its weight to them all.

    A choice's `scale` is that weight over its epsilon: that much penalty makes a candidate e times less likely.
    Candidates count from the window's start.
    """

    __slots__ = ("_high", "_lengths", "_low", "_meter", "_ranks", "_rows", "starts", "stops")

    def __init__(self, meter: Meter, ranks: Ranks, lengths: Mapping[Norm, int], starts: Cuts, stops: Cuts) -> None:
        self._meter, self._ranks, self.starts, self.stops = meter, ranks, starts, stops
        self._lengths = {norm: length + _ROUNDING * starts.point.size for norm, length in lengths.items()}
        self._low, self._high = self._ranks_at(starts), self._ranks_at(stops)
        self._rows: Ints = self._high - self._low

    def quantiles(self, parts: Floats, scale: float, pull: Floats | float = 0, inside: float = 0) -> SealedChoices:
        """The point below which this part of a window's weight lies, but at least `inside` of it from either end."""
        shares = as_share(parts)
        targets, slope = share_of(self._rows, shares), np.maximum(shares, WHOLE - shares)
        if inside:
            least = np.minimum(as_weight(inside), self._rows // 2)
            targets, slope = np.clip(targets, least, self._rows - least), as_share(1)
        return self._points(targets, slope, scale, pull)

    def rows_at(self, places: Floats, scale: float) -> SealedChoices:
        """The point of the row at this place, counted from 0, or else of the last row."""
        last = np.maximum(self._rows - ONE // 4, 0)
        return self._points(np.minimum(as_weight(places * ONE) + ONE // 2, last), as_share(1), scale)

    def _points(self, targets: Ints, slope: Ints, scale: float, pull: Floats | float = 0) -> SealedChoices:
        """A point's penalty is how far the target lies outside [weight below it, weight up to it]; inside, negative.

        So a value that many rows share beats its neighbours. A positive `pull` divides a point's chance by that power
        of its distance from the start; a negative one, from the stop. That part of the penalty is public.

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
        return self._sealed(penalties, stop - point, window)

    def radii(self, centres: Ints, aims: Sequence[Aim], scale: float, usual: Ints | None = None) -> SealedChoices:
        """How far either side of a centre to go, to pass both shares of every aim by its margin, or the window's end.

        Candidates are the radii from 0, and each is rounded up to one of RADII. The penalty is how far the margin
        lies outside what that one and the one before it pass the shares by; inside, it is negative. So one of RADII
        has no penalty, and all the shorter candidates together are only a few times as many as its own. Past a `usual`
        radius, a candidate's chance halves with each of the next few doublings. That part of the penalty is public.

        Claim: as for `_points`. Why: the least of several distances moves by no more than they do.
        """
        first, last, cap = self.starts.point, self.stops.point, reach(scale)
        low, high, margin = (np.array(np.broadcast_arrays(first, *each)[1:]) for each in zip(*aims, strict=True))
        low_share, high_share = np.minimum(as_share(low), as_share(high)), as_share(high)
        centres = np.clip(centres, first, last)
        lows = self._low + (share_of(self._rows, low_share) - as_weight(margin)).min(axis=0)
        highs = self._low + (share_of(self._rows, high_share) + as_weight(margin)).max(axis=0)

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
        bend = top if usual is None else RADII.searchsorted(usual) + 1
        bends = np.arange(top.size)[:, None], bend.reshape(-1, 1) + 2 * np.arange(_HALVINGS)
        window, rung, stop = _runs(np.zeros_like(top), top, (window, rung), (window, rung + 1), bends)
        inner = np.where(rung > 0, surplus(window, RADII[np.maximum(rung - 1, 0)]), -cap)
        distance = np.maximum(inner, -surplus(window, RADII[rung]))
        penalties = self._flattened(distance, np.maximum(high_share, WHOLE - low_share).max(axis=0), window)
        if usual is not None:
            penalties += as_weight(np.clip((rung - bend.take(window)) // 2 + 1, 0, _HALVINGS) * math.log(2) * scale)
        candidates = np.append(0, RADII + 1)
        return self._sealed(penalties, candidates[stop] - candidates[rung], window)

    def parts(self, points: Ints) -> SealedTotals:
        """The weight of each window below a point, at it and above it. Each row's weight is in one, or split."""
        inner = np.clip(self._ranks.around(np.clip(points, self.starts.point, self.stops.point)), self._low, self._high)
        return SealedTotals(self._meter, np.diff([self._low, *inner, self._high], axis=0), self._lengths)

    def _sealed(self, penalties: Ints, lengths: Ints, window: Ints) -> SealedChoices:
        choices = Choices(penalties, lengths, run_edges(window)[:-1], self._lengths[Norm.L1])
        return SealedChoices(self._meter, choices, self._rows.shape)

    def _ranks_at(self, cuts: Cuts) -> Ints:
        is_last = (cuts.share == WHOLE) & (cuts.point == self._ranks.points - 1)
        below, upto = self._ranks.around(cuts.point, ~np.where(cuts.share == 0, cuts.point == 0, is_last))
        return below + share_of(upto - below, cuts.share)

    def _below(self, window: Ints, point: Ints) -> Ints:
        ranks = self._ranks.below(window // self._rows.shape[1], point)
        return np.clip(ranks, self._low.take(window), self._high.take(window))

    def _occupied(self, lows: Ints, highs: Ints) -> tuple[Ints, Ints]:
        return self._ranks.occupied(np.maximum(lows, self._low), np.minimum(highs, self._high))

    def _flattened(self, distance: Ints, slope: Ints, window: Ints) -> Ints:
        return share_of(distance, np.broadcast_to(WHOLE**2 // (2 * slope), self._rows.shape).take(window))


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
