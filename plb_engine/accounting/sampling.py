"""Amplification by Poisson sampling, when neighbours add or remove a unit.

An (epsilon, delta)-DP mechanism run on a fresh, secret sample of rate q is
(ln(1 + q (e^epsilon - 1)), q delta)-DP, and no better in general (Balle, Barthe and Gaboardi 2018, Theorem 8).
"""

import math
from fractions import Fraction

from plb_engine.accounting.exact import digits_rounded_down, float_rounded_down
from plb_engine.accounting.search import MARGIN


def scaled_epsilon(epsilon: float, rate: float) -> float:
    """ln(1 + rate (e^epsilon - 1)). A rate of 1 / q undoes a rate of q."""
    if epsilon < 700 and math.isfinite(growth := rate * math.expm1(epsilon)):
        return math.log1p(growth)
    return epsilon + math.log(rate + (1 - rate) * math.exp(-epsilon))


def before_sampling(epsilon: Fraction, delta: Fraction, probability: Fraction) -> tuple[Fraction, Fraction]:
    """The most that a mechanism may spend on the sample for the whole to be (epsilon, delta)-DP, rounded down."""
    allowed = scaled_epsilon(float_rounded_down(epsilon), float_rounded_down(1 / probability))
    largest_delta = max(delta, Fraction(1, 2))
    return max(epsilon, digits_rounded_down(allowed * (1 - MARGIN))), min(delta / probability, largest_delta)
