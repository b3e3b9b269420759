"""Privacy parameters as exact fractions of the decimals that the user wrote, and directed rounding."""

import math
import numbers
import sys
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from fractions import Fraction

from plb_engine.errors import InputError

Number = str | int | float | Decimal | Fraction

# Text such as 1e999999999 would otherwise take minutes to expand.
_MOST_DIGITS = 400
_LARGEST_FLOAT = Fraction(sys.float_info.max)


def exact(value: object, name: str) -> Fraction:
    """The number as written: 0.1 is one tenth, not the nearest float."""
    if isinstance(value, bool) or not isinstance(value, str | Decimal | numbers.Real):
        raise _refusal(name, f"must be a number, not {type(value).__name__}")
    if isinstance(value, numbers.Rational):
        number = Fraction(int(value.numerator), int(value.denominator))
    else:
        number = _from_decimal(str(value), name)
    if abs(number) > _LARGEST_FLOAT:
        raise _refusal(name, "is too large")
    return number


def positive(value: object, name: str) -> Fraction:
    number = exact(value, name)
    if number <= 0:
        raise _refusal(name, f"must be above 0, not {readable(number)}")
    return number


def positive_whole(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 1 <= int(value) < 2**63:
        raise _refusal(name, "must be a whole number, at least 1", example="3")
    return int(value)


def probability(value: object, name: str, *, allow_zero: bool = True) -> Fraction:
    """A number below 1, such as a delta."""
    number = exact(value, name) if allow_zero else positive(value, name)
    if not 0 <= number < 1:
        raise _refusal(name, f"must be at least 0 and below 1, not {readable(number)}", example="1e-6")
    return number


def float_rounded_up(value: Fraction) -> float:
    """The smallest float that is at least `value`."""
    if value > _LARGEST_FLOAT:
        return math.inf
    nearest = float(value)
    return nearest if nearest >= value else math.nextafter(nearest, math.inf)


def float_rounded_down(value: Fraction) -> float:
    """The largest float that is at most `value`."""
    nearest = float(min(value, _LARGEST_FLOAT))
    return nearest if nearest <= value else math.nextafter(nearest, -math.inf)


def digits_rounded_up(value: Fraction | float, digits: int = 12) -> Fraction:
    return Fraction(_significant(value, digits, ROUND_CEILING))


def digits_rounded_down(value: Fraction | float, digits: int = 12) -> Fraction:
    return Fraction(_significant(value, digits, ROUND_FLOOR))


def printed_rounded_up(value: Fraction) -> float:
    """A float for JSON, whose printed decimal is at least `value`: 3/10 stays 0.3."""
    nearest = float(_significant(value, 15, ROUND_CEILING))
    # Only the very smallest floats hold fewer than 15 digits.
    return math.nextafter(nearest, 1) if nearest < 1 and _as_printed(nearest) < value else nearest


def printed_rounded_down(value: Fraction) -> float:
    """A float for JSON, whose printed decimal is at most `value`, so a remainder can be spent as shown."""
    nearest = float(_significant(value, 15, ROUND_FLOOR))
    return math.nextafter(nearest, 0) if _as_printed(nearest) > value else nearest


def readable(value: Fraction | float, digits: int = 6, rounding: str = ROUND_HALF_EVEN) -> str:
    """Significant digits, so that 1e-6 never reads as 0.000. `rounding` is a mode of the decimal module."""
    number = _significant(value, digits, rounding).normalize(Context(prec=digits))
    return format(number, "f" if -4 <= number.adjusted() < 9 else "e").replace("e+", "e")


def at_most(value: Fraction | float, digits: int = 6) -> str:
    """A cost or a risk, which must never read as less than it is."""
    return readable(_as_printed(value), digits, ROUND_CEILING)


def at_least(value: Fraction | float, digits: int = 6) -> str:
    """A remainder, which can be spent as it reads."""
    return readable(_as_printed(value), digits, ROUND_FLOOR)


def sqrt_rounded_up(value: Fraction) -> Fraction:
    """Exact for a square, and otherwise good to 64 bits."""
    numerator, denominator = value.as_integer_ratio()
    scaled = numerator * denominator << 128
    return Fraction(math.isqrt(scaled - 1) + 1 if scaled else 0, denominator << 64)


def natural_log(value: Fraction) -> float:
    """Also for values that a float cannot hold."""
    if sys.float_info.min < value < _LARGEST_FLOAT:
        return math.log1p(value - 1) if 0.5 < value < 2 else math.log(value)
    return math.log(value.numerator) - math.log(value.denominator)


def _as_printed(value: Fraction | float) -> Fraction:
    return Fraction(str(value)) if isinstance(value, float) else Fraction(value)


def _significant(value: Fraction | float, digits: int, rounding: str) -> Decimal:
    numerator, denominator = value.as_integer_ratio()
    return Context(prec=digits, rounding=rounding).divide(Decimal(numerator), Decimal(denominator))


def _from_decimal(text: str, name: str) -> Fraction:
    number = Decimal(text, Context(traps=[]))
    if not number.is_finite():
        raise _refusal(name, "must be a finite number")
    if max(abs(number.adjusted()), len(text)) > _MOST_DIGITS:
        raise _refusal(name, f"must have at most {_MOST_DIGITS} digits, and an exponent within that size")
    return Fraction(number)


def _refusal(name: str, problem: str, example: str = "0.5") -> InputError:
    code = "bad-" + name.rpartition(".")[2].replace("_", "-").replace(" ", "-")
    return InputError(f"{name} {problem}.", fix=f"Write a number such as {example}.", code=code)
