"""The one door to randomness for every mechanism."""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from plb_engine.errors import InputError
from plb_engine.noise import selection, snapping
from plb_engine.noise.discrete import discrete_gaussian, discrete_laplace
from plb_engine.noise.entropy import Entropy, Integers
from plb_engine.noise.opendp_samplers import opendp_gaussian, opendp_laplace


class NoiseSource:
    """Exact samplers on one stream of entropy, the operating system's unless another is given.

    Noise is int64 with every magnitude below 2**62, or else an object array of Python ints.
    """

    name = "native"

    def __init__(self, entropy: Entropy | None = None) -> None:
        self._entropy = entropy or Entropy()

    @property
    def is_private(self) -> bool:
        return self._entropy.is_private

    def laplace(self, size: int, scale: Fraction) -> Integers:
        """Independent integers with P(k) proportional to exp(-|k| / scale)."""
        return discrete_laplace(self._entropy, size, _positive(scale, "scale"))

    def gaussian(self, size: int, variance: Fraction) -> Integers:
        """Independent integers with P(k) proportional to exp(-k**2 / (2 * variance))."""
        return discrete_gaussian(self._entropy, size, _positive(variance, "variance"))

    def choose(
        self, penalties: NDArray[np.int64], lengths: NDArray[np.int64], starts: NDArray[np.int64], rate: Fraction
    ) -> NDArray[np.int64]:
        """The exponential mechanism, for many independent choices at once.

        Choice j owns the runs starts[j]:starts[j + 1], and the last choice those to the end. Run i stands for
        lengths[i] consecutive candidates, each of weight exp(-rate * penalties[i]). A choice has from 1 to 2**24
        candidates. Returns the position of each choice's drawn candidate among its own.
        """
        penalties, lengths, starts = (
            np.asarray(array).astype(np.int64, casting="safe", copy=False) for array in (penalties, lengths, starts)
        )
        return selection.choose(self._entropy, penalties, lengths, starts, _positive(rate, "rate"))

    def bernoulli(self, size: int, probability: Fraction) -> NDArray[np.bool_]:
        """Independent flags, each true with exactly this probability."""
        if not 0 <= probability <= 1:
            raise InputError("A probability must be from 0 to 1.")
        return self._entropy.bernoulli(size, _unbounded(probability))

    def signed_log_uniform(self, size: int) -> NDArray[np.float64]:
        """The snapping mechanism's noise at scale 1: a fair sign times the rounded log of a uniform double."""
        return snapping.signed_log_uniform(self._entropy, size)


class OpenDPNoiseSource(NoiseSource):
    """Laplace and Gaussian noise from OpenDP, on its own entropy.

    Everything else is drawn natively, `choose` included: OpenDP's selection takes neither runs nor a rational rate.
    """

    name = "opendp"

    def __init__(self) -> None:
        super().__init__()

    def laplace(self, size: int, scale: Fraction) -> Integers:
        return opendp_laplace(size, _positive(scale, "scale"))

    def gaussian(self, size: int, variance: Fraction) -> Integers:
        return opendp_gaussian(size, _positive(variance, "variance"))


def noise_source(backend: str = "native", seed: int | None = None) -> NoiseSource:
    """The source of that name. A seed is for tests: it makes the noise repeatable, and so not private."""
    if backend == NoiseSource.name:
        return NoiseSource(None if seed is None else Entropy.seeded(seed))
    if backend != OpenDPNoiseSource.name:
        raise InputError(f"There is no noise backend {backend!r}.", fix="Use native or opendp.")
    if seed is not None:
        raise InputError("OpenDP's noise cannot be seeded.", fix="Drop the seed, or use the native noise backend.")
    return OpenDPNoiseSource()


def _positive(value: Fraction, name: str) -> Fraction:
    if not value > 0:
        raise InputError(f"The noise {name} must be above 0.")
    return _unbounded(value)


def _unbounded(value: Fraction) -> Fraction:
    """The same value in Python ints. A Fraction built from a NumPy integer keeps it, and its arithmetic would wrap."""
    numerator, denominator = Fraction(value).as_integer_ratio()
    return Fraction(int(numerator), int(denominator))
