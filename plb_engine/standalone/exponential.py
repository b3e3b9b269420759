"""Choose the best one, or the best k, of some public candidates by their private scores."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.events import Event, PureEvent
from plb_engine.accounting.exact import positive_whole
from plb_engine.accounting.spend import Family, Spend
from plb_engine.errors import InputError
from plb_engine.kernel.draws import Choices, Draws
from plb_engine.kernel.meter import Meter
from plb_engine.noise.entropy import Integers
from plb_engine.noise.selection import MAX_CANDIDATES
from plb_engine.standalone.base import MechanismConfig, Standalone, Target
from plb_engine.standalone.values import NoiseGrid, Numbers, checked_list, checked_sensitivity

_LARGEST_PENALTY = 2**62


@dataclass(frozen=True)
class TopKConfig(MechanismConfig):
    sensitivity: float
    """The most that one unit changes any one score."""
    k: int
    monotonic: bool = False
    """Whether one unit moves all scores the same way, as with counts. That halves the noise."""

    def __post_init__(self) -> None:
        self._normalise(sensitivity=checked_sensitivity(self.sensitivity), k=positive_whole(self.k, "k"))
        if not isinstance(self.monotonic, bool):
            raise InputError("monotonic must be true or false.", code="bad-monotonic")

    def configure(self, target: Target) -> "TopK":
        return TopK(self, target)


@dataclass(frozen=True)
class ExponentialConfig(MechanismConfig):
    """As TopKConfig, for one choice."""

    sensitivity: float
    monotonic: bool = False

    def __post_init__(self) -> None:
        self._normalise(sensitivity=TopKConfig(self.sensitivity, 1, self.monotonic).sensitivity)

    def configure(self, target: Target) -> "Exponential":
        return Exponential(TopKConfig(self.sensitivity, 1, self.monotonic), target)


@dataclass(frozen=True)
class TopK(Standalone[Numbers]):
    """The positions of k high scores, best first. Each is drawn from those left, by the exponential mechanism.

    Claim: each draw's privacy loss lies in an interval of width epsilon / k. So a call is epsilon-DP, and each draw
    costs a filter only what a pure step of half that width does (see `gaussian.exponential_epsilon`).
    Why: a candidate's probability is exactly proportional to exp(-rate * penalty), and one unit's changes to the
    penalties lie in an interval of width epsilon / (k * rate). Permute-and-flip would not earn this price.
    """

    config: TopKConfig
    target: Target

    @property
    def cost(self) -> Cost:
        return Cost.of_choices(self.target.epsilon, self.config.k)

    @property
    def dp_event(self) -> Event:
        return PureEvent(self.target.epsilon)

    def check(self, value: Any) -> Numbers:
        scores = checked_list(value, at_least=self.config.k)
        if len(scores) > MAX_CANDIDATES:
            raise InputError(f"There are more than the limit of {MAX_CANDIDATES:,} scores.", code="bad-value")
        return scores

    def run(self, value: Numbers, draws: Draws) -> Any:
        whole = Spend(Family.LAPLACE, self.target.useful_epsilon)
        meter, each = Meter(draws, whole), whole.share(Fraction(1, self.config.k))
        grid = NoiseGrid.for_noise(self.config.sensitivity, each.multiplier)
        width = grid.sensitivity * (1 if self.config.monotonic else 2)
        scores, left, chosen = grid.steps(value), np.arange(len(value)), []
        for _ in range(self.config.k):
            (position,) = meter.choose(_choice(scores[left], width), each)
            chosen.append(int(left[position]))
            left = np.delete(left, position)
        return chosen


class Exponential(TopK):
    """The position of one high score, drawn in proportion to exp(epsilon * score / (2 * sensitivity))."""

    def run(self, value: Numbers, draws: Draws) -> Any:
        return super().run(value, draws)[0]


def _choice(scores: Integers, width: int) -> Choices:
    """The cap raises a score to a fixed distance below the best one, which moves no further than any score does."""
    penalties = np.minimum(scores.max() - scores, _LARGEST_PENALTY).astype(np.int64)
    return Choices(penalties, np.ones_like(penalties), np.zeros(1, np.int64), width)
