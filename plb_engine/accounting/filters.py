"""Privacy filters: rules for refusing a release that hold even when each request depends on earlier answers.

Every filter adds up one currency against a capacity that its limit fixes beforehand, and deltas beside it.

- `basic` adds epsilon (Rogers, Roth, Ullman and Vadhan 2016).
- `rdp` adds rho (Feldman and Zrnic 2021; with deltas, Whitehouse, Ramdas, Rogers and Wu 2023).
- `gdp` adds mu squared (Smith and Thakurta 2022; Koskela, Tobaben and Honkela 2023).

Under the last two, half of delta is reserved for the events on which a threshold lets a rare key through, and the
other half converts the capacity to epsilon.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.exact import (
    Number,
    at_least,
    at_most,
    digits_rounded_up,
    positive,
    printed_rounded_down,
    printed_rounded_up,
    probability,
    readable,
)
from plb_engine.accounting.gaussian import gaussian_epsilon, largest_mu_squared, pure_mu_squared
from plb_engine.accounting.zcdp import largest_rho, zcdp_epsilon
from plb_engine.errors import BudgetExhausted, InputError

_CURRENCIES = {"basic": "epsilon", "rdp": "rho", "gdp": "mu squared"}
ACCOUNTINGS = tuple(_CURRENCIES)


@dataclass(frozen=True)
class Usage:
    """An amount of a filter's currency, and of delta."""

    amount: Fraction = Fraction(0)
    delta: Fraction = Fraction(0)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(_kept_short(self.amount + other.amount), _kept_short(self.delta + other.delta))

    def covering(self, other: "Usage") -> "Usage":
        """The least usage that is at least both."""
        return Usage(max(self.amount, other.amount), max(self.delta, other.delta))


@dataclass(frozen=True)
class Balance:
    """Everything released so far is (epsilon_spent, delta_spent)-DP. `entries` counts the charges."""

    epsilon_spent: Fraction
    epsilon_remaining: Fraction
    delta_spent: Fraction
    delta_remaining: Fraction
    entries: int

    @property
    def left(self) -> str:
        return f"epsilon {at_least(self.epsilon_remaining)} and delta {at_least(self.delta_remaining)}"

    def __repr__(self) -> str:
        return f"Balance({', '.join(f'{name}={value}' for name, value in self.as_dict().items())})"

    def as_dict(self) -> dict[str, float]:
        return {
            "epsilon_spent": printed_rounded_up(self.epsilon_spent),
            "epsilon_remaining": printed_rounded_down(self.epsilon_remaining),
            "delta_spent": printed_rounded_up(self.delta_spent),
            "delta_remaining": printed_rounded_down(self.delta_remaining),
            "entries": self.entries,
        }


@dataclass(frozen=True, init=False)
class Limit:
    """A lifetime budget, and the filter that enforces it."""

    epsilon: Fraction
    delta: Fraction
    accounting: str

    def __init__(self, epsilon: Number, delta: Number = 0, accounting: str = "basic") -> None:
        object.__setattr__(self, "epsilon", positive(epsilon, "epsilon"))
        object.__setattr__(self, "delta", probability(delta, "delta"))
        object.__setattr__(self, "accounting", accounting)
        if accounting not in ACCOUNTINGS:
            raise InputError(f"Unknown accounting {accounting!r}.", fix="Use basic, rdp or gdp.", code="bad-accounting")
        if accounting != "basic" and not self.delta:
            raise InputError(
                f"{accounting} accounting needs a delta above 0.",
                fix="Give the budget a delta such as 1e-6, or use basic accounting.",
                code="bad-accounting",
            )

    def __str__(self) -> str:
        return f"epsilon {readable(self.epsilon, 17)}, delta {readable(self.delta, 17)}, {self.accounting} accounting"

    @property
    def threshold_reserve(self) -> Fraction:
        """The most that threshold deltas may add up to."""
        return self.delta if self.accounting == "basic" else self.delta / 2

    @property
    def capacity(self) -> Usage:
        if self.accounting == "basic":
            return Usage(self.epsilon, self.delta)
        largest = largest_rho if self.accounting == "rdp" else largest_mu_squared
        return Usage(largest(self.epsilon, self.delta - self.threshold_reserve), self.threshold_reserve)

    def price(self, cost: Cost) -> Usage:
        """What this filter charges for a release."""
        if self.accounting == "basic":
            return Usage(cost.epsilon, cost.delta)
        cost = cost.itemised()
        if self.accounting == "rdp":
            return Usage(cost.least_rho, cost.threshold_delta)
        return Usage(cost.mu_squared + sum(map(pure_mu_squared, cost.pure_epsilons)), cost.threshold_delta)

    def admits(self, usage: Usage) -> bool:
        return usage.amount <= self.capacity.amount and usage.delta <= self.capacity.delta

    def runs_that_fit(self, used: Usage, cost: Cost) -> int:
        price, left = self.price(cost), self._left(used)
        runs = [room // part for room, part in ((left.amount, price.amount), (left.delta, price.delta)) if part]
        if not runs:
            raise InputError("Any number of runs fit when a run costs nothing.", code="bad-cost")
        return min(runs) if self.admits(used) else 0

    def balance(self, used: Usage, entries: int) -> Balance:
        epsilon, delta = used.amount, used.delta
        if self.accounting != "basic" and used.amount:
            conversion_delta = self.delta - self.threshold_reserve
            convert = zcdp_epsilon if self.accounting == "rdp" else gaussian_epsilon
            epsilon, delta = convert(used.amount, conversion_delta), delta + conversion_delta
            if self.admits(used):
                epsilon = min(epsilon, self.epsilon)
        nothing = Fraction(0)
        return Balance(epsilon, max(nothing, self.epsilon - epsilon), delta, max(nothing, self.delta - delta), entries)

    def refusal(self, used: Usage, cost: Cost, place: str = "") -> BudgetExhausted:
        """The error for a cost that does not fit."""
        reason = f"Not enough budget: this costs {self._describe(self.price(cost), at_most)}"
        reason += f", and what is left is {self._describe(self._left(used), at_least)}."
        if self.accounting != "basic":
            spent = at_most(self.balance(used, 0).epsilon_spent)
            reason += f" The limit is {self}, of which epsilon {spent} is spent."
        fix = "Ask for a smaller epsilon or delta, or have the budget's owner raise its limit."
        return BudgetExhausted(reason, place=place, fix=fix, code="budget-exhausted")

    def _left(self, used: Usage) -> Usage:
        return Usage(self.capacity.amount - used.amount, self.capacity.delta - used.delta).covering(Usage())

    def _describe(self, usage: Usage, rounded: Callable[[Fraction], str]) -> str:
        delta_name = "delta" if self.accounting == "basic" else "threshold delta"
        return f"{_CURRENCIES[self.accounting]} {rounded(usage.amount)} and {delta_name} {rounded(usage.delta)}"


def _kept_short(total: Fraction) -> Fraction:
    """Sums of decimals stay exact. Unrelated denominators would grow without end, so such a sum rounds up."""
    return total if total.denominator < 10**1000 else digits_rounded_up(total, 100)
