"""The choices that quantiles are drawn by, each of which sees only the rows in its own window of the grid."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from plb_engine.accounting.spend import Norm
from plb_engine.execution.grid import ONE, Floats, Ints, run_edges
from plb_engine.kernel.draws import ChoicesInPieces
from plb_engine.kernel.meter import Meter, require
from plb_engine.kernel.ranks import Ranks, RanksOfCells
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
_Runs: TypeAlias = tuple[Ints, Ints, Ints]
"""Each run's penalty, length and window."""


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
        point, share = np.hstack([starts.point, stops.point]), np.hstack([starts.share, stops.share])
        is_end = np.where(share == 0, point == 0, (share == WHOLE) & (point == ranks.points - 1))
        below, upto = ranks.around(point, ~is_end)
        self._low, self._high = np.hsplit(below + share_of(upto - below, share), 2)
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
        targets, cap = targets + self._low, reach(scale)
        steps = _DOUBLINGS * -(-self._ranks.points // _DOUBLINGS[-1])

        def runs(own: _Windows) -> _Runs:
            first, last, aims, pulls = own.first, own.last, own.part_of(targets), own.part_of(pull)
            window, point = own.occupied(aims - cap, aims + cap)
            pulled = np.flatnonzero(pulls)[:, None]
            bends = np.where(pulls.take(pulled) > 0, first.take(pulled) + steps, last.take(pulled) + 1 - steps)
            window, point, stop = _runs(first, last, (window, point), (window, point + 1), (pulled, bends))
            below, upto = (own.below(window, each) - aims.take(window) for each in (point, point + 1))
            penalties = own.flattened(np.clip(np.maximum(below, -upto), -cap, cap), slope, window)
            if pulled.size:
                pulls = pulls.take(window)
                away = np.where(pulls > 0, point - first.take(window), last.take(window) - point)
                doublings = steps.searchsorted(away, side="right") - 1
                penalties += as_weight(np.abs(pulls) * doublings * math.log(2) * scale)
            return penalties, stop - point, window

        return self._sealed(runs, targets - cap, targets + cap)

    def radii(self, centres: Ints, aims: Sequence[Aim], scale: float, usual: Ints | None = None) -> SealedChoices:
        """How far either side of a centre to go, to pass both shares of every aim by its margin, or the window's end.

        Candidates are the radii from 0, and each is rounded up to one of RADII. The penalty is how far the margin
        lies outside what that one and the one before it pass the shares by; inside, it is negative. So one of RADII
        has no penalty, and all the shorter candidates together are only a few times as many as its own. Past a `usual`
        radius, a candidate's chance halves with each of the next few doublings. That part of the penalty is public.

        Claim: as for `_points`. Why: the least of several distances moves by no more than they do.
        """
        cap, points = reach(scale), self._ranks.points
        low, high, margin = (np.array(np.broadcast_arrays(self._low, *each)[1:]) for each in zip(*aims, strict=True))
        low_share, high_share = np.minimum(as_share(low), as_share(high)), as_share(high)
        centres = np.clip(centres, self.starts.point, self.stops.point)
        lows = self._low + (share_of(self._rows, low_share) - as_weight(margin)).min(axis=0)
        highs = self._low + (share_of(self._rows, high_share) + as_weight(margin)).max(axis=0)
        slope = np.maximum(high_share, WHOLE - low_share).max(axis=0)

        def runs(own: _Windows) -> _Runs:
            first, last, (middle, least, most) = own.first, own.last, map(own.part_of, (centres, lows, highs))

            def surplus(window: Ints, radius: Ints) -> Ints:
                centre = middle.take(window)
                start, end = np.maximum(centre - radius, 0), np.minimum(centre + radius, points - 1)
                down = np.where(start > first.take(window), least.take(window) - own.below(window, start), cap)
                up = np.where(end < last.take(window), own.below(window, end + 1) - most.take(window), cap)
                return np.clip(np.minimum(down, up), -cap, cap)

            window, point = own.occupied(least - cap, most + cap)
            window = np.append(window, np.tile(np.arange(first.size), 3))
            rung = RADII.searchsorted(np.abs(np.append(point, [first, middle, last]) - middle.take(window)))
            top = np.full_like(first, RADII.searchsorted(points))
            bend = top if usual is None else RADII.searchsorted(own.part_of(usual)) + 1
            bends = np.arange(top.size)[:, None], bend.reshape(-1, 1) + 2 * np.arange(_HALVINGS)
            window, rung, stop = _runs(np.zeros_like(top), top, (window, rung), (window, rung + 1), bends)
            inner = np.where(rung > 0, surplus(window, RADII[np.maximum(rung - 1, 0)]), -cap)
            penalties = own.flattened(np.maximum(inner, -surplus(window, RADII[rung])), slope, window)
            if usual is not None:
                halvings = np.clip((rung - bend.take(window)) // 2 + 1, 0, _HALVINGS)
                penalties += as_weight(halvings * math.log(2) * scale)
            candidates = np.append(0, RADII + 1)
            return penalties, candidates[stop] - candidates[rung], window

        return self._sealed(runs, lows - cap, highs + cap)

    def parts(self, points: Ints) -> SealedTotals:
        """The weight of each window below a point, at it and above it. Each row's weight is in one, or split."""
        inner = np.clip(self._ranks.around(np.clip(points, self.starts.point, self.stops.point)), self._low, self._high)
        return SealedTotals(self._meter, np.diff([self._low, *inner, self._high], axis=0), self._lengths)

    def _sealed(self, runs: Callable[["_Windows"], _Runs], lows: Ints, highs: Ints) -> SealedChoices:
        """`runs` may need the ranks from `lows` to `highs`."""
        self._ranks.focus(np.maximum(lows, self._low), np.minimum(highs, self._high))
        shape, sensitivity = self._rows.shape, self._lengths[Norm.L1]
        positions = np.arange(self._rows.size).reshape(shape)

        def pieces() -> Iterator[tuple[Ints, Ints, Ints, Ints]]:
            for ranks in self._ranks.pieces():
                own = _Windows(ranks, self.starts.point, self.stops.point, self._low, self._high)
                penalties, lengths, window = runs(own)
                yield own.part_of(positions).ravel(), penalties, lengths, run_edges(window)[:-1]

        return SealedChoices(self._meter, ChoicesInPieces(positions.size, pieces, sensitivity), shape)


class _Windows:
    """The windows of one piece's cells. A window's number is its flat index among these."""

    def __init__(self, ranks: RanksOfCells, first: Ints, last: Ints, low: Ints, high: Ints) -> None:
        self._ranks, self._shape = ranks, first.shape
        self.first, self.last, self._low, self._high = map(self.part_of, (first, last, low, high))

    def part_of(self, every: np.ndarray | float) -> np.ndarray:
        own: np.ndarray = np.broadcast_to(every, self._shape)[self._ranks.cells]
        return own

    def below(self, window: Ints, point: Ints) -> Ints:
        ranks = self._ranks.below(window // self._shape[1], point)
        return np.clip(ranks, self._low.take(window), self._high.take(window))

    def occupied(self, lows: Ints, highs: Ints) -> tuple[Ints, Ints]:
        return self._ranks.occupied(np.maximum(lows, self._low), np.minimum(highs, self._high))

    def flattened(self, distance: Ints, slope: Ints, window: Ints) -> Ints:
        return share_of(distance, (WHOLE**2 // (2 * self.part_of(slope))).take(window))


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
