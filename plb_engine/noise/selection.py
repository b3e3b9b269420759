"""The exact exponential mechanism, for many independent choices among runs of equally good candidates.

A candidate's weight is exp(-x), where x is the rate times its penalty above the best of its choice. It is proposed with
the integer weight 2**(30 - h), for an h in 0..30 with 2**-h >= exp(-x), and kept with probability 2**h * exp(-x).
The product is proportional to exp(-x), so every candidate has its exact probability, however small.

Below the cap, 2**-h is at most about twice exp(-x). Candidates at the cap weigh at most 2**24 together, against 2**30
for the best one. So nearly half of all proposals are kept whatever the weights, and the expected time is linear.
"""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from plb_engine.errors import InputError
from plb_engine.noise.entropy import Entropy
from plb_engine.noise.exponential import LN2, Exponentials, approximate_product

Int64s = NDArray[np.int64]

MAX_CANDIDATES = 2**24
_MAX_HALVINGS = 30
# Just under 1 / ln 2, so that no rounding can make a proposal lighter than its candidate.
_HALVINGS_PER_UNIT = (1 - 2.0**-40) / LN2


def choose(entropy: Entropy, penalties: Int64s, lengths: Int64s, starts: Int64s, rate: Fraction) -> Int64s:
    """For each choice, the position of the drawn candidate among that choice's candidates."""
    if len(starts) == 0:
        return np.empty(0, dtype=np.int64)
    ends = np.append(starts[1:], len(lengths))
    _check_runs(penalties, lengths, starts, ends)
    runs = _draw_runs(entropy, _gaps(penalties, lengths, starts, ends), lengths, starts, ends, rate)
    candidates_before = _totals_before(lengths)
    return (candidates_before[runs] - candidates_before[starts]).astype(np.int64) + entropy.below(lengths[runs])


def _check_runs(penalties: Int64s, lengths: Int64s, starts: Int64s, ends: Int64s) -> None:
    if len(penalties) != len(lengths) or starts[0] != 0 or (ends <= starts).any():
        raise InputError("Each choice needs its own runs, and each run one penalty and one length.")
    sizes = np.add.reduceat(lengths, starts)
    if lengths.min() < 0 or sizes.min() < 1 or max(lengths.max(), sizes.max()) > MAX_CANDIDATES:
        raise InputError(f"A choice needs from 1 to {MAX_CANDIDATES:,} candidates.")


def _gaps(penalties: Int64s, lengths: Int64s, starts: Int64s, ends: Int64s) -> NDArray[np.uint64]:
    """Each penalty above the best of its choice. Unsigned, as the difference of two int64s may need all 64 bits."""
    occupied = np.where(lengths > 0, penalties, np.iinfo(np.int64).max)
    best = np.repeat(np.minimum.reduceat(occupied, starts), ends - starts)
    return occupied.view(np.uint64) - best.view(np.uint64)


def _draw_runs(
    entropy: Entropy, gaps: NDArray[np.uint64], lengths: Int64s, starts: Int64s, ends: Int64s, rate: Fraction
) -> Int64s:
    """One run for each choice, with probability proportional to length * exp(-rate * gap)."""
    exponents = approximate_product(gaps, rate)
    halvings = np.minimum(exponents * _HALVINGS_PER_UNIT, _MAX_HALVINGS).astype(np.int64)
    weight_before = _totals_before(lengths << (_MAX_HALVINGS - halvings))

    def accept(runs: Int64s) -> NDArray[np.bool_]:
        variables = Exponentials(entropy, len(runs), halvings[runs])
        return variables.exceed(exponents[runs], lambda i: int(gaps[runs[i]]) * rate)

    chosen = np.empty(len(starts), dtype=np.int64)
    pending = np.arange(len(starts))
    while len(pending):
        chosen[pending] = _propose(entropy, weight_before, starts[pending], ends[pending])
        pending = pending[~accept(chosen[pending])]
    return chosen


def _totals_before(values: Int64s) -> NDArray[np.uint64]:
    """Running totals from 0, modulo 2**64. Differences within a choice are at most 2**54, so they are exact."""
    totals = np.zeros(len(values) + 1, dtype=np.uint64)
    np.cumsum(values.view(np.uint64), out=totals[1:])
    return totals


def _propose(entropy: Entropy, weight_before: NDArray[np.uint64], starts: Int64s, ends: Int64s) -> Int64s:
    """One run in each range, by integer weight. Running totals may wrap, so each range is bisected on its own."""
    bases = weight_before[starts]
    targets = entropy.below((weight_before[ends] - bases).astype(np.int64)).view(np.uint64)
    low, high = starts.copy(), ends.copy()
    active = np.arange(len(starts))
    while len(active := active[high[active] - low[active] > 1]):
        middle = (low[active] + high[active]) // 2
        reached = weight_before[middle] - bases[active] <= targets[active]
        low[active[reached]] = middle[reached]
        high[active[~reached]] = middle[~reached]
    return low
