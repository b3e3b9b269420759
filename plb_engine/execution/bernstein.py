"""Divide a row's weight among Bernstein polynomials: (1 - u, u), or ((1 - u)^2, 2u(1 - u), u^2), and their products."""

import itertools
import math
from collections.abc import Sequence

from plb_engine.execution.grid import ONE, Ints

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


def split(weight: Ints, ratios: Sequence[Ints], degrees: Sequence[int]) -> list[Ints]:
    """Claim: with weights and ratios in [0, ONE], the parts are not negative and add up to the weight exactly."""
    parts = [weight]
    for ratio, degree in zip(ratios, degrees, strict=True):
        parts = [share for part in parts for share in _split_by(part, ratio, degree)]
    return parts


def _split_by(weight: Ints, ratio: Ints, degree: int) -> list[Ints]:
    """Each round moves a share u of every part up to the next."""
    parts = [weight]
    for _ in range(degree):
        moved = [part * ratio for part in parts]
        for share in moved:
            share >>= _GRID_BITS
        parts = [part - share for part, share in zip(parts, moved, strict=True)]
        for part, share in zip(parts[1:], moved, strict=False):
            part += share
        parts.append(moved[-1])
    return parts
