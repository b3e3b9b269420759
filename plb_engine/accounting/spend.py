"""A share of a release's budget, and the noise that it buys."""

import math
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from fractions import Fraction

from plb_engine.accounting import gaussian, tails
from plb_engine.accounting.cost import NOISELESS_EPSILON, Cost
from plb_engine.errors import EngineBug

ROUNDING_VARIANCE = 4
"""With this much extra variance, in grid steps, the continuous Gaussian's curve bounds the discrete one's."""


class Norm(IntEnum):
    L1 = 1
    L2 = 2


class Family(StrEnum):
    LAPLACE = "laplace"
    GAUSSIAN = "gaussian"

    @property
    def norm(self) -> Norm:
        return Norm.L1 if self is Family.LAPLACE else Norm.L2

    @property
    def deviations_for_95(self) -> float:
        """How many standard deviations either side hold 95% of the noise."""
        return math.log(20) / math.sqrt(2) if self is Family.LAPLACE else 1.96


@dataclass(frozen=True)
class Noise:
    """Discrete noise for a vector that one unit moves by at most `sensitivity`, in the family's norm."""

    family: Family
    scale: int
    """Laplace's scale, or the Gaussian's sigma, in grid steps."""
    sensitivity: int

    @property
    def deviation(self) -> float:
        return self.scale * (math.sqrt(2) if self.family is Family.LAPLACE else 1)

    @property
    def cost(self) -> Fraction:
        """Epsilon, or mu squared."""
        if self.family is Family.LAPLACE:
            return Fraction(self.sensitivity, self.scale)
        return Fraction(self.sensitivity**2, self.scale**2 - ROUNDING_VARIANCE)

    def cutoff(self, probability: Fraction) -> int:
        """A value that one draw reaches or passes with at most this probability."""
        if self.family is Family.LAPLACE:
            return tails.laplace_tail_cutoff(Fraction(self.scale), probability)
        return tails.gaussian_tail_cutoff(Fraction(self.scale**2), probability)


@dataclass(frozen=True)
class Spend:
    """Budget in the unit that adds up under one family: epsilon for Laplace, mu squared for Gaussian.

    Both add up even when each step's share is chosen from earlier noisy outputs.
    """

    family: Family
    amount: Fraction
    threshold_delta: Fraction = Fraction(0)

    def __post_init__(self) -> None:
        """A float would round in the meter's sums, and a fraction of NumPy integers would wrap."""
        for name in ("amount", "threshold_delta"):
            object.__setattr__(self, name, Fraction(*map(int, Fraction(getattr(self, name)).as_integer_ratio())))

    @classmethod
    def covered_by(cls, cost: Cost) -> "Spend":
        """What one run may spend: its Gaussian part or one pure step, if that is within its stated guarantee."""
        cost = cost.itemised()
        if cost.mu_squared:
            family, amount = Family.GAUSSIAN, cost.mu_squared
            most = Cost.gaussian(cost.epsilon, cost.delta, threshold_delta=cost.threshold_delta).mu_squared
        else:
            family, amount, most = Family.LAPLACE, max(cost.pure_epsilons), cost.epsilon
        if amount > most or cost.threshold_delta > cost.delta:
            raise EngineBug("A cost's mechanisms exceed its stated guarantee.")
        return cls(family, min(amount, NOISELESS_EPSILON) if family is Family.LAPLACE else amount, cost.threshold_delta)

    def share(self, part: Fraction, *, of_delta: Fraction = Fraction(0)) -> "Spend":
        return Spend(self.family, self.amount * part, self.threshold_delta * of_delta)

    def noise(self, sensitivity: int) -> Noise:
        """The least whole-numbered noise that costs no more than this."""
        if self.family is Family.LAPLACE:
            return Noise(self.family, math.ceil(sensitivity / self.amount), sensitivity)
        return Noise(self.family, ceil_sqrt(math.ceil(sensitivity**2 / self.amount) + ROUNDING_VARIANCE), sensitivity)

    @property
    def multiplier(self) -> float:
        """The noise's standard deviation for each unit of sensitivity."""
        return math.sqrt(2) / float(self.amount) if self.family is Family.LAPLACE else float(self.amount) ** -0.5

    @property
    def choice_epsilon(self) -> Fraction:
        """The range of privacy loss that this allows an exponential mechanism."""
        return self.amount if self.family is Family.LAPLACE else gaussian.exponential_epsilon(self.amount)

    @property
    def rho(self) -> Fraction:
        """The most that any steps within this cost in zCDP (Bun and Steinke 2016)."""
        return self.amount**2 / 2 if self.family is Family.LAPLACE else self.amount / 2

    @property
    def choice_rho(self) -> Fraction:
        """The same for exponential mechanisms: a loss within a range w is w^2 / 8-zCDP (Cesar and Rogers 2021)."""
        return min(self.choice_epsilon**2 / 8, self.rho)


def ceil_sqrt(number: int) -> int:
    return math.isqrt(number - 1) + 1 if number else 0
