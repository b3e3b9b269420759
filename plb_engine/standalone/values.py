"""The caller's numbers: checked, and then rounded onto a public grid on which all arithmetic is exact."""

import math
import numbers
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plb_engine.accounting.exact import exact, positive, printed_rounded_up
from plb_engine.errors import InputError
from plb_engine.execution.grid import ONE, Floats
from plb_engine.noise.entropy import MACHINE_BITS, Integers

Numbers = NDArray[Any]
"""Floats, or else fractions where a float would have changed a number."""

# Within these limits, no number of grid steps overflows a float.
_LARGEST_VALUE = 1e150
_SMALLEST_SENSITIVITY, _LARGEST_SENSITIVITY = 1e-90, 1e90
_EXACT_FLOATS = 2**53


def checked_sensitivity(value: object) -> float:
    number = printed_rounded_up(positive(value, "sensitivity"))
    if not _SMALLEST_SENSITIVITY <= number <= _LARGEST_SENSITIVITY:
        raise InputError("sensitivity must be from 1e-90 to 1e90.", fix="Change the units.", code="bad-sensitivity")
    return number


def checked_float(value: object, name: str) -> float:
    """A public number, such as a bound."""
    number = float(exact(value, name))
    if abs(number) > _LARGEST_VALUE:
        raise InputError(f"{name} must be between -1e150 and 1e150.", fix="Change the units.", code=f"bad-{name}")
    return number


def checked_bounds(lower: object, upper: object) -> tuple[float, float]:
    low, high = checked_float(lower, "bound"), checked_float(upper, "bound")
    if not low < high:
        raise InputError("lower must be below upper.", fix="Give public bounds, such as 0 and 1.", code="bad-bound")
    return low, high


def checked_numbers(value: object) -> Numbers:
    """A number or an array of any shape, copied without rounding. The refusal quotes no value."""
    try:
        array = _without_rounding(value)
        if np.all(np.abs(array) <= _LARGEST_VALUE):
            return array
    except (ArithmeticError, TypeError, ValueError, pl.exceptions.PolarsError):
        pass
    raise InputError(
        "The value must be a finite number between -1e150 and 1e150, or an array of them with none missing.",
        fix="Drop or replace missing and infinite values, row by row, before you aggregate.",
        code="bad-value",
    )


def checked_list(value: object, at_least: int = 1) -> Numbers:
    array = checked_numbers(value)
    if array.ndim != 1 or len(array) < at_least:
        raise InputError(f"The value must be a flat list of numbers, of length {at_least} or more.", code="bad-value")
    return array


def _without_rounding(value: Any) -> Numbers:
    array = np.asarray(value)
    if array.dtype.kind not in "biufO" or np.ma.is_masked(value):
        raise TypeError
    if array.dtype != object and array.dtype.itemsize <= 8:
        floats = array.astype(np.float64)
        is_stored_as_floats = array.dtype.kind == "f" and hasattr(value, "dtype")
        if is_stored_as_floats or not np.any(np.abs(floats) >= _EXACT_FLOATS):
            return floats
    if hasattr(value, "columns"):  # As one array, a frame would round its integers to match its floats.
        value = np.column_stack([np.asarray(value[name]).astype(object) for name in value.columns])
    return np.asarray(np.frompyfunc(_fraction, 1, 1)(np.asarray(value, dtype=object)), dtype=object)


def _fraction(number: Any) -> Fraction:
    if isinstance(number, numbers.Integral):
        return Fraction(int(number))
    if isinstance(number, Decimal):
        return exact(number, "value")
    if isinstance(number, numbers.Real):
        return Fraction(*number.as_integer_ratio())  # type: ignore[attr-defined]
    raise TypeError


def whole_numbers(values: Numbers) -> Integers:
    """The nearest integers: int64 where they fit with room for noise, and Python's own otherwise."""
    fits = np.all(np.abs(values) < 2**MACHINE_BITS - 1)
    nearest: Numbers = np.rint(values) if fits and values.dtype != object else np.frompyfunc(round, 1, 1)(values)
    return nearest.astype(np.int64) if fits else nearest


@dataclass(frozen=True)
class NoiseGrid:
    """The multiples of 2**-bits, fine enough that rounding shows neither in the noise nor in the answer.

    Claim: values that differ by at most the stated sensitivity differ by at most `sensitivity` steps once rounded.
    Why: scaling by a power of two is exact, and rounding widens each coordinate's difference by at most one step.
    """

    bits: int
    sensitivity: int

    @classmethod
    def for_noise(cls, sensitivity: float, multiplier: float, rounding: int = 1) -> "NoiseGrid":
        """`rounding` is the length, in the sensitivity's norm, of a vector with one step in every coordinate."""
        steps = max(ONE, rounding << 16) / min(multiplier, 1)
        bits = math.ceil(math.log2(steps / sensitivity))
        return cls(bits, math.ceil(exact(sensitivity, "sensitivity") * Fraction(2) ** bits) + rounding)

    def steps(self, values: Numbers) -> Integers:
        """The values as one flat array of steps."""
        flat = values.ravel()
        return whole_numbers(flat * Fraction(2) ** self.bits if flat.dtype == object else np.ldexp(flat, self.bits))

    def values(self, steps: Floats) -> Floats:
        return np.ldexp(steps, -self.bits)


def shaped_like(value: Numbers, flat: NDArray[Any]) -> Any:
    """An array for an array, and a plain Python number for a number."""
    return flat.reshape(value.shape) if value.ndim else flat.item()
