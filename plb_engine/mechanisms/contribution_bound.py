"""Choose the bound on a person's length from a noisy histogram of lengths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Family, Norm, Spend
from plb_engine.execution.grid import LENGTH_EDGES, ONE, Floats, Ints
from plb_engine.kernel.meter import Curator
from plb_engine.tuning.faint_model import plausible_faint_counts
from plb_engine.tuning.tail_model import RESTART, plausible_counts

_EDGES = LENGTH_EDGES / ONE
_TYPICAL = _EDGES * 0.92  # A bin spans the 21% below its edge, and whole numbers sit on edges.
_KEPT = np.minimum(_TYPICAL[:, None], _EDGES)
_EXCESS = _TYPICAL[:, None] - _KEPT
_SECOND_LOOK = Fraction(1, 4)
_FARTHEST_DOUBT = 6
_ONE_ROW = int(np.searchsorted(LENGTH_EDGES, ONE))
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
        # People spread over cells, so their lost vectors add up to less than the sum of their lengths.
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
        return np.where(running[:, -1] > 0, np.argmax(running >= share * running[:, -1:], axis=1), _ONE_ROW)


def _near_excess(edge: int) -> Floats:
    """Far out, a doubtful bin is nearly always noise, and allowing for it would make every interval useless."""
    return np.where(max(_FARTHEST_DOUBT * _EDGES[edge], 2) >= _EDGES, _EXCESS[:, edge], 0)


def learn_lengths(
    curator: Curator, histogram: Ints, spend: Spend, cells: int, *, whole_rows: bool
) -> tuple[Lengths, Spend]:
    """The lengths, and what is left of `spend`. `whole_rows` says that no length can be below one row.

    Claim: this costs the rest. Why: a person is in one bin at most, so moves the histogram by ONE in either norm.
    """
    first, looks = _ONE_ROW if whole_rows else 0, []

    def look(share: Fraction) -> None:
        noisy, deviation = curator.add_noise(histogram[first:] * ONE, ONE, spend.share(share))
        looks.append((noisy / ONE, deviation / ONE))

    # With few cells the best bound lies far out, and is harder to see.
    used = Fraction(3, 20) if cells <= 20 else Fraction(1, 10)
    look(used)
    is_clear = _is_clear(*looks[0], spend.family, _EDGES[first:])
    counts = _by_tail_model(looks, spend.family, first) if is_clear else None
    if counts is None or _has_doubtful_group(counts, *looks[0]):
        # A blind guess could lose much of the data, or multiply the noise: far worse than what a second look adds.
        look(_SECOND_LOOK)
        used += _SECOND_LOOK
        if is_clear:
            counts = _by_tail_model(looks, spend.family, first)
        else:
            counts = plausible_faint_counts(looks, spend.family, _EDGES[first:])
    return Lengths(np.pad(counts, ((0, 0), (first, 0))), spend.family.norm), spend.share(1 - used)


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
