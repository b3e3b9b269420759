"""Discrete Laplace and Gaussian noise drawn by OpenDP, as its mechanisms' output on a vector of zeros.

OpenDP takes its scale as a float, so a scale or sigma that is no float is raised to the next one, never lowered.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from plb_engine.errors import InputError, RunFailure
from plb_engine.noise.entropy import MACHINE_BITS, Integers
from plb_engine.noise.opendp_features import contrib_enabled

# OpenDP saturates at 2**63. At this scale a value gets there with probability exp(-128).
_MAX_SCALE_BITS = 56


def opendp_laplace(size: int, scale: Fraction) -> Integers:
    from opendp.measurements import make_laplace
    from opendp.metrics import l1_distance

    return _draw(make_laplace, l1_distance(T="i64"), size, scale_rounded_up(scale**2))


def opendp_gaussian(size: int, variance: Fraction) -> Integers:
    from opendp.measurements import make_gaussian
    from opendp.metrics import l2_distance

    return _draw(make_gaussian, l2_distance(T="f64"), size, scale_rounded_up(variance))


def scale_rounded_up(square: Fraction) -> float:
    """The smallest float whose square is at least `square`."""
    if square > 4**_MAX_SCALE_BITS:
        raise InputError(
            f"OpenDP draws 64-bit integers, so it cannot draw noise of a scale above 2^{_MAX_SCALE_BITS}.",
            fix="Use the native noise backend, or a larger epsilon.",
        )
    # Every float is a multiple of 2**-1074, so the root rounded down on that grid is at most a step or two short.
    scale = math.isqrt(int(square * 4**1074)) / 2**1074
    while Fraction(scale) ** 2 < square:
        scale = math.nextafter(scale, math.inf)
    return scale


def _draw(make_measurement: Callable[..., Any], metric: object, size: int, scale: float) -> Integers:
    from opendp.domains import atom_domain, vector_domain

    with contrib_enabled():
        measurement = make_measurement(vector_domain(atom_domain(T="i64")), metric, scale)
    values = np.array(measurement(np.zeros(size, dtype=np.int64)), dtype=object)
    largest = np.abs(values).max(initial=0)
    if largest >= np.iinfo(np.int64).max:
        raise RunFailure("OpenDP cut a noise value off at 64 bits.", fix="Use the native noise backend.", spent=True)
    return values if largest >> MACHINE_BITS else values.astype(np.int64)
