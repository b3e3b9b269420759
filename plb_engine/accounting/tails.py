"""Cutoffs that discrete noise reaches only rarely. Each tail includes the mass exactly at the cutoff."""

import math
from fractions import Fraction

from plb_engine.accounting import normal
from plb_engine.accounting.exact import float_rounded_up, natural_log, sqrt_rounded_up
from plb_engine.accounting.search import MARGIN, boundary

_LARGEST_SUMMED_VARIANCE = 400


def laplace_tail_cutoff(scale: Fraction, probability: Fraction) -> int:
    """The least t >= 1 with P(noise >= t) <= probability. That tail is e^(-t / scale) / (1 + e^(-1 / scale))."""
    decay = math.exp(-float_rounded_up(1 / scale))
    scales = -natural_log(probability) * (1 + MARGIN) - math.log1p(decay)
    return max(1, math.ceil(scale * Fraction(scales)))


def gaussian_tail_cutoff(variance: Fraction, probability: Fraction) -> int:
    """A t >= 1 with P(noise >= t) <= probability, for weights exp(-k^2 / (2 variance)): the least, or very nearly."""
    target = natural_log(probability) - MARGIN
    cutoff = _cutoff_from_integral(variance, target)
    if variance <= _LARGEST_SUMMED_VARIANCE:
        rate = float(min(1 / (2 * variance), Fraction(10**9)))
        while cutoff > 1 and _summed_log_tail(cutoff - 1, rate) <= target:
            cutoff -= 1
    return cutoff


def _cutoff_from_integral(variance: Fraction, target: float) -> int:
    """Bound the discrete tail by the continuous one.

    The weights total at least sigma sqrt(2 pi), by Poisson summation. Each weight is at most the integral over the
    step before it and, where the curve is convex (beyond sigma), over the step centred on it.
    """
    _, sigmas = boundary(lambda x: normal.log_tail(x) > target, low=1e-9, high=1e9)
    offset = Fraction(1, 2) if sigmas >= 1 else 1
    return math.ceil(sqrt_rounded_up(variance) * Fraction(sigmas) + offset)


def _summed_log_tail(cutoff: int, rate: float) -> float:
    """Terms beyond `reach` are below e^-50 of the first, far inside the margin."""
    reach = math.ceil(math.sqrt(50 / rate)) + 1
    total = math.fsum(math.exp(-rate * k * k) for k in range(-reach, reach + 1))
    relative_tail = math.fsum(math.exp(-rate * k * (k + 2 * cutoff)) for k in range(reach + 1))
    return -rate * cutoff * cutoff + math.log(relative_tail / total)
