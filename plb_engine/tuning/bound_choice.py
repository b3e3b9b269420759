"""Choose the bound on a person's length from noisy histograms of lengths. bench/bounds.py sets the constants."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plb_engine.accounting.spend import Family, Norm
from plb_engine.execution.grid import LENGTH_EDGES, ONE, Floats
from plb_engine.tuning.faint_model import plausible_faint_counts
from plb_engine.tuning.tail_model import RESTART, plausible_counts

_EDGES = LENGTH_EDGES / ONE
_TYPICAL = _EDGES * 0.92  # A bin spans the 21% below its edge, and whole numbers sit on edges.
_KEPT = np.minimum(_TYPICAL[:, None], _EDGES)
_EXCESS = _TYPICAL[:, None] - _KEPT
_FARTHEST_DOUBT = 6
ONE_ROW = int(np.searchsorted(LENGTH_EDGES, ONE))
_RESTART_CHANCE = np.select([_EDGES < 1, _EDGES < 1.5], [0.02, 0.4], RESTART * np.minimum(100 / _EDGES, 1))
"""Most values may be tiny and a few at their bound, as with insurance claims: a group at about one row."""


@dataclass(frozen=True)
class Loss:
    """The estimated amount that bounding took away, for each unit that it kept."""

    estimate: float = 0.0
    high: float = 0.0

    @property
    def share(self) -> float:
        """The estimate as a share of the whole."""
        return self.estimate / (1 + self.estimate)


@dataclass(frozen=True, eq=False)
class Lengths:
    """Plausible histograms of people's lengths, as [sample, bin]. They follow from noisy counts alone."""

    counts: Floats
    norm: Norm

    def best_edge(self, cells: int, multiplier: float, *, uncorrected: float = 1.0) -> int:
        """The position in LENGTH_EDGES of the bound with the least expected log error, from noise and clipping.

        `uncorrected` is the part of the systematic loss that is assumed to stay in the answer.
        """
        cells = max(cells, 1)
        # People's rows fall in many cells, so their lost vectors add up to less than the sum of their lengths.
        alignment = min(1.0, (1.6 if self.norm is Norm.L1 else 5.0) / math.sqrt(cells))
        systematic = (self.counts @ _EXCESS * alignment * uncorrected) ** 2
        scattered = self.counts @ _EXCESS**2 * (1 - alignment**2)
        error = np.log(cells * (multiplier * _EDGES) ** 2 + systematic + scattered).mean(axis=0)
        # Where noise swamps most cells, the least error comes from erasing the data; that answers nothing.
        lowest = int(np.median(self._edge_above(0.5)))
        return lowest + int(np.argmin(error[lowest:]))

    def loss(self, edge: int) -> Loss:
        kept = np.maximum(self.counts @ _KEPT[:, edge], _EDGES[edge])
        estimate = float(np.median(self.counts @ _EXCESS[:, edge] / kept))
        return Loss(estimate, max(estimate, float(np.quantile(self.counts @ _near_excess(edge) / kept, 0.9))))

    def kept(self, edge: int) -> float:
        """The sum of the bounded lengths, in rows."""
        return float(np.median(self.counts @ _KEPT[:, edge]))

    def scatter(self, edge: int) -> float:
        """The root of the sum of the squared lengths that clipping removes, in rows."""
        return math.sqrt(np.quantile(self.counts @ _near_excess(edge) ** 2, 0.75))

    def excess_of_top(self, edge: int, people: float) -> float:
        """How far past this edge one must go, in rows, to leave only so many people above."""
        above = np.cumsum(self.counts.mean(axis=0)[::-1])[::-1]
        return float(_EXCESS[max(int(np.sum(above > people)) - 1, 0), edge])

    def _edge_above(self, share: float) -> np.ndarray:
        running = np.cumsum(self.counts, axis=1)
        return np.where(running[:, -1] > 0, np.argmax(running >= share * running[:, -1:], axis=1), ONE_ROW)


def _near_excess(edge: int) -> Floats:
    """Far out, a doubtful bin is nearly always noise, and allowing for it would make every interval useless."""
    return np.where(max(_FARTHEST_DOUBT * _EDGES[edge], 2) >= _EDGES, _EXCESS[:, edge], 0)


class Looks:
    """What noisy looks at a histogram of lengths say. `first` is its first bin that anyone can be in."""

    def __init__(self, noisy: Floats, deviation: float, family: Family, first: int) -> None:
        self._looks, self._family, self._first = [(noisy, deviation)], family, first
        self._is_clear = _is_clear(noisy, deviation, family, _EDGES[first:])
        self._counts = _by_tail_model(self._looks, family, first) if self._is_clear else None

    @property
    def wants_another(self) -> bool:
        """A blind guess could lose much of the data, or multiply the noise: far worse than what a look costs."""
        return self._counts is None or _has_doubtful_group(self._counts, *self._looks[0])

    def add(self, noisy: Floats, deviation: float) -> None:
        self._looks.append((noisy, deviation))
        if self._is_clear:
            self._counts = _by_tail_model(self._looks, self._family, self._first)
        else:
            self._counts = plausible_faint_counts(self._looks, self._family, _EDGES[self._first :])

    def lengths(self) -> Lengths:
        assert self._counts is not None
        return Lengths(np.pad(self._counts, ((0, 0), (self._first, 0))), self._family.norm)


def _is_clear(noisy: Floats, deviation: float, family: Family, edges: Floats) -> bool:
    if deviation < 0.5 or noisy.max() > 15 * deviation:
        return True
    return bool(np.median(plausible_faint_counts([(noisy, deviation)], family, edges).max(axis=1)) > 7 * deviation)


def _by_tail_model(looks: Sequence[tuple[Floats, float]], family: Family, first: int) -> Floats:
    start_chance = np.full(len(_EDGES) - first, 0.15 if first else 0.04)
    start_chance[0], start_chance[-1] = 0.6 if first else 0.04, 1
    precisions = [deviation**-2 for _, deviation in looks]
    noisy = np.average([noisy for noisy, _ in looks], axis=0, weights=precisions)
    return plausible_counts(noisy, sum(precisions) ** -0.5, family, start_chance, _RESTART_CHANCE[first:])


def _has_doubtful_group(counts: Floats, noisy: Floats, deviation: float) -> bool:
    """Whether a faint group may lie behind the gap after the last solid bin. It is as often noise as real."""
    last_solid = np.flatnonzero(noisy > 10 * deviation).max(initial=np.argmax(noisy))
    gap = last_solid + np.argmax(noisy[last_solid:] < 2 * deviation)
    return bool(np.mean((counts[:, gap + 3 :] > max(2 * deviation, 1)).any(axis=1)) > 0.25)
