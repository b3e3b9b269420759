"""Exact values that carry their own sensitivity. Their only exits are the meter's three steps."""

from collections.abc import Mapping
from typing import NamedTuple, NoReturn

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Norm, Spend
from plb_engine.execution.grid import ONE, Floats, Ints
from plb_engine.kernel.draws import AnyChoices, Candidates
from plb_engine.kernel.meter import Meter, require
from plb_engine.kernel.thresholds import threshold_for


class Sealed:
    """It has no public attribute that depends on a row, and cannot be copied or pickled."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("Exact values are sealed.")


class Noisy(NamedTuple):
    """Both are counted in rows."""

    values: Floats
    deviation: float


class SealedTotals(Sealed):
    """An array of a public shape. One unit moves it by at most `lengths`, in each of those norms."""

    __slots__ = ("_lengths", "_meter", "_row", "_totals")

    def __init__(self, meter: Meter, totals: Ints, lengths: Mapping[Norm, int], row: int = ONE) -> None:
        self._meter, self._totals, self._lengths, self._row = meter, totals, lengths, row

    @property
    def sensitivity(self) -> float:
        """In rows, in the norm of the noise."""
        return self._length(self._meter.remaining.family.norm) / self._row

    def summed(self, axis: int | None = None) -> "SealedTotals":
        """One total of all the cells, or those along an axis, which a unit moves by at most its L1 length."""
        totals = self._totals.sum(axis).reshape(-1)
        return SealedTotals(self._meter, totals, {Norm.L1: self._length(Norm.L1)}, self._row)

    def beyond(self, levels: Ints) -> "SealedTotals":
        """One total of how far the cells pass public levels. Each cell's part moves by no more than the cell does."""
        levels = np.broadcast_to(levels.astype(np.int64).clip(0), self._totals.shape)
        return SealedTotals(self._meter, np.maximum(self._totals, levels) - levels, self._lengths, self._row).summed()

    def add_noise(self, spend: Spend) -> Noisy:
        values, deviation = self._meter.add_noise(self._totals, self._length(spend.family.norm), spend)
        return Noisy(values / self._row, deviation / self._row)

    def _length(self, norm: Norm) -> int:
        """No vector is longer in L2 than in L1."""
        known = [length for own, length in self._lengths.items() if own <= norm]
        require(known, "These totals have no bound in that norm")
        return min(known)


class SealedHistograms(Sealed):
    """Counts of people as [histogram, bin]. In each histogram a person is in one bin at most."""

    __slots__ = ("_counts", "_meter")

    def __init__(self, meter: Meter, counts: Ints) -> None:
        self._meter, self._counts = meter, counts

    def bins(self, histogram: int, first: int) -> SealedTotals:
        return SealedTotals(self._meter, self._counts[int(histogram), first:] * ONE, {Norm.L1: ONE})

    def above(self, edges: Mapping[int, int]) -> SealedTotals:
        """The number of people past an edge, on average over these histograms."""
        total = sum(self._counts[int(at), edge + 1 :].sum() * (ONE // len(edges)) for at, edge in edges.items())
        return SealedTotals(self._meter, np.array([total]), {Norm.L1: ONE})


class KeptKeys(NamedTuple):
    """Support and threshold are counted in people who have no other key."""

    keys: pl.DataFrame
    support: Noisy
    threshold: float


class SealedKeys(Sealed):
    """Open keys and their total support, where a person with k keys gives each `weights[k - 1]`."""

    __slots__ = ("_meter", "_support", "_weights")

    def __init__(self, meter: Meter, support: Candidates, weights: Ints) -> None:
        self._meter, self._support, self._weights = meter, support, weights

    def keep(self, spend: Spend) -> KeptKeys:
        """The keys that pass the threshold, sorted, with their noisy support. See `threshold_for` for the claim."""
        threshold, person = threshold_for(self._weights, spend), int(self._weights[0])
        keys, noisy = self._meter.keep(self._support, ONE, threshold, spend)
        return KeptKeys(keys, Noisy(noisy / person, spend.noise(ONE).deviation / person), threshold / person)


class SealedChoices(Sealed):
    """Independent choices among public candidates, in an array of this shape."""

    __slots__ = ("_choices", "_meter", "_shape")

    def __init__(self, meter: Meter, choices: AnyChoices, shape: tuple[int, ...]) -> None:
        self._meter, self._choices, self._shape = meter, choices, shape

    def choose(self, spend: Spend) -> Ints:
        """Each choice's position among its candidates."""
        return np.reshape(self._meter.choose(self._choices, spend), self._shape)
