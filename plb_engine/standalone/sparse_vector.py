"""Find the first few answers that reach a threshold, at one cost however many fall short."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.exact import positive_whole
from plb_engine.accounting.spend import Family, Noise, Spend
from plb_engine.kernel.draws import Draws
from plb_engine.noise.entropy import Integers
from plb_engine.standalone.base import MechanismConfig, Standalone, Target
from plb_engine.standalone.values import NoiseGrid, Numbers, checked_float, checked_list, checked_sensitivity


@dataclass(frozen=True)
class SparseVectorConfig(MechanismConfig):
    sensitivity: float
    """The most that one unit changes any one answer."""
    threshold: float
    k: int = 1
    """The most positions to report."""

    def __post_init__(self) -> None:
        sensitivity, threshold = checked_sensitivity(self.sensitivity), checked_float(self.threshold, "threshold")
        self._normalise(sensitivity=sensitivity, threshold=threshold, k=positive_whole(self.k, "k"))

    def configure(self, target: Target) -> "SparseVector":
        return SparseVector(self, target)


@dataclass(frozen=True)
class SparseVector(Standalone[Numbers]):
    """The positions of the first k noisy answers that reach a noisy threshold (Lyu, Su and Li 2017, Algorithm 1).

    Claim: a call is epsilon-DP.
    Why: let answers move by at most s steps. Raise the threshold's noise by s and each reported answer's noise by 2s:
    the neighbour then gives the same output. Those are whole shifts of exact integer noise, and their costs add up to
    the two shares of epsilon. No noisy answer is shown, and nothing after the k-th position counts.
    """

    config: SparseVectorConfig
    target: Target

    @property
    def cost(self) -> Cost:
        return self.target.pure_cost

    def check(self, value: Any) -> Numbers:
        return checked_list(value)

    def run(self, value: Numbers, draws: Draws) -> Any:
        k, whole = self.config.k, Spend(Family.LAPLACE, self.target.useful_epsilon)
        grid = NoiseGrid.for_noise(self.config.sensitivity, whole.multiplier)
        share = 1 / (1 + Fraction((2 * k) ** (2 / 3)))  # This split gives each comparison the least variance.
        on_threshold = whole.share(share).noise(grid.sensitivity)
        on_answers = whole.share(1 - share).noise(2 * k * grid.sensitivity)
        (threshold,) = grid.steps(np.array(self.config.threshold))
        return first_to_reach(draws, grid.steps(value), int(threshold), k, on_threshold, on_answers).tolist()


def first_to_reach(
    draws: Draws, answers: Integers, threshold: int, k: int, on_threshold: Noise, on_answers: Noise
) -> Integers:
    """The private step."""
    (shift,) = draws.source.laplace(1, Fraction(on_threshold.scale))
    noisy = answers + draws.source.laplace(len(answers), Fraction(on_answers.scale))
    return np.flatnonzero(noisy >= threshold + int(shift))[:k]
