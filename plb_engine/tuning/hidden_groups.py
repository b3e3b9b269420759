"""Let noisy counts of the people above some lengths overrule a model of the histogram. This is post-processing.

Eighty people over eight bins are invisible in each, so a model of the bins ends the tail too soon. Their number is
plain to see. So each modelled histogram may hide one more group beyond its end, and all are weighed by the counts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plb_engine.accounting.spend import Family
from plb_engine.execution.grid import Floats
from plb_engine.tuning.tail_model import SAMPLES, log_likelihood

_WIDTHS = np.array([0.3, 1.5, 4.0])  # in bins, of which ten make a decade
_SIZES = np.array([0.4, 0.8, 1.5, 2.5, 3.5, 5, 7, 10, 15, 22, 33, 50])  # in deviations of a count
_NEAR_BINS, _VISIBLE_SIZE = 3, 2.5
"""A handful of people could be anywhere, and no private method can tell. They are allowed for within a doubling."""
_DOUBTFUL_SIZE = 2.2
_NEAR_CHANCE, _FAR_CHANCE = 0.25, 0.15
_USUAL_DISTANCE = 7.0  # bins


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


def with_hidden_groups(
    modelled: Floats, end: int, looks: Sequence[tuple[Floats, float]], checks: Sequence[CountAbove], family: Family
) -> Overruled:
    """`modelled` is [sample, bin], and has next to nobody after the bin `end`."""
    groups, prior = _groups(modelled.shape[1], end, checks[0].deviation)
    evidence, usual = np.log(prior), np.median(modelled, axis=0)
    for noisy, deviation in looks:
        own, gap = groups[:, end + 1 :], (noisy - usual)[end + 1 :]
        evidence = evidence + log_likelihood(gap - own, _widened(deviation, own), family).sum(axis=1)
    evidence = np.tile(evidence, (len(modelled), 1))
    for edge, people, deviation in checks:
        expected = modelled[:, edge + 1 :].sum(axis=1)[:, None] + groups[:, edge + 1 :].sum(axis=1)
        evidence += log_likelihood(people - expected, _widened(deviation, expected), family)
    chance = np.exp(evidence - evidence.max())
    chance /= chance.sum()
    # Evenly spaced draws integrate the posterior with the least scatter.
    drawn = np.cumsum(chance.T).searchsorted((np.arange(SAMPLES) + 0.5) / SAMPLES)
    group, sample = np.divmod(drawn, len(modelled))
    return Overruled(
        modelled[sample] + groups[group], float(chance[expected > _DOUBTFUL_SIZE * checks[0].deviation].sum())
    )


def _groups(bins: int, end: int, deviation: float) -> tuple[Floats, Floats]:
    """Each possible group as [group, bin], with its prior chance. The first is empty."""
    distance = np.arange(1, bins - end)
    centre, width, size = (each.ravel() for each in np.meshgrid(distance[:50], _WIDTHS, _SIZES, indexing="ij"))
    is_large = size >= _VISIBLE_SIZE
    is_near = ~is_large & (centre <= _NEAR_BINS) & (width < _NEAR_BINS)
    prior = np.where(is_near, 1.0, np.exp(-centre / _USUAL_DISTANCE) * is_large / np.sqrt(size))
    for kind, chance in ((is_near, _NEAR_CHANCE), (is_large, _FAR_CHANCE)):
        prior[kind] *= chance / (prior[kind].sum() or 1)
    centre, width, size, prior = (each[prior > 0] for each in (centre, width, size, prior))
    shapes = np.exp(-(((distance - centre[:, None]) / width[:, None]) ** 2) / 2)
    groups = np.pad(shapes / shapes.sum(axis=1, keepdims=True) * size[:, None] * deviation, ((1, 0), (end + 1, 0)))
    return groups, np.append(1 - _NEAR_CHANCE - _FAR_CHANCE, prior)


def _widened(deviation: float, expected: Floats) -> Floats:
    """The listed groups are only near the true one."""
    widened: Floats = np.sqrt(deviation**2 + (expected / 6) ** 2)
    return widened
