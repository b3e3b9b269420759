import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from plb_engine.accounting import exact
from plb_engine.errors import InputError


@pytest.mark.parametrize(
    "tenth", [0.1, "0.1", " 1e-1 ", Decimal("0.1"), Fraction(1, 10), np.float64(0.1), np.float32(0.1)]
)
def test_a_number_is_the_decimal_written(tenth):
    assert exact.exact(tenth, "epsilon") == Fraction(1, 10)


@pytest.mark.parametrize(
    "value",
    [
        True,
        np.True_,
        None,
        [1],
        1j,
        "",
        "one",
        "nan",
        math.nan,
        math.inf,
        Decimal("sNaN"),
        "1e999999999",
        10**400,
        0,
        -1,
    ],
)
def test_what_is_not_a_positive_number_is_refused_by_name(value):
    with pytest.raises(InputError, match=r"budget\.epsilon") as refusal:
        exact.positive(value, "budget.epsilon")
    assert refusal.value.code == "bad-epsilon"


@pytest.mark.parametrize("value", [1, 1.5, -1e-9])
def test_a_delta_is_from_zero_to_below_one(value):
    with pytest.raises(InputError):
        exact.probability(value, "delta")


@given(st.fractions(min_value=0, max_value=10**12))
@example(Fraction("1e-400"))
@example(Fraction("7.2e-324"))
@example(Fraction("9.345e-324"))
def test_rounding_goes_the_way_that_its_name_says(value):
    assert exact.float_rounded_down(value) <= value <= exact.float_rounded_up(value)
    assert exact.float_rounded_up(value) <= math.nextafter(exact.float_rounded_down(value), math.inf)
    assert exact.digits_rounded_down(value) <= value <= exact.digits_rounded_up(value)
    assert Fraction(repr(exact.printed_rounded_down(value))) <= value <= Fraction(repr(exact.printed_rounded_up(value)))
    assert value <= exact.sqrt_rounded_up(value) ** 2 <= value * (1 + Fraction(1, 2**60))


@pytest.mark.parametrize("text", ["0", "1e-6", "0.3", "100", "1000000", "2.5e-300", "1e30"])
def test_small_and_large_numbers_stay_readable(text):
    assert exact.readable(Fraction(text)) == text


def test_a_cost_never_reads_as_less_nor_a_remainder_as_more():
    third = Fraction(1, 3 * 10**6)
    assert exact.at_most(third) == exact.at_most(exact.printed_rounded_up(third)) == "3.33334e-7"
    assert exact.at_least(2 * third) == exact.at_least(exact.printed_rounded_down(2 * third)) == "6.66666e-7"
    assert (exact.at_most(0.1), exact.at_least(0.3)) == ("0.1", "0.3")
