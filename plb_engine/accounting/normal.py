"""The standard normal tail, in forms that neither underflow nor cancel."""

import math

_LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2
_FAR_TAIL = 5.0


def tail(x: float) -> float:
    """P(Z >= x)."""
    return math.erfc(x / math.sqrt(2)) / 2


def log_density(x: float) -> float:
    return -x * x / 2 - _LOG_SQRT_TWO_PI


def log_tail(x: float) -> float:
    return math.log(tail(x)) if x < _FAR_TAIL else log_density(x) + math.log(mills_ratio(x))


def log_odds(x: float) -> float:
    """ln(Phi(x) / Phi(-x)), for x >= 0."""
    return 2 * math.atanh(math.erf(x / math.sqrt(2))) if x < 1 else math.log1p(-tail(x)) - log_tail(x)


def mills_ratio(x: float) -> float:
    """The tail divided by the density."""
    return tail(x) * math.exp(-log_density(x)) if x < _FAR_TAIL else 1 / (x + _continued_fraction(x))


def mills_decline(x: float) -> float:
    """Minus the derivative of the Mills ratio."""
    return 1 - x * mills_ratio(x) if x < _FAR_TAIL else _continued_fraction(x) * mills_ratio(x)


def _continued_fraction(x: float) -> float:
    """Laplace's 1 / (x + 2 / (x + 3 / ...)), which has converged to float precision in the far tail."""
    value = 0.0
    for depth in range(32, 0, -1):
        value = depth / (x + value)
    return value
