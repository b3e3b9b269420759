"""Gaussian differential privacy: conversions between mu and other guarantees, each rounded to the safe side.

A mechanism is mu-GDP if neighbours are no easier to tell apart than N(0, 1) and N(mu, 1) (Dong, Roth and Su 2022).
Gaussian noise has mu = sensitivity / sigma, and mu squared adds up under composition.
"""

import math
from fractions import Fraction
from functools import lru_cache

from plb_engine.accounting import normal
from plb_engine.accounting.exact import (
    digits_rounded_down,
    digits_rounded_up,
    float_rounded_down,
    float_rounded_up,
    natural_log,
    sqrt_rounded_up,
)
from plb_engine.accounting.search import MARGIN, boundary
from plb_engine.errors import InputError

# A discrete Gaussian of variance sigma^2 + 4 matches a rounded continuous one of variance sigma^2 to a factor of
# 1 +/- eta a value. N values add 2 N eta to epsilon, and multiply delta by (1 + eta)^N, which MARGIN covers.
_ETA = Fraction(11, 10**35)
_DISCRETE_EPSILON = 2 * 2**40 * _ETA
_SMALLEST_EPSILON = Fraction(1, 10**20)


@lru_cache(maxsize=1024)
def largest_mu_squared(epsilon: Fraction, delta: Fraction) -> Fraction:
    """The most mu squared that is (epsilon, delta)-DP, rounded down, allowing for 2^40 discrete draws."""
    if not 0 < delta < 1:
        raise InputError("Gaussian noise needs a delta above 0 and below 1.", fix="Try delta 1e-6.", code="bad-delta")
    if epsilon < _SMALLEST_EPSILON:
        raise InputError("Gaussian noise needs an epsilon of at least 1e-20.", fix="Raise it.", code="bad-epsilon")
    allowed, target = float_rounded_down(epsilon - _DISCRETE_EPSILON), natural_log(delta) - MARGIN
    mu, _ = boundary(lambda mu: log_delta(allowed, mu) <= target)
    return digits_rounded_down(Fraction(mu * (1 - MARGIN)) ** 2)


def gaussian_epsilon(mu_squared: Fraction, delta: Fraction) -> Fraction:
    """The least epsilon at which mu-GDP gives this positive delta, rounded up."""
    if not mu_squared:
        return Fraction(0)
    mu, target = mu_rounded_up(mu_squared) * (1 + MARGIN / 2), natural_log(delta) - MARGIN / 2
    if log_delta(0.0, mu) <= target:
        return _DISCRETE_EPSILON
    _, epsilon = boundary(lambda epsilon: log_delta(epsilon, mu) > target, high=1.7e308)
    return digits_rounded_up(Fraction(epsilon) + _DISCRETE_EPSILON)


def log_delta(epsilon: float, mu: float) -> float:
    """ln(Phi(-a) - e^epsilon Phi(-a - mu)) with a = epsilon / mu - mu / 2 (Balle and Wang 2018, Theorem 8).

    With R the Mills ratio, the difference equals density(a) * (R(a) - R(a + mu)), which never forms e^epsilon.
    """
    a = epsilon / mu - mu / 2
    if a > 1e3:
        return -math.inf
    if a < -1:
        return math.log(normal.tail(a) - math.exp(normal.log_density(a)) * normal.mills_ratio(a + mu))
    if mu > max(a, 1) / 100:
        return normal.log_density(a) + math.log(normal.mills_ratio(a) - normal.mills_ratio(a + mu))
    # The two ratios would cancel, so integrate the slope between them. Simpson's rule errs high on this function.
    slope = (normal.mills_decline(a) + 4 * normal.mills_decline(a + mu / 2) + normal.mills_decline(a + mu)) / 6
    return normal.log_density(a) + math.log(mu) + math.log(slope)


def exponential_epsilon(mu_squared: Fraction) -> Fraction:
    """The widest range of privacy loss that is mu-GDP, rounded down: 2 ln(Phi(mu/2) / Phi(-mu/2)).

    Claim: a mechanism whose loss on any two neighbours lies in some interval of this width is mu-GDP.
    Why: the worst such mechanism has two outputs, one at each end, so its trade-off curve has a single corner. The
    error rates there, Phi(-x) and Phi(-y), satisfy h(x) + h(y) = width, where h is `normal.log_odds`. The slope of h
    is even and grows with |x|, so x + y is largest at x = y, where it is mu. Every corner is thus on or above the
    Gaussian curve, and so are the two chords, as that curve is convex.
    Checked by: test_every_bounded_range_pair_is_within_mu.
    """
    mu = math.sqrt(float_rounded_down(mu_squared))
    return digits_rounded_down(2 * normal.log_odds(mu / 2) * (1 - MARGIN))


@lru_cache(maxsize=1024)
def pure_mu_squared(epsilon: Fraction) -> Fraction:
    """What pure epsilon-DP costs, rounded up: mu = 2 Phi^-1(e^epsilon / (1 + e^epsilon))."""
    if not epsilon:
        return Fraction(0)
    target = float_rounded_up(epsilon)
    _, mu = boundary(lambda mu: normal.log_odds(mu / 2) < target)
    return digits_rounded_up(Fraction(mu * (1 + MARGIN)) ** 2)


def mu_rounded_up(mu_squared: Fraction) -> float:
    return float_rounded_up(sqrt_rounded_up(mu_squared))
