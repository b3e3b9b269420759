"""The three private steps (add noise, keep what passes a threshold, choose the best), and the meter on them."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Family, Noise, Spend
from plb_engine.errors import EngineBug
from plb_engine.execution.grid import Floats, Ints
from plb_engine.noise.source import NoiseSource


@dataclass(frozen=True, eq=False)
class Choices:
    """Independent choices among candidates, in runs of equal penalty: choice j owns runs `starts[j]:starts[j + 1]`."""

    penalties: Ints
    lengths: Ints
    starts: Ints
    sensitivity: int
    """One unit's changes to a choice's penalties lie in an interval; this bounds the sum of those widths."""


class Draws:
    """Where exact totals meet randomness. In a job nothing else does, so these calls are a whole run."""

    def __init__(self, source: NoiseSource) -> None:
        self.source = source

    def perturb(self, totals: Ints, noise: Noise) -> Floats:
        return self._add(totals, noise).astype(np.float64)

    def keep(self, keys: pl.DataFrame, totals: Ints, noise: Noise, threshold: int) -> pl.DataFrame:
        return keys.filter((self._add(totals, noise) >= threshold).astype(np.bool_))

    def choose(self, choices: Choices, rate: Fraction) -> Ints:
        return self.source.choose(choices.penalties, choices.lengths, choices.starts, rate)

    def _add(self, totals: Ints, noise: Noise) -> np.ndarray:
        """Exact: totals and int64 draws both stay within 2**62, and larger draws are Python integers."""
        if noise.family is Family.LAPLACE:
            drawn = self.source.laplace(totals.size, Fraction(noise.scale))
        else:
            drawn = self.source.gaussian(totals.size, Fraction(noise.scale**2))
        noisy: np.ndarray = totals + drawn.reshape(totals.shape)
        return noisy


class Curator:
    """Takes the private steps of one release, and refuses any that the charged budget does not cover."""

    def __init__(self, draws: Draws, charged: Spend) -> None:
        self._draws, self._left = draws, charged

    def add_noise(self, totals: Ints, sensitivity: int, spend: Spend) -> tuple[Floats, float]:
        """The noisy totals, and the noise's standard deviation."""
        noise = spend.noise(sensitivity)
        self._use(spend)
        return self._draws.perturb(totals, noise), noise.deviation

    def keep(self, keys: pl.DataFrame, totals: Ints, sensitivity: int, threshold: int, spend: Spend) -> pl.DataFrame:
        """The keys whose noisy total reaches the threshold, sorted, in buffers that never held the others."""
        self._use(spend)
        kept = self._draws.keep(keys, totals, spend.noise(sensitivity), threshold)
        return pl.DataFrame(kept.sort(kept.columns, nulls_last=True).to_dict(as_series=False), schema=keys.schema)

    def choose(self, choices: Choices, spend: Spend) -> Ints:
        """The exponential mechanism: for each choice, the position of one candidate."""
        self._use(spend)
        return self._draws.choose(choices, spend.choice_epsilon / choices.sensitivity)

    def _use(self, spend: Spend) -> None:
        left = self._left
        left = Spend(left.family, left.amount - spend.amount, left.threshold_delta - spend.threshold_delta)
        if spend.family is not left.family or spend.amount <= 0 or left.amount < 0 or left.threshold_delta < 0:
            raise EngineBug("A step asked for more than the release was charged. Nothing was released.", spent=True)
        self._left = left
