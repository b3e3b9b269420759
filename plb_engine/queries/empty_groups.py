"""Which of a noisy table's public keys have no rows. It is told from noisy counts, so it is post-processing."""

import math

import numpy as np

from plb_engine.execution.grid import Flags
from plb_engine.queries.estimates import Estimate

_LIKELY, _SURE = 1.5, 2.5
"""How far from zero a count must be for its group to have rows, in radii of its interval."""


def likely_groups(counts: Estimate) -> tuple[Flags, Flags]:
    """The groups that are taken to have rows; and those under the other reading, which intervals also allow for.

    Groups near zero are taken as empty only if the rest stand far off, and they hold nothing even when added up.
    """
    raw = counts.unadjusted or counts
    value, radius = raw.value, raw.high - raw.value
    is_sure, every = value > np.maximum(_SURE * radius, 0.5), np.ones(len(value), np.bool_)
    if np.all(_SURE * radius[~is_sure] < 0.5):
        return is_sure, is_sure
    is_likely = value > _LIKELY * radius
    usual = np.median(value[is_likely]) if is_likely.any() else 0
    is_low = ~is_sure & (value < usual / 2)
    is_nothing = value[is_low].sum() < _LIKELY * np.sqrt(np.sum(radius[is_low] ** 2))
    if is_nothing and usual > _SURE * np.median(radius[is_low]):
        return ~is_low, every
    empty = 2 * np.count_nonzero(value <= 0)  # Half of the empty groups come out below zero.
    most_empty = min(empty + 3 * math.sqrt(empty + 1), len(value) - 1)
    return every, is_sure | (value.argsort().argsort() >= most_empty)
