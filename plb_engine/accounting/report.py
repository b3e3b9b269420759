"""What a release guarantees, for people and for receipts."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from plb_engine.accounting.cost import ADD_OR_REMOVE_ONE, Cost
from plb_engine.accounting.events import Event, PoissonSampledEvent, event_of, steps
from plb_engine.accounting.exact import Number, at_most, digits_rounded_up, printed_rounded_up, probability, readable
from plb_engine.accounting.profiles import Profile, profile_of
from plb_engine.errors import InputError

FORMAL_DP = "formal_dp"
NOT_PRIVATE = "none_deterministic_test_seed"

DELTAS = (1e-10, 1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3)
FALSE_POSITIVE_RATES = (1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.1, 0.2, 0.5)


@dataclass(frozen=True)
class PrivacyReport:
    """The release is (epsilon, delta)-DP for one `unit`, and also satisfies each pair in `epsilon_deltas`.

    `trade_off_curve` holds (true positive rate, false positive rate) pairs that no test for a unit can beat.
    `advantage` is the most by which the first rate can exceed the second. `gdp_estimate` is a mu that bounds the
    noise steps, leaving out the delta of any threshold; it is None where none is known. `dp_event` is the event
    described, which a report that was read back from JSON no longer has.
    """

    epsilon: float
    delta: float
    epsilon_deltas: tuple[tuple[float, float], ...]
    trade_off_curve: tuple[tuple[float, float], ...]
    advantage: float
    gdp_estimate: float | None
    unit: str
    neighboring_relation: str = ADD_OR_REMOVE_ONE
    guarantee: str = FORMAL_DP
    notes: tuple[str, ...] = ()
    dp_event: object = field(default=None, compare=False, repr=False)

    @classmethod
    def from_cost(
        cls,
        cost: Cost,
        *,
        unit: str,
        notes: Iterable[str] = (),
        adjacency: str = ADD_OR_REMOVE_ONE,
        event: Event | None = None,
    ) -> "PrivacyReport":
        """The curves follow the mechanisms that the cost names, unless `event` describes the release better."""
        stated = printed_rounded_up(cost.epsilon), printed_rounded_up(cost.delta)
        event = event or event_of(cost)
        report = cls._from_profile(profile_of(event), stated, DELTAS, FALSE_POSITIVE_RATES, unit, adjacency, notes)
        # The stated pair holds too, and the grid's rounding must not seem to contradict it.
        pairs = ((min(e, report.epsilon) if d >= report.delta else e, d) for e, d in report.epsilon_deltas)
        return replace(report, epsilon_deltas=tuple(pairs), dp_event=event)

    @classmethod
    def from_dp_event(
        cls,
        event: object,
        *,
        delta: Number = 1e-6,
        target_deltas: Iterable[Number] = DELTAS,
        target_false_positive_rates: Iterable[Number] = FALSE_POSITIVE_RATES,
        unit: str = "row",
        notes: Iterable[str] = (),
        adjacency: str = ADD_OR_REMOVE_ONE,
    ) -> "PrivacyReport":
        """For one of our events or one of dp_accounting's. The headline epsilon is the one at `delta`."""
        unsampled = isinstance(event, Event) and not any(isinstance(s, PoissonSampledEvent) for s in steps(event))
        if adjacency != ADD_OR_REMOVE_ONE and not unsampled:
            raise InputError(f"This event is accounted under {ADD_OR_REMOVE_ONE} only.", code="bad-adjacency")
        deltas = [float(probability(value, "delta")) for value in target_deltas]
        rates = [float(probability(rate, "rate", allow_zero=False)) for rate in target_false_positive_rates]
        profile, headline = profile_of(event), float(probability(delta, "delta"))
        epsilon = profile.epsilon(headline)
        if math.isinf(epsilon):
            reason = f"This event has no finite epsilon at delta {readable(headline)}."
            raise InputError(reason, fix="Ask for a larger delta.", code="bad-delta")
        report = cls._from_profile(profile, (_tidy(epsilon), headline), deltas, rates, unit, adjacency, notes)
        return replace(report, dp_event=event)

    @classmethod
    def _from_profile(
        cls,
        profile: Profile,
        stated: tuple[float, float],
        deltas: Iterable[float],
        rates: Iterable[float],
        unit: str,
        adjacency: str,
        notes: Iterable[str],
    ) -> "PrivacyReport":
        pairs = ((profile.epsilon(delta), delta) for delta in deltas)
        return cls(
            *stated,
            epsilon_deltas=tuple((_tidy(epsilon), delta) for epsilon, delta in pairs if math.isfinite(epsilon)),
            trade_off_curve=tuple((_tidy(profile.true_positive_rate(rate)), rate) for rate in rates),
            advantage=_tidy(min(1.0, profile.delta(0.0))),
            gdp_estimate=profile.mu and _tidy(profile.mu),
            unit=unit,
            neighboring_relation=adjacency,
            notes=(notes,) if isinstance(notes, str) else tuple(notes),
        )

    def not_private(self) -> "PrivacyReport":
        """The report for noise that came from a test seed."""
        return replace(self, guarantee=NOT_PRIVATE)

    @property
    def attacker_gain(self) -> str:
        if self.guarantee != FORMAL_DP:
            return "This result is not private: anyone who knows the test seed can remove its noise."
        if self.neighboring_relation == ADD_OR_REMOVE_ONE:
            question = f"whether one unit ({self.unit}) is in the data"
        else:
            question = f"which of two values one unit ({self.unit}) has"
        percent = at_most(50 + 50 * Fraction(self.advantage), 3)
        if percent == "100":
            return f"This budget gives no real protection: an attacker may be able to tell {question} almost surely."
        return (
            f"An attacker who knows all the other data and starts at even odds can tell {question} "
            f"at most {percent}% of the time from this release, against 50% by guessing."
        )

    def __str__(self) -> str:
        claim = f"Differentially private at epsilon {at_most(self.epsilon)}, delta {at_most(self.delta)}."
        lines = (claim, self.attacker_gain) if self.guarantee == FORMAL_DP else (self.attacker_gain,)
        return "\n".join((*lines, *self.notes))

    def as_dict(self) -> dict[str, Any]:
        """Plain JSON values."""
        return {
            "guarantee": self.guarantee,
            "epsilon": self.epsilon,
            "delta": self.delta,
            "unit": self.unit,
            "neighboring_relation": self.neighboring_relation,
            "epsilon_deltas": [list(pair) for pair in self.epsilon_deltas],
            "trade_off_curve": [list(pair) for pair in self.trade_off_curve],
            "advantage": self.advantage,
            "gdp_estimate": self.gdp_estimate,
            "attacker_gain": self.attacker_gain,
            "notes": list(self.notes),
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "PrivacyReport":
        curves = {name: tuple(map(tuple, fields[name])) for name in ("epsilon_deltas", "trade_off_curve")}
        stored: dict[str, Any] = {**fields, **curves, "notes": tuple(fields["notes"])}
        del stored["attacker_gain"]
        return cls(**stored)


def _tidy(value: float) -> float:
    """Seven digits, rounded up."""
    return float(digits_rounded_up(Fraction(repr(value)), 7))
