"""The sampling core of the snapping mechanism (Mironov 2012, section 5.2).

Its theorem needs a uniform over all doubles in (0, 1), each weighted by its spacing, and a correctly rounded logarithm.
A 53-bit uniform would cut the tails off at 36.7, and maths libraries do not promise correct rounding.
"""

from fractions import Fraction
from functools import cache

import numpy as np

from plb_engine.noise.entropy import Entropy
from plb_engine.noise.exponential import Floats, log_bounds

_MANTISSA_BITS = 52
_EXPONENT_OF_HALF = 1022
_ZERO_RUN_BITS = 32
# The logarithm is tabulated at multiples of 1 / _KNOTS from 1/2 to 1.
_KNOTS = 256
# Multiples of 1 / _HEAD_GRID below 2**13 add exactly.
_HEAD_GRID = 2**40
# The tail is below 2**-16.9 and takes about eight roundings of 2**-53 each; the series is cut at 2**-83.
_TAIL_MARGIN = 2.0**-65


def signed_log_uniform(entropy: Entropy, size: int) -> Floats:
    """S * LN(U): a fair sign times the correctly rounded logarithm of a uniform double."""
    logarithms = rounded_log(uniform_doubles(entropy, size))
    return np.where(entropy.coins(size), logarithms, -logarithms)


def uniform_doubles(entropy: Entropy, size: int) -> Floats:
    """A uniform real rounded down to a double, given that this is not zero.

    Each leading zero bit of the real lowers the exponent field by one, down to the subnormals at field 0.
    """
    fields = np.full(size, _EXPONENT_OF_HALF, dtype=np.int64)
    pending = np.arange(size)
    while len(pending):
        _, bit_lengths = np.frexp(entropy.bits(len(pending), _ZERO_RUN_BITS))
        fields[pending] -= _ZERO_RUN_BITS - bit_lengths
        pending = pending[(bit_lengths == 0) & (fields[pending] > 0)]
    values: Floats = (np.maximum(fields, 0) << _MANTISSA_BITS | entropy.bits(size, _MANTISSA_BITS)).view(np.float64)
    zeros = np.flatnonzero(values == 0)
    if len(zeros):
        values[zeros] = uniform_doubles(entropy, len(zeros))
    return values


def rounded_log(values: Floats) -> Floats:
    """The double nearest to ln(value), for values in (0, 1).

    Rounding is monotone, so where both ends of the error interval round alike, the true value does too.
    """
    head, tail = _log_in_two_parts(values)
    logarithms = head + (tail - _TAIL_MARGIN)
    for index in np.flatnonzero(logarithms != head + (tail + _TAIL_MARGIN)):
        logarithms[index] = _rounded_log_exactly(Fraction(values[index]))
    return logarithms


def _rounded_log_exactly(value: Fraction, digits: int = 30) -> float:
    """The logarithm is irrational, so enough digits always settle its rounding."""
    low, high = log_bounds(value, digits)
    return float(low) if float(low) == float(high) else _rounded_log_exactly(value, 2 * digits)


def _log_in_two_parts(values: Floats) -> tuple[Floats, Floats]:
    """ln(value) as an exact head and a small tail: value = 2**e * knot * (1 + r), with |r| <= 2**-8."""
    mantissas, exponents = np.frexp(values)
    numerators = np.rint(mantissas * _KNOTS)
    knots = numerators / _KNOTS
    excess = mantissas - knots
    r = excess / knots
    r_head = np.rint(r * _HEAD_GRID) / _HEAD_GRID
    # r_head has 33 bits and a knot has 8, so only the division rounds.
    r_tail = (excess - r_head * knots) / knots
    beyond_linear = r * r * np.polyval([(-1) ** (power + 1) / power for power in range(9, 1, -1)], r)
    heads, tails = _knot_logs()
    rows = numerators.astype(np.int64) - _KNOTS // 2
    # Row 0 holds ln(1/2).
    return heads[rows] - exponents * heads[0] + r_head, (tails[rows] - exponents * tails[0] + r_tail) + beyond_linear


@cache
def _knot_logs() -> tuple[Floats, Floats]:
    """The logarithm of each knot, as a head on the grid and the rest."""
    logarithms = [log_bounds(Fraction(numerator, _KNOTS), 40)[0] for numerator in range(_KNOTS // 2, _KNOTS + 1)]
    heads = [Fraction(round(logarithm * _HEAD_GRID), _HEAD_GRID) for logarithm in logarithms]
    tails = [logarithm - head for logarithm, head in zip(logarithms, heads, strict=True)]
    return np.array(heads, dtype=np.float64), np.array(tails, dtype=np.float64)
