"""Exact questions about standard exponential variables, which are never rounded to a number.

A variable is E = -ln U, where U is a uniform real whose binary digits are drawn only as needed. The first 32 digits
put E in a narrow interval of floats, which answers nearly every question. Otherwise more digits are drawn, and the
answer is found in rational arithmetic. Either way it is the answer for the real number E.

The floats rely only on IEEE 754 arithmetic, never on the accuracy of a maths library.
"""

from collections.abc import Callable, Iterator
from decimal import ROUND_HALF_EVEN, Context
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from plb_engine.noise.entropy import Entropy, Integers

Floats = NDArray[np.float64]

PREFIX_BITS = 32
# Covers the error of `approximate_log` (2**-30) and of a threshold or quotient (2**-40 * (1 + 64)), with room to spare.
MARGIN = 2.0**-28
# Stands in for anything larger. Each float bound on E is below 64 or infinite, so no answer changes.
HUGE = Fraction(2**100)
LN2 = 0.6931471805599453
_ROOT_HALF = 0.7071067811865476


class Exponentials:
    """Independent variables E = -ln U, with U uniform on (0, 2**-halvings). Each may be asked one question."""

    def __init__(self, entropy: Entropy, size: int, halvings: NDArray[np.int64] | int = 0) -> None:
        self._entropy = entropy
        self._prefixes = entropy.bits(size, PREFIX_BITS)
        self._widths = np.broadcast_to(PREFIX_BITS + halvings, size)
        prefixes = self._prefixes.astype(np.float64)
        # prefix <= U * 2**width < prefix + 1, and ln(prefix + 1) - ln(prefix) <= 1 / prefix.
        self._low = ((PREFIX_BITS + halvings) * LN2 - MARGIN) - approximate_log(prefixes + 1)
        with np.errstate(divide="ignore"):
            self._high = self._low + (1 / prefixes + 2 * MARGIN)

    def exceed(self, estimates: Floats, threshold_at: Callable[[int], Fraction]) -> NDArray[np.bool_]:
        """Whether E > x, which has probability min(1, 2**halvings * exp(-x)).

        `threshold_at(i)` is the exact x. Its estimate is within 2**-40 * (1 + x) of it, unless both are above 64.
        """
        outcomes = self._low > estimates
        for index in np.flatnonzero(~outcomes & (self._high >= estimates)).tolist():
            threshold = threshold_at(index)
            outcomes[index] = next(
                low > threshold for low, high in self._narrowing(index) if not low <= threshold <= high
            )
        return outcomes

    def floor_divide(self, step: Fraction) -> NDArray[np.int64]:
        """floor(E / step), which is geometric: P(k) is proportional to exp(-k * step). The step is not tiny."""
        inverse = 1 / float(min(step, HUGE))
        quotients = np.floor(np.maximum(self._low, 0) * inverse)
        undecided = np.flatnonzero(self._high * inverse >= quotients + 1)
        counts: NDArray[np.int64] = quotients.astype(np.int64)
        for index in undecided.tolist():
            counts[index] = next(low // step for low, high in self._narrowing(index) if low // step == high // step)
        return counts

    def _narrowing(self, index: int) -> Iterator[tuple[Fraction, Fraction]]:
        """Ever tighter rational bounds on one variable."""
        prefix, width = int(self._prefixes[index]), int(self._widths[index])
        while True:
            prefix = prefix << PREFIX_BITS | int(self._entropy.bits(1, PREFIX_BITS)[0])
            width += PREFIX_BITS
            if prefix:
                low, high = log_bounds(Fraction(prefix, 1 << width), digits=width // 3)
                yield -high - Fraction(1, prefix), -low


def approximate_log(values: Floats) -> Floats:
    """ln of floats in [1, 2**64], within 2**-30.

    With value = m * 2**e and s = (m - sqrt(1/2)) / (m + sqrt(1/2)), the logarithm is (e - 1/2) ln 2 + 2 atanh(s).
    As |s| < 0.1716, the series after s**9 adds under 7.2e-10, and all the roundings under 1e-13.
    """
    mantissas, exponents = np.frexp(values)
    s = (mantissas - _ROOT_HALF) / (mantissas + _ROOT_HALF)
    square = s * s
    series = square * (2 / 9)
    for coefficient in (2 / 7, 2 / 5, 2 / 3):
        series += coefficient
        series *= square
    logarithms: Floats = (exponents - 0.5) * LN2 + s * (2 + series)
    return logarithms


def log_bounds(value: Fraction, digits: int) -> tuple[Fraction, Fraction]:
    """Rationals on either side of ln(value), good to about `digits` digits.

    `decimal` rounds both the quotient and its logarithm correctly, each to a relative 10**(1 - digits) / 2.
    """
    context = Context(prec=digits, rounding=ROUND_HALF_EVEN, traps=[])
    estimate = Fraction(context.ln(context.divide(value.numerator, value.denominator)))
    error = (1 + abs(estimate)) / 10 ** (digits - 1)
    return estimate - error, estimate + error


def approximate_product(values: Integers, factor: Fraction) -> Floats:
    """values * factor, for non-negative integers, to within three roundings. Products past HUGE may stop there."""
    factor = min(factor, HUGE)
    if values.dtype == object:
        return np.asarray(values * factor.numerator / factor.denominator, dtype=np.float64)
    return values.astype(np.float64) * float(factor)
