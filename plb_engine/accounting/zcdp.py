"""Zero-concentrated DP: Renyi divergence at most rho * alpha at every order alpha."""

import math
from fractions import Fraction
from functools import lru_cache

from plb_engine.accounting.exact import (
    digits_rounded_down,
    digits_rounded_up,
    float_rounded_down,
    float_rounded_up,
    natural_log,
)
from plb_engine.accounting.search import MARGIN, boundary


def zcdp_epsilon(rho: Fraction, delta: Fraction) -> Fraction:
    """The epsilon that rho-zCDP gives at this positive delta, rounded up (Canonne, Kamath, Steinke 2020, Cor. 13)."""
    if not rho:
        return Fraction(0)
    rate, surprise = float_rounded_up(rho), -natural_log(delta)
    excess, _ = boundary(lambda excess: _rho_best_served(excess, surprise) > rate)
    return digits_rounded_up(max(Fraction(0), (1 + Fraction(excess)) * rho + Fraction(_overhead(excess, surprise))))


@lru_cache(maxsize=1024)
def largest_rho(epsilon: Fraction, delta: Fraction) -> Fraction:
    """The most rho that is (epsilon, delta)-DP, rounded down. It rests on one order, which these two alone fix."""
    allowed, surprise = float_rounded_down(epsilon), -natural_log(delta)

    def overshoots(excess: float) -> bool:
        return (1 + excess) * _rho_best_served(excess, surprise) + _overhead(excess, surprise) > allowed

    excess, _ = boundary(overshoots, low=1e-200)
    rho = (epsilon - Fraction(_overhead(excess, surprise))) / (1 + Fraction(excess))
    return digits_rounded_down(max(Fraction(0), rho * Fraction(1 - MARGIN)))


def _rho_best_served(excess: float, surprise: float) -> float:
    """The rho for which the order 1 + excess gives the least epsilon. `surprise` is ln(1 / delta)."""
    return (surprise - math.log1p(excess)) / excess / excess


def _overhead(excess: float, surprise: float) -> float:
    """Epsilon less the Renyi divergence at the order 1 + excess, rounded up. Any order gives a valid bound."""
    gain = math.log1p(excess) / excess + math.log1p(1 / excess)
    return surprise / excess * (1 + MARGIN) - gain * (1 - MARGIN)
