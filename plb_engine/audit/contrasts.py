"""One private step on two neighbouring tables, cut down to what the canary moves, and ready to be drawn many times.

Claim: a contrast is no easier to tell apart than its step's spend allows. Why: a step's guarantee holds for any two
inputs within its sensitivity. Leaving out cells or candidates, or shifting both inputs alike, keeps them within it.

Every draw goes through the real meter and samplers. The observer's scores and forecasts only make the test sharp:
if they were wrong, a bound would be lower, and still true.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from scipy.special import log_ndtr

from plb_engine.accounting.spend import Family, Spend
from plb_engine.execution.grid import Floats, Ints
from plb_engine.kernel.draws import Choices, Draws
from plb_engine.kernel.meter import Meter

_MOST_CELLS = 128
_UNDERDOG = 1.5
"""A choice shows most of its pure epsilon on a candidate whose log-odds are this far behind."""
_LARGEST_PENALTY = 1 << 61


@dataclass(frozen=True, eq=False)
class Contrast(ABC):
    spend: Spend
    sensitivity: int
    inputs: Ints
    """As [table, cell]: without the canary, then with it."""

    @property
    def cells(self) -> int:
        return int(self.inputs.shape[1])

    @property
    def change(self) -> Floats:
        change: Floats = (self.inputs[1] - self.inputs[0]).astype(np.float64)
        return change

    @property
    def reach(self) -> float:
        """The observer's forecast of how far apart the tables are, where 1 is all that the step allows."""
        return float(np.linalg.norm(self.change, self.spend.family.norm)) / self.sensitivity

    @abstractmethod
    def scores(self, draws: Draws, table: int, runs: int) -> Floats:
        """For each of so many fresh draws on one table, about the log-likelihood ratio in favour of the canary."""

    def at(self, spend: Spend) -> Self:
        return replace(self, spend=spend)

    def most_moved(self) -> Self:
        order = np.argsort(-np.abs(self.change), kind="stable")[:_MOST_CELLS]
        return replace(self, inputs=self.inputs[:, order[self.change[order] != 0]])

    def _log_ratios(self, noisy: Floats) -> Floats:
        """The scores of noisy inputs, given as [run, cell]."""
        scale, change = float(self.spend.noise(self.sensitivity).scale), self.change
        shift, past_middle = change / scale, (noisy - self.inputs[0] - change / 2) / scale
        if self.spend.family is Family.GAUSSIAN:
            return np.asarray(past_middle @ shift)
        return np.asarray(np.clip(2 * past_middle * np.sign(shift), -np.abs(shift), np.abs(shift)).sum(axis=1))


class NoisyTotals(Contrast):
    def scores(self, draws: Draws, table: int, runs: int) -> Floats:
        totals = np.tile(self.inputs[table], (runs, 1))
        noisy, _ = Meter(draws, self.spend).add_noise(totals, self.sensitivity, self.spend)
        return self._log_ratios(noisy)


@dataclass(frozen=True, eq=False)
class _Keys(Contrast):
    threshold: int

    def _shown(self, draws: Draws, totals: Ints, runs: int) -> Floats:
        """As [run, key]: the noisy total, or minus infinity where the key was withheld."""
        tiled, shown = np.tile(totals, runs), np.full(runs * len(totals), -np.inf)
        keys = pl.DataFrame({"key": np.arange(len(tiled))})
        kept, noisy = Meter(draws, self.spend).keep([(keys, tiled)], self.sensitivity, self.threshold, self.spend)
        shown[kept["key"].to_numpy()] = noisy
        return shown.reshape(runs, -1)


class SharedKeys(_Keys):
    """Keys that others hold too, as if just enough others did for the canary to bring each to the threshold."""

    def scores(self, draws: Draws, table: int, runs: int) -> Floats:
        others = self.threshold - self.inputs.max(axis=0)
        shown = self._shown(draws, self.inputs[table] + others, runs)
        # A withheld key is scored as if it had fallen short by a typical amount.
        short = self.threshold - float(self.spend.noise(self.sensitivity).scale)
        return self._log_ratios(np.where(np.isfinite(shown), shown, short) - others)


class LoneKeys(_Keys):
    """Keys that the canary alone holds. Showing any of them gives it away."""

    @property
    def reach(self) -> float:
        """The logarithm of about how many are shown."""
        gaps = (self.threshold - self.inputs[1].astype(np.float64)) / float(self.spend.noise(self.sensitivity).scale)
        return float(np.logaddexp.reduce(log_ndtr(-gaps) if self.spend.family is Family.GAUSSIAN else -gaps))

    def scores(self, draws: Draws, table: int, runs: int) -> Floats:
        if not table:
            return np.zeros(runs)
        return np.where(np.isfinite(self._shown(draws, self.inputs[1], runs)).any(axis=1), np.inf, 0)


class TwoCandidates(Contrast):
    """Each cell is a choice between the two candidates whose penalties the canary moves furthest apart."""

    def scores(self, draws: Draws, table: int, runs: int) -> Floats:
        rate = float(self.spend.choice_epsilon / self.sensitivity)
        if self.spend.family is Family.GAUSSIAN:
            behind = -self.inputs[1] // 2
        else:
            behind = np.full(self.cells, min(int(_UNDERDOG / rate), _LARGEST_PENALTY))
        favoured = np.tile(behind + self.inputs[1] - self.inputs[table], runs)
        penalties = np.column_stack([np.zeros_like(favoured), favoured]).ravel()
        choices = Choices(penalties, np.ones_like(penalties), np.arange(0, len(penalties), 2), self.sensitivity)
        chosen = Meter(draws, self.spend).choose(choices, self.spend)
        return np.asarray((chosen.reshape(runs, -1) - 0.5) @ self.change * rate)
