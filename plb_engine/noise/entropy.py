"""Random bits, and the exact uniform draws that follow directly from them."""

import os
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A NumPy integer array, or an object array of Python ints where 62 bits might not be enough.
Integers = NDArray[Any]
MACHINE_BITS = 62


class Entropy:
    """Bits from the operating system. Nothing is buffered, so no fork or thread can see the same bits twice."""

    is_private = True

    @staticmethod
    def seeded(seed: int) -> "Entropy":
        """A repeatable stream for tests. Nothing drawn from it is private."""
        return _SeededEntropy(seed)

    def read(self, count: int) -> bytes:
        """`count` fresh bytes. Every other draw comes through here."""
        return os.urandom(count)

    def words(self, size: int) -> NDArray[np.uint64]:
        """Uniform 64-bit words."""
        return np.frombuffer(self.read(8 * size), dtype="<u8").astype(np.uint64)

    def bits(self, size: int, width: int) -> Integers:
        """Uniform integers below 2**width: int64 up to 62 bits, Python ints beyond."""
        if width == 0:
            return np.zeros(size, dtype=np.int64)
        if width > MACHINE_BITS:
            high = self.bits(size, width - MACHINE_BITS).astype(object)
            return np.asarray(high << MACHINE_BITS | self.bits(size, MACHINE_BITS).astype(object))
        mask = (1 << width) - 1
        storage = np.min_scalar_type(mask).newbyteorder("<")
        return np.frombuffer(self.read(size * storage.itemsize), dtype=storage).astype(np.int64) & mask

    def coins(self, size: int) -> NDArray[np.bool_]:
        """Fair coins."""
        return np.unpackbits(np.frombuffer(self.read(-(-size // 8)), dtype=np.uint8), count=size).view(np.bool_)

    def below(self, bounds: NDArray[np.int64]) -> NDArray[np.int64]:
        """One uniform integer in [0, bound) for each positive bound."""
        if (bounds <= 0).any():
            raise ValueError("A uniform integer needs a positive bound.")
        moduli = bounds.astype(np.uint64)
        words = self.words(len(moduli))
        values = (words % moduli).astype(np.int64)
        # Without the lowest 2**64 % bound words, every remainder has the same number of words.
        biased = words < -moduli % moduli
        if biased.any():
            values[biased] = self.below(bounds[biased])
        return values

    def bernoulli(self, size: int, probability: Fraction) -> NDArray[np.bool_]:
        """True where a uniform real is below `probability`, compared a byte at a time until they differ."""
        digit, rest = divmod(probability * 256, 1)
        digits = self.bits(size, 8)
        outcomes: NDArray[np.bool_] = digits < digit
        ties = np.flatnonzero(digits == digit)
        if len(ties):
            outcomes[ties] = self.bernoulli(len(ties), rest)
        return outcomes


class _SeededEntropy(Entropy):
    is_private = False

    def __init__(self, seed: int) -> None:
        self._generator = np.random.default_rng(seed % 2**128)

    def read(self, count: int) -> bytes:
        return self._generator.bytes(count)
