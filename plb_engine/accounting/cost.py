"""What a release costs, as frozen and exact data."""

from dataclasses import dataclass
from fractions import Fraction

from plb_engine.errors import InputError

ADD_OR_REMOVE_ONE = "add_or_remove_one"
REPLACE_ONE = "fixed_size_replace_one"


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

    def __post_init__(self) -> None:
        parts = (self.epsilon, self.delta, self.mu_squared, self.threshold_delta, *self.pure_epsilons)
        if not all(isinstance(part, Fraction | int) and part >= 0 for part in parts):
            raise InputError("A cost is made of exact fractions, none of them negative.", code="bad-cost")

    def itemised(self) -> "Cost":
        """A cost that names no mechanism is the worst that its guarantee allows: one pure step, failing with delta."""
        if self.mu_squared or any(self.pure_epsilons):
            return self
        return Cost(self.epsilon, self.delta, (self.epsilon,), threshold_delta=max(self.delta, self.threshold_delta))
