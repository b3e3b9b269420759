"""Exact discrete Laplace and Gaussian samplers, for any positive rational parameter.

Both reject from one proposal, a staircase over the Laplace distribution. A magnitude is `width * step + offset`, where
the step is geometric and the offset is uniform below the width. Its probability is proportional to
exp(-(magnitude - offset) / scale), so keeping it with probability exp(-offset / scale) leaves exp(-magnitude / scale).
The Gaussian is then thinned from the Laplace as in Canonne, Kamath and Steinke 2020, Algorithm 3.
"""

from collections.abc import Callable
from fractions import Fraction
from math import isqrt

import numpy as np

from plb_engine.noise.entropy import MACHINE_BITS, Entropy, Integers
from plb_engine.noise.exponential import HUGE, Exponentials, approximate_product

# Proposals made at once: few enough for the working arrays to stay in the processor's cache.
_BATCH = 8192
# Stairs are at most this fraction of the scale wide, so that about 1% of proposals are lost to them.
_STAIRS_PER_SCALE = 32


def discrete_laplace(entropy: Entropy, size: int, scale: Fraction) -> Integers:
    """Independent integers with P(k) proportional to exp(-|k| / scale)."""
    rate = 1 / scale

    def magnitudes(count: int) -> Integers:
        proposals, offsets = _staircase(entropy, count, scale)
        if not offsets.any():
            return proposals
        estimates = approximate_product(offsets, rate)
        return proposals[Exponentials(entropy, count).exceed(estimates, lambda i: int(offsets[i]) * rate)]

    return _signed(entropy, size, magnitudes)


def discrete_gaussian(entropy: Entropy, size: int, variance: Fraction) -> Integers:
    """Independent integers with P(k) proportional to exp(-k**2 / (2 * variance)).

    k / scale + (k - variance / scale)**2 / (2 * variance) is k**2 / (2 * variance) plus a constant. One exponential
    decides both rejections, since their probabilities multiply.
    """
    scale = Fraction(isqrt(int(variance)) + 1)
    rate, centre = 1 / scale, variance / scale**2
    curvature = 1 / (2 * centre)

    def magnitudes(count: int) -> Integers:
        proposals, offsets = _staircase(entropy, count, scale)
        # With u = 2**-53, a distance d is off by at most 4u(|d| + 2 centre). As curvature * centre = 1/2 and
        # centre < 1, the exponent x is off by about 8u(x + |d|) <= 16u(1 + x), far inside what `exceed` allows.
        distances = approximate_product(proposals, rate) - float(centre)
        estimates = approximate_product(offsets, rate) + distances * distances * float(min(curvature, HUGE))

        def exponent_at(index: int) -> Fraction:
            return int(offsets[index]) * rate + (int(proposals[index]) * rate - centre) ** 2 * curvature

        return proposals[Exponentials(entropy, count).exceed(estimates, exponent_at)]

    return _signed(entropy, size, magnitudes)


def _staircase(entropy: Entropy, count: int, scale: Fraction) -> tuple[Integers, Integers]:
    """Proposed magnitudes, and how far each lies into its stair."""
    offset_bits = max((scale // _STAIRS_PER_SCALE).bit_length() - 1, 0)
    steps: Integers = Exponentials(entropy, count).floor_divide((1 << offset_bits) / scale)
    offsets = entropy.bits(count, offset_bits)
    if int(steps.max()).bit_length() + offset_bits > MACHINE_BITS:
        steps, offsets = steps.astype(object), offsets.astype(object)
    return (steps << offset_bits) + offsets, offsets


def _signed(entropy: Entropy, size: int, magnitudes: Callable[[int], Integers]) -> Integers:
    """The first `size` accepted magnitudes, with fair signs. Minus zero is dropped, or zero would count twice."""
    batches: list[Integers] = [np.empty(0, dtype=np.int64)]
    missing = size
    while missing > 0:
        accepted = magnitudes(min(2 * missing + 16, _BATCH))
        negative = entropy.coins(len(accepted))
        values = (accepted * (1 - 2 * negative.view(np.int8)))[~negative | (accepted != 0)]
        batches.append(values[:missing])
        missing -= len(values)
    return np.concatenate(batches)
