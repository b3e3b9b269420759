"""Discrete Laplace and discrete Gaussian noise, on a number or an array whose sensitivity the caller states."""

from dataclasses import dataclass
from typing import Any

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.spend import Family, Spend, ceil_sqrt
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.meter import Meter
from plb_engine.standalone.base import MechanismConfig, Standalone, Target
from plb_engine.standalone.values import (
    NoiseGrid,
    Numbers,
    checked_numbers,
    checked_sensitivity,
    shaped_like,
    whole_numbers,
)


@dataclass(frozen=True)
class DiscreteLaplaceConfig(MechanismConfig):
    sensitivity: float
    """The most that one unit changes the whole value, in the L1 norm."""

    def __post_init__(self) -> None:
        self._normalise(sensitivity=checked_sensitivity(self.sensitivity))

    def configure(self, target: Target) -> "AdditiveNoise":
        return AdditiveNoise(self.sensitivity, Spend(Family.LAPLACE, target.useful_epsilon), target)


@dataclass(frozen=True)
class GaussianConfig(MechanismConfig):
    sensitivity: float
    """The most that one unit changes the whole value, in the L2 norm."""

    def __post_init__(self) -> None:
        self._normalise(sensitivity=checked_sensitivity(self.sensitivity))

    def configure(self, target: Target) -> "AdditiveNoise":
        return AdditiveNoise(self.sensitivity, Spend.covered_by(target.cost_with(Family.GAUSSIAN)), target)


@dataclass(frozen=True)
class AdditiveNoise(Standalone[Numbers]):
    """The value plus noise: whole numbers if the sensitivity is whole, and floats otherwise.

    Claim: a call costs `spend`, whatever the value's size and shape.
    Why: `NoiseGrid` turns the value into integers whose sensitivity allows for rounding every coordinate, and the noise
    is added to them exactly. What follows is post-processing, chosen by the public sensitivity alone.
    """

    sensitivity: float
    spend: Spend
    target: Target

    @property
    def cost(self) -> Cost:
        return self.target.cost_with(self.spend.family)

    @property
    def deviation(self) -> float:
        """The noise's standard deviation, before any rounding to whole numbers."""
        return self.sensitivity * self.spend.multiplier

    def check(self, value: Any) -> Numbers:
        return checked_numbers(value)

    def run(self, value: Numbers, draws: Draws) -> Any:
        rounding = value.size if self.spend.family is Family.LAPLACE else ceil_sqrt(value.size)
        grid = NoiseGrid.for_noise(self.sensitivity, self.spend.multiplier, rounding)
        steps, _ = Meter(draws, self.spend).add_noise(grid.steps(value), grid.sensitivity, self.spend)
        noisy = grid.values(steps)
        return shaped_like(value, whole_numbers(noisy) if self.sensitivity.is_integer() else noisy)
