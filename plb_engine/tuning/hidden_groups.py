"""Let noisy counts of the people above some lengths overrule a model of the histogram. This is post-processing.

Eighty people over eight bins are invisible in each, so a model of the bins ends the tail too soon. Their number is
plain to see. So each modelled histogram may hide one more group beyond its end, and all are weighed by the counts.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from plb_engine.accounting.spend import Family
from plb_engine.execution.grid import Floats, Ints
from plb_engine.tuning.tail_model import SAMPLES, log_likelihood

_WIDTHS = np.array([0.3, 1.5, 4.0])  # in bins, of which ten make a decade
_SIZES = np.array([0.4, 0.8, 1.5, 2.5, 3.5, 5, 7, 10, 15, 22, 33, 50])  # in deviations of a count
_NEAR_BINS, _VISIBLE_SIZE = 3, 2.5
"""A handful of people could be anywhere, and no private method can tell. They are allowed for within a doubling."""
_DOUBTFUL_SIZE = 2.2
_NEAR_CHANCE, _FAR_CHANCE = 0.25, 0.15
_USUAL_DISTANCE = 7.0  # bins
_NEGLIGIBLE = 1e-6


class CountAbove(NamedTuple):
    """The noisy number of people in the bins after `edge`."""

    edge: int
    people: float
    deviation: float


class Overruled(NamedTuple):
    counts: Floats
    """Histograms drawn from the posterior, as [sample, bin]."""
    doubt: float
    """The chance that enough people to be found lie above the latest check."""


class HiddenGroups:
    """`modelled` is [sample, bin], and has next to nobody after the bin `end`. Sizes are in units of `deviation`."""

    def __init__(
        self, modelled: Floats, end: int, looks: Sequence[tuple[Floats, float]], deviation: float, family: Family
    ) -> None:
        self._modelled, self._deviation, self._family = modelled, deviation, family
        shapes, self._shape, sizes, prior = _groups(modelled.shape[1] - end - 1)
        self._shapes, self._people = np.pad(shapes, ((0, 0), (end + 1, 0))), sizes * deviation
        # A group is weighed against emptiness, and only in the bins that it reaches.
        shape, reached = np.nonzero(shapes > _NEGLIGIBLE)
        own, gains = _SIZES[:, None] * deviation * shapes[shape, reached], np.zeros((len(_SIZES), len(shape)))
        usual = np.median(modelled[:, end + 1 :], axis=0)
        for noisy, noise in looks:
            gap = (noisy[end + 1 :] - usual)[reached]
            gains += log_likelihood(gap - own, _widened(noise, own), family) - log_likelihood(gap, noise, family)
        by_shape = np.zeros((len(_SIZES), len(shapes)))
        by_shape[:, 1:] = np.add.reduceat(gains, np.searchsorted(shape, np.arange(1, len(shapes))), axis=1)
        self._evidence = np.log(prior) + by_shape[_SIZES.searchsorted(sizes), self._shape]

    def weighed(self, checks: Sequence[CountAbove]) -> Overruled:
        # Samples that have as many people above each check are weighed once, and so are such groups.
        above = np.array([self._modelled[:, each.edge + 1 :].sum(axis=1) for each in checks])
        _, first, kind, copies = np.unique(
            above, return_index=True, return_inverse=True, return_counts=True, axis=1 if len(checks) > 1 else None
        )
        kind, evidence = kind.ravel(), self._evidence
        for own, (edge, people, deviation) in zip(above[:, first], checks, strict=True):
            hidden = self._shapes[:, edge + 1 :].sum(axis=1).round(6)[self._shape] * self._people
            distinct, which = np.unique(hidden, return_inverse=True)
            expected = own[:, None] + distinct
            fit = log_likelihood(people - expected, _widened(deviation, expected), self._family)
            evidence = evidence + fit.take(which, axis=1)
        chance = np.exp(np.maximum(evidence - evidence.max(), -200))
        chance /= (copies @ chance).sum()
        doubt = copies @ (chance * (expected > _DOUBTFUL_SIZE * self._deviation).take(which, axis=1))
        # Evenly spaced draws integrate the posterior with the least scatter.
        running, draws = np.append(0, np.cumsum(copies @ chance)), (np.arange(SAMPLES) + 0.5) / SAMPLES
        group = running.searchsorted(draws) - 1
        within = np.cumsum(chance[:, group][kind], axis=0)
        sample = np.minimum(np.sum(within < draws - running[group], axis=0), len(kind) - 1)
        counts = self._modelled[sample] + self._shapes[self._shape[group]] * self._people[group, None]
        return Overruled(counts, float(doubt.sum()))


@cache
def _groups(bins: int) -> tuple[Floats, Ints, Floats, Floats]:
    """The shapes over so many bins; and each possible group's shape, size and prior chance. The first is empty."""
    distance = np.arange(1, bins + 1)
    centre, width, size = (each.ravel() for each in np.meshgrid(distance[:50], _WIDTHS, _SIZES, indexing="ij"))
    is_large = size >= _VISIBLE_SIZE
    is_near = ~is_large & (centre <= _NEAR_BINS) & (width < _NEAR_BINS)
    prior = np.where(is_near, 1.0, np.exp(-centre / _USUAL_DISTANCE) * is_large / np.sqrt(size))
    for kind, chance in ((is_near, _NEAR_CHANCE), (is_large, _FAR_CHANCE)):
        prior[kind] *= chance / (prior[kind].sum() or 1)
    shapes = np.exp(-(((distance - centre[:: len(_SIZES), None]) / width[:: len(_SIZES), None]) ** 2) / 2)
    shapes, possible = np.pad(shapes / shapes.sum(axis=1, keepdims=True), ((1, 0), (0, 0))), np.flatnonzero(prior)
    shape, chances = (
        np.append(0, possible // len(_SIZES) + 1),
        np.append(1 - _NEAR_CHANCE - _FAR_CHANCE, prior[possible]),
    )
    return shapes, shape, np.append(0, size[possible]), chances


def _widened(deviation: float, expected: Floats) -> Floats:
    """The listed groups are only near the true one."""
    widened: Floats = np.sqrt(deviation**2 + (expected / 6) ** 2)
    return widened
