"""Divide a row's weight among Bernstein polynomials: (1 - u, u), or ((1 - u)^2, 2u(1 - u), u^2), and their products."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from plb_engine.execution.grid import ONE, Ints, constant_of

Total = Callable[[Ints], Ints]
"""Adds up a value that every row has, by cell or otherwise."""
_GRID_BITS = ONE.bit_length() - 1


def indexes(degrees: Sequence[int]) -> list[tuple[int, ...]]:
    """Each part's power of each u, in the order of `split`."""
    return list(itertools.product(*(range(degree + 1) for degree in degrees)))


def weights(degrees: Sequence[int], powers: Sequence[int]) -> list[float]:
    """The weights on the parts that give a product of powers of the variables."""
    return [
        math.prod(math.comb(i, p) / math.comb(d, p) for i, p, d in zip(index, powers, degrees, strict=True))
        for index in indexes(degrees)
    ]


def split(weight: Ints, ratios: Sequence[Ints], degrees: Sequence[int], total: Total = np.asarray) -> list[Ints]:
    """The parts, row for row or as added up by `total`. No degree is above two.

    Claim: with weights and ratios in [0, ONE], a row's parts are not negative and add up to its weight exactly.
    """
    if not ratios:
        return [total(weight)]
    parts = split(weight, ratios[:-1], degrees[:-1])
    return [share for part in parts for share in _split_by(part, ratios[-1], degrees[-1], total)]


def _split_by(weight: Ints, ratio: Ints, degree: int, total: Total) -> list[Ints]:
    """The parts are differences of w, wu and wu^2, each rounded down from the last, so these are totalled first.

    Of three parts, the first is a whole number above w(1 - u)^2 - 1, and so is not negative.
    """
    whole = total(weight)
    if degree == 0:
        return [whole]
    moved = _share(weight, ratio)
    once = total(moved)
    if degree == 1:
        return [whole - once, once]
    twice = total(_share(moved, ratio))
    return [whole - 2 * once + twice, 2 * (once - twice), twice]


def _share(weight: Ints, ratio: Ints) -> Ints:
    if constant_of(weight) == ONE:
        return ratio
    product = weight * ratio
    product >>= _GRID_BITS
    return product
