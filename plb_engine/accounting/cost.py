"""What a release costs, as frozen and exact data."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from plb_engine.accounting import gaussian
from plb_engine.errors import InputError

ADD_OR_REMOVE_ONE = "add_or_remove_one"
REPLACE_ONE = "fixed_size_replace_one"
NOISELESS_EPSILON = Fraction(10**30)
"""Noise is calibrated to no more than this: past it there is none left to remove."""


@dataclass(frozen=True)
class Cost:
    """The stated guarantee of one release, and the mechanisms behind it.

    `basic` accounting adds `epsilon` and `delta`. The other filters charge the mechanisms: the release is a
    composition of one pure-DP step for each of `pure_epsilons` and a mu-GDP part, except on an event of probability
    `threshold_delta`. Each description holds on its own, and neither need follow from the other.
    """

    epsilon: Fraction
    delta: Fraction = Fraction(0)
    pure_epsilons: tuple[Fraction, ...] = ()
    mu_squared: Fraction = Fraction(0)
    threshold_delta: Fraction = Fraction(0)
    rho: Fraction | None = None
    """If set, it is also rho-zCDP, except on that same event. The `rdp` filter charges this where it is less."""

    def __post_init__(self) -> None:
        parts = (self.epsilon, self.delta, self.mu_squared, self.threshold_delta, self.rho or 0, *self.pure_epsilons)
        if not all(isinstance(part, Fraction | int) and part >= 0 for part in parts):
            raise InputError("A cost is made of exact fractions, none of them negative.", code="bad-cost")

    @classmethod
    def pure(cls, *epsilons: Fraction, threshold_delta: Fraction = Fraction(0)) -> "Cost":
        """Pure steps, which together may fail with this probability. One such covers any (epsilon, delta) release."""
        return cls(sum(epsilons, Fraction(0)), threshold_delta, epsilons, threshold_delta=threshold_delta)

    @classmethod
    def gaussian(
        cls,
        epsilon: Fraction,
        delta: Fraction,
        *,
        threshold_delta: Fraction = Fraction(0),
        at_most: Fraction | None = None,
    ) -> "Cost":
        """The most mu squared that this guarantee allows beside its thresholds, if that is `at_most` so much."""
        allowed = gaussian.largest_mu_squared(min(epsilon, NOISELESS_EPSILON), delta - threshold_delta)
        return cls(epsilon, delta, (), allowed if at_most is None else min(allowed, at_most), threshold_delta)

    @classmethod
    def of_choices(cls, epsilon: Fraction, choices: int) -> "Cost":
        """Exponential mechanisms that share epsilon. A filter charges each as a pure step of half its range."""
        each = gaussian.pure_mu_squared(min(epsilon, NOISELESS_EPSILON) / choices / 2)
        return cls(epsilon, mu_squared=choices * each, rho=Fraction(epsilon**2, 8 * choices))

    @classmethod
    def of_parts(cls, epsilon: Fraction, delta: Fraction, parts: Iterable["Cost"]) -> "Cost":
        """A guarantee that these parts meet together, with all their mechanisms behind it."""
        steps = [cost.itemised() for cost in parts]
        return cls(
            epsilon,
            delta,
            tuple(own for each in steps for own in each.pure_epsilons),
            sum((each.mu_squared for each in steps), Fraction(0)),
            sum((each.threshold_delta for each in steps), Fraction(0)),
            sum((each.least_rho for each in steps), Fraction(0)) if any(each.rho for each in steps) else None,
        )

    @classmethod
    def stated(cls, epsilon: Fraction, delta: Fraction = Fraction(0)) -> "Cost":
        """A guarantee with nothing known of the mechanisms behind it."""
        return cls(epsilon, delta)

    @property
    def least_rho(self) -> Fraction:
        """What its mechanisms cost in zCDP."""
        rho = Fraction(self.mu_squared + sum(epsilon**2 for epsilon in self.pure_epsilons), 2)
        return rho if self.rho is None else min(rho, self.rho)

    def itemised(self) -> "Cost":
        """A cost that names no mechanism is the worst that its guarantee allows: one pure step, failing with delta."""
        if self.mu_squared or any(self.pure_epsilons):
            return self
        return Cost(self.epsilon, self.delta, (self.epsilon,), threshold_delta=max(self.delta, self.threshold_delta))
