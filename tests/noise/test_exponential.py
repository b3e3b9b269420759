from fractions import Fraction

import mpmath
import numpy as np
import pytest

from noise.checks import Script, digits_beside_exp
from plb_engine.noise.exponential import Exponentials, approximate_log, log_bounds


def test_approximate_log_keeps_its_error_bound():
    powers = 2.0 ** np.arange(1, 65)
    values = np.concatenate([np.geomspace(1, 2.0**64, 1_000_000), powers, np.nextafter(powers, 0)])
    assert np.abs(approximate_log(values) - np.log(values)).max() < 2.0**-30


@pytest.mark.parametrize("value", [Fraction(1, 3), Fraction(1, 2**1074), 1 - Fraction(1, 2**90), Fraction(1)])
@pytest.mark.parametrize("digits", [21, 60])
def test_log_bounds_hold_the_logarithm(value, digits):
    low, high = log_bounds(value, digits)
    with mpmath.workdps(200):
        truth = Fraction(str(mpmath.log(mpmath.mpf(value.numerator) / value.denominator)))
    assert low < truth < high < low + Fraction(10) ** (5 - digits)


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("halvings", [0, 30])
def test_thresholds_are_exact_to_256_bits(side, halvings):
    for excess in [Fraction(1, 10**30), *(Fraction(sevenths, 7) for sevenths in range(1, 1000, 9))]:
        threshold = excess + Fraction(7, 10) * halvings
        script = Script(*digits_beside_exp(threshold, side, halvings=halvings))
        variable = Exponentials(script, 1, np.array([halvings]))
        assert variable.exceed(np.array([float(threshold)]), [threshold].__getitem__).tolist() == [side < 0]


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("step", [Fraction(1, 63), Fraction(2, 7), Fraction(3)])
def test_geometric_steps_are_exact_to_256_bits(side, step):
    for count in range(1, 55):
        script = Script(*digits_beside_exp(count * step, side))
        assert Exponentials(script, 1).floor_divide(step).tolist() == [count - (side > 0)]


def test_the_tail_has_no_end():
    script = Script(*digits_beside_exp(Fraction(1000), -1, words=50))
    assert Exponentials(script, 1).floor_divide(Fraction(1)).tolist() == [1000]
