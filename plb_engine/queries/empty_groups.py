"""Which of a noisy table's public keys have no rows. It is told from noisy counts, so it is post-processing."""

import numpy as np

from plb_engine.execution.grid import Flags
from plb_engine.queries.estimates import Estimate

_RADII = 2.5
"""A count within so many of its interval's radii from zero may be that of an empty group."""
_GAP = 3
"""How many times that the usual group must be, for those near zero to be of another kind."""


def likely_groups(counts: Estimate) -> tuple[Flags, Flags]:
    """The groups that are taken to have rows; and those under the other reading, which intervals also allow for.

    Groups near zero are taken as empty only if the rest stand far off, and they hold nothing even when added up.
    """
    raw = counts.unadjusted or counts
    radius = raw.high - raw.value
    near = np.maximum(_RADII * radius, 0.5)
    is_clear, every = raw.value > near, np.ones(len(near), np.bool_)
    if is_clear.all() or not is_clear.any():
        return every, every
    noise = np.sqrt(np.sum(radius[~is_clear] ** 2))
    if _RADII * radius[~is_clear].max() < 0.5:
        return is_clear, is_clear
    is_apart = np.median(raw.value[is_clear]) > _GAP * np.median(near[~is_clear])
    return (is_clear, every) if is_apart and raw.value[~is_clear].sum() < 1.5 * noise else (every, is_clear)
