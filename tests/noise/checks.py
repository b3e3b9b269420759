"""Shared tools: a chi-square test, and entropy that plays a script."""

import mpmath
import numpy as np
from scipy import stats

from plb_engine.noise.entropy import Entropy

# Far below one in a million, to allow for the number of tests and for the chi-square approximation.
SIGNIFICANCE = 1e-10
MIN_EXPECTED = 50


def assert_fits(outcomes, probabilities):
    """Outcomes 0, 1, ... follow these probabilities. Rare outcomes are pooled, and impossible ones never occur."""
    probabilities = np.asarray(probabilities, dtype=float)
    observed = np.bincount(np.asarray(outcomes, dtype=np.int64), minlength=len(probabilities))
    expected = probabilities / probabilities.sum() * len(outcomes)
    assert len(observed) == len(expected)
    assert not observed[expected == 0].any()
    order = np.argsort(expected)
    pooled = max(np.sum(expected < MIN_EXPECTED), np.searchsorted(np.cumsum(expected[order]), MIN_EXPECTED) + 1)
    bins = [0, *range(pooled, len(order))]
    assert len(bins) > 1
    assert (
        stats.chisquare(*(np.add.reduceat(counts[order], bins) for counts in (observed, expected))).pvalue
        > SIGNIFICANCE
    )


class Script(Entropy):
    """Gives the listed integers, one for each read, and fails when they run out."""

    def __init__(self, *draws):
        self.draws = list(draws)

    def read(self, count):
        return self.draws.pop(0).to_bytes(count, "little")


def digits_beside_exp(exponent, side, *, halvings=0, words=8):
    """The 32-bit digits of a uniform just below (side -1) or just above (side 1) 2**halvings * exp(-exponent)."""
    with mpmath.workprec(32 * words + 64):
        boundary = mpmath.exp(-mpmath.mpf(exponent.numerator) / exponent.denominator)
        uniform = int(mpmath.ldexp(boundary, 32 * words + halvings)) + 2 * side
    return [uniform >> 32 * place & 0xFFFFFFFF for place in reversed(range(words))] + [2**31]
