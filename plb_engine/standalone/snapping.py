"""Laplace noise by the snapping mechanism (Mironov 2012, section 5.2)."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.exact import exact, float_rounded_up, positive, readable
from plb_engine.errors import InputError
from plb_engine.execution.grid import Floats
from plb_engine.kernel.draws import Draws
from plb_engine.standalone.base import MechanismConfig, Standalone, Target
from plb_engine.standalone.values import checked_float, checked_numbers, checked_sensitivity, shaped_like

# For each coordinate, as a share of the bound: the theorem's own term, and rounding two inputs to doubles.
_FLOAT_ERROR = Fraction(1, 2**49) + Fraction(2, 2**53)
_MOST_SCALES = 2**46


@dataclass(frozen=True)
class LaplaceConfig(MechanismConfig):
    sensitivity: float
    """The most that one unit changes the whole value, in the L1 norm."""
    bound: float
    """Inputs and outputs are clamped to [-bound, bound]."""

    def __post_init__(self) -> None:
        sensitivity = checked_sensitivity(self.sensitivity)
        self._normalise(sensitivity=sensitivity, bound=checked_float(positive(self.bound, "bound"), "bound"))

    def configure(self, target: Target) -> "Snapping":
        return Snapping(self, target)


@dataclass(frozen=True)
class Snapping(Standalone[Floats]):
    """clamp(clamp(x) + scale * S * LN(U), rounded to a power of two that is at least the scale).

    Claim: a call is epsilon-DP.
    Why: if scale < bound < 2**46 scale, a coordinate that moves by d loses at most (d + 2**-49 bound) / scale
    (Theorem 1). The scale is raised until these losses, extra terms included, add up to no more than epsilon.
    """

    config: LaplaceConfig
    target: Target

    def __post_init__(self) -> None:
        self.scale()

    @property
    def cost(self) -> Cost:
        return self.target.pure_cost

    def scale(self, size: int = 1) -> float:
        """The noise's scale for this many coordinates. It is refused outside the range that the theorem covers."""
        bound = self.config.bound
        movement = exact(self.config.sensitivity, "sensitivity") + size * _FLOAT_ERROR * Fraction(bound)
        scale = float_rounded_up(movement / self.target.useful_epsilon)
        if not scale < bound < _MOST_SCALES * scale:
            raise InputError(
                f"Snapping needs a bound above its noise scale, here {readable(scale)}, and below 2^46 times that.",
                fix="Change the bound or epsilon, or use discrete_laplace, which needs no bound.",
                code="bad-bound",
            )
        return scale

    def check(self, value: Any) -> Floats:
        numbers = checked_numbers(value)
        self.scale(numbers.size)
        return numbers.astype(np.float64)

    def run(self, value: Floats, draws: Draws) -> Any:
        bound, scale = self.config.bound, self.scale(value.size)
        return shaped_like(value, snap(draws, value.ravel(), scale, bound))


def snap(draws: Draws, values: Floats, scale: float, bound: float) -> Floats:
    """The private step. Ties go up, and no zero is signed."""
    mantissa, exponent = math.frexp(scale)
    spacing = scale if mantissa == 0.5 else math.ldexp(1, exponent)
    steps = (values.clip(-bound, bound) + scale * draws.source.signed_log_uniform(len(values))) / spacing
    below = np.floor(steps)
    snapped: Floats = (below + (steps >= below + 0.5)) * spacing
    return snapped.clip(-bound, bound)
