"""What a release costs, as frozen and exact data."""

from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class Cost:
    """The stated guarantee of one release, and the mechanisms behind it.

    `basic` accounting adds `epsilon` and `delta`. The other filters charge the mechanisms: the release is a
    composition of one pure-DP step for each of `pure_epsilons` and a mu-GDP part, except on an event of probability
    `threshold_delta`.
    """

    epsilon: Fraction
    delta: Fraction = Fraction(0)
    pure_epsilons: tuple[Fraction, ...] = ()
    mu_squared: Fraction = Fraction(0)
    threshold_delta: Fraction = Fraction(0)
