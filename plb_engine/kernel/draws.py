"""Where exact integers meet randomness: add noise, keep what passes a threshold, or choose."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Family, Noise
from plb_engine.errors import EngineBug
from plb_engine.execution.grid import Floats, Ints
from plb_engine.noise.source import NoiseSource

NOISY_TOTAL = "__noisy_total"
Candidates: TypeAlias = Iterable[tuple[pl.DataFrame, Ints]]
"""Keys and their totals, in one or more pieces that share no key. They can be gone through again."""


@dataclass(frozen=True, eq=False)
class Choices:
    """Independent choices among candidates, in runs of equal penalty: choice j owns runs `starts[j]:starts[j + 1]`."""

    penalties: Ints
    lengths: Ints
    starts: Ints
    sensitivity: int
    """One unit's changes to a choice's penalties lie in an interval; this bounds the sum of those widths."""

    @property
    def count(self) -> int:
        return len(self.starts)

    def pieces(self) -> Iterable[tuple[Ints, "Choices"]]:
        return [(np.arange(self.count), self)]


@dataclass(frozen=True, eq=False)
class ChoicesInPieces:
    """Choices that need not fit in memory together. Each is in one piece."""

    count: int
    runs: Callable[[], Iterable[tuple[Ints, Ints, Ints, Ints]]]
    """For each piece, its choices' positions among them all, and their penalties, lengths and starts."""
    sensitivity: int

    def pieces(self) -> Iterable[tuple[Ints, Choices]]:
        return ((each[0], Choices(*each[1:], self.sensitivity)) for each in self.runs())


AnyChoices: TypeAlias = Choices | ChoicesInPieces


class Draws:
    """A job samples nowhere else, so these calls are a whole run."""

    def __init__(self, source: NoiseSource) -> None:
        self.source = source

    def perturb(self, totals: Ints, noise: Noise) -> Floats:
        return self._add(totals, noise).astype(np.float64)

    def keep(self, keys: pl.DataFrame, totals: Ints, noise: Noise, threshold: int) -> pl.DataFrame:
        """The keys that pass, with their noisy totals in NOISY_TOTAL."""
        noisy = self._add(totals, noise)
        passes = (noisy >= threshold).astype(np.bool_)
        return keys.filter(passes).with_columns(pl.Series(NOISY_TOTAL, noisy[passes].astype(np.float64)))

    def keep_all(self, candidates: Candidates, noise: Noise, threshold: int) -> pl.DataFrame:
        """Each key has a draw of its own, so how they are cut into pieces makes no difference."""
        return pl.concat(self.keep(keys, totals, noise, threshold) for keys, totals in candidates)

    def choose(self, choices: Choices, rate: Fraction) -> Ints:
        return self.source.choose(choices.penalties, choices.lengths, choices.starts, rate)

    def choose_all(self, choices: AnyChoices, rate: Fraction) -> Ints:
        """Each choice has a draw of its own too."""
        chosen, draws = np.zeros((2, choices.count), np.int64)
        for positions, piece in choices.pieces():
            chosen[positions] = self.choose(piece, rate)
            draws[positions] += 1
        if np.any(draws != 1):
            raise EngineBug("A choice was not in exactly one piece.")
        return chosen

    def _add(self, totals: Ints, noise: Noise) -> np.ndarray:
        """Exact: totals and int64 draws both stay within 2**62, and larger draws are Python integers."""
        if noise.family is Family.LAPLACE:
            drawn = self.source.laplace(totals.size, Fraction(noise.scale))
        else:
            drawn = self.source.gaussian(totals.size, Fraction(noise.scale**2))
        noisy: np.ndarray = totals + drawn.reshape(totals.shape)
        return noisy
