"""Where to cut a range of numbers. Cuts fall on round numbers, because that is where values pile up.

A range is of whole numbers if its ends are ints.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

from plb_engine.execution.grid import Floats

Number = int | float

_FEW_VALUES = _MOST_SHRINKS = 32
_SPIKE = 0.05
"""A cell with this share of the rows may hold them at its first value."""


def first_grid(low: Number, high: Number, cells: int) -> list[Number]:
    """Cells' starts: every value if there are few, or else even steps that shrink towards zero.

    The bounds and zero get a cell each.
    """
    if isinstance(low, int) and isinstance(high, int) and high - low < max(cells, _FEW_VALUES):
        return list(range(low, high + 1))
    if low == high:
        return [low]
    steps = _round_steps(Fraction(high) - Fraction(low), cells // 2)
    cuts = _multiples(next(steps), low, high)
    for step in itertools.islice(steps, min(cells // 4, _MOST_SHRINKS)):
        cuts += [type(low)(step), type(low)(-step)]
    for value in (low, type(low)(0), high):
        cuts += [value, just_above(value)]
    return sorted({cut + 0 for cut in cuts if low <= cut <= high})


def finer_grid(starts: Sequence[Number], lasts: Sequence[Number], shares: Floats, cells: int) -> list[Number]:
    """Split each cell into about `cells` pieces for each whole share of the rows that it holds."""
    cuts = set(starts)
    for start, last, share in zip(starts, lasts, shares.tolist(), strict=True):
        if start < last and share * cells >= 2:
            step = next(_round_steps(Fraction(last) - Fraction(start), round(share * cells * 1.5)))
            cuts.update(_multiples(step, start, last), [just_above(start)] * (share > _SPIKE))
    return sorted(cuts)


def just_above(value: Number) -> Number:
    return value + 1 if isinstance(value, int) else math.nextafter(value, math.inf)


def just_below(value: Number) -> Number:
    return value - 1 if isinstance(value, int) else math.nextafter(value, -math.inf)


def _round_steps(width: Fraction, pieces: int) -> Iterator[Fraction]:
    """Falling steps of 1, 2 or 5 times a power of ten, from the smallest that makes at most so many pieces."""
    least = width / pieces
    power = Fraction(10) ** math.floor(math.log10(least.numerator) - math.log10(least.denominator))
    first = next(digit * power for digit in (1, 2, 5, 10, 20) if digit * power >= least)
    ladder = (digit * power / Fraction(10) ** fall for fall in itertools.count(-1) for digit in (5, 2, 1))
    return (step for step in ladder if step <= first)


def _multiples(step: Fraction, low: Number, high: Number) -> list[Number]:
    step = max(step, Fraction(1)) if isinstance(low, int) else step
    turns = range(math.ceil(Fraction(low) / step), math.floor(Fraction(high) / step) + 1)
    return [type(low)(turn * step) for turn in turns]
