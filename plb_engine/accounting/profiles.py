"""Privacy profiles: every (epsilon, delta) that an event satisfies, and what that allows an attacker.

These describe a release; budgets are never charged from them. Our own events have closed forms, apart from
zCDP and compositions of sampled steps, which go to dp_accounting.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import suppress
from fractions import Fraction
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plb_engine.accounting import normal
from plb_engine.accounting.events import (
    ComposedEvent,
    Event,
    GaussianEvent,
    PoissonSampledEvent,
    PureEvent,
    ThresholdEvent,
    UnsupportedEventError,
    ZcdpEvent,
    compose,
    from_dp_accounting,
    steps,
    to_dp_accounting,
)
from plb_engine.accounting.exact import digits_rounded_up, float_rounded_up, printed_rounded_up
from plb_engine.accounting.gaussian import log_delta, mu_rounded_up, pure_mu_squared
from plb_engine.accounting.sampling import scaled_epsilon
from plb_engine.accounting.search import MARGIN, boundary

Floats = NDArray[np.float64]

_MOST_LOSSES = 4096
_MOST_LOSSES_BESIDE_GAUSSIAN = 128


class Profile(ABC):
    """`mu` bounds the event in Gaussian DP, thresholds apart, where such a bound is known."""

    mu: float | None = None

    @abstractmethod
    def delta(self, epsilon: float) -> float:
        """For epsilon >= 0."""

    def epsilon(self, delta: float) -> float:
        """Infinite if no epsilon reaches this delta."""
        if self.delta(0.0) <= delta:
            return 0.0
        if delta <= 0:
            return math.inf
        return boundary(lambda epsilon: self.delta(epsilon) > delta, low=1e-30, high=1.7e308)[1]

    def true_positive_rate(self, false_positive_rate: float) -> float:
        """The most that any test for one unit achieves. Each (epsilon, delta) bounds it by two lines."""
        odds, deltas = self._lines
        rate = false_positive_rate
        return min(1.0, float(np.minimum(deltas + odds * rate, 1 - (1 - deltas - rate) / odds).min()))

    @cached_property
    def _lines(self) -> tuple[Floats, Floats]:
        epsilons = np.concatenate([[0], np.geomspace(1e-3, 1, 40), np.linspace(1.1, 22, 210)])
        return np.exp(epsilons), np.array([self.delta(epsilon) for epsilon in epsilons.tolist()])


class _Gaussian(Profile):
    mu: float

    def __init__(self, mu_squared: Fraction) -> None:
        self.mu = mu_rounded_up(mu_squared)

    def delta(self, epsilon: float) -> float:
        if epsilon < 0:
            return -math.expm1(epsilon) + math.exp(epsilon) * self.delta(-epsilon)
        return math.exp(log_delta(epsilon, self.mu))

    def true_positive_rate(self, false_positive_rate: float) -> float:
        return normal.tail(-NormalDist().inv_cdf(false_positive_rate) - self.mu)


class _Pure(Profile):
    """Each step is at worst randomised response (Kairouz, Oh and Viswanath 2015), so the loss takes few values."""

    def __init__(self, epsilons: list[Fraction]) -> None:
        self.mu = mu_rounded_up(sum(map(pure_mu_squared, epsilons), Fraction(0)))
        self._total = printed_rounded_up(sum(epsilons, Fraction(0)))
        self.losses, self.masses = _loss_distribution(epsilons)
        # The best tests accept the largest losses first. These are their rates with the unit, and without it.
        self._hits = np.cumsum(self.masses)
        self._log_false_alarms = np.logaddexp.accumulate(np.log(self.masses) - self.losses)

    def delta(self, epsilon: float) -> float:
        return float(self.masses @ -np.expm1(np.minimum(epsilon - self.losses, 0)))

    def epsilon(self, delta: float) -> float:
        if delta <= 0:
            return self._total if delta == 0 else math.inf
        binding = self._hits > delta
        needed = np.log(self._hits[binding] - delta) - self._log_false_alarms[binding]
        return min(self._total, float(needed.max(initial=0)) * (1 + MARGIN))

    def true_positive_rate(self, false_positive_rate: float) -> float:
        false_alarms = np.exp(self._log_false_alarms)
        return min(1.0, float(np.interp(false_positive_rate, np.append(0, false_alarms), np.append(0, self._hits))))


class _Mixture(Profile):
    """Losses add, so each value of the pure steps' loss shifts the Gaussian profile."""

    def __init__(self, pure: _Pure, gaussian: _Gaussian) -> None:
        self.mu = math.hypot(pure.mu or 0, gaussian.mu)
        losses, masses = _merged(pure.losses, pure.masses, _MOST_LOSSES_BESIDE_GAUSSIAN)
        self._shifts, self._gaussian = list(zip(losses.tolist(), masses.tolist(), strict=True)), gaussian

    def delta(self, epsilon: float) -> float:
        return math.fsum(mass * self._gaussian.delta(epsilon - loss) for loss, mass in self._shifts)


class _Thresholded(Profile):
    def __init__(self, inner: Profile, failure: Fraction) -> None:
        self._inner, self._failure, self.mu = inner, float(failure), inner.mu

    def delta(self, epsilon: float) -> float:
        return min(1.0, self._inner.delta(epsilon) + self._failure)

    def epsilon(self, delta: float) -> float:
        return self._inner.epsilon(delta - self._failure)

    def true_positive_rate(self, false_positive_rate: float) -> float:
        return min(1.0, self._inner.true_positive_rate(false_positive_rate) + self._failure)


class _Sampled(Profile):
    def __init__(self, inner: Profile, probability: Fraction) -> None:
        self._inner, self._rate = inner, float_rounded_up(probability)

    def delta(self, epsilon: float) -> float:
        return self._rate * self._inner.delta(scaled_epsilon(epsilon, 1 / self._rate))

    def epsilon(self, delta: float) -> float:
        return scaled_epsilon(self._inner.epsilon(delta / self._rate), self._rate) * (1 + MARGIN)


class _Numerical(Profile):
    """The better of dp_accounting's PLD and RDP accountants."""

    def __init__(self, event: Any) -> None:
        import dp_accounting

        accountants = (dp_accounting.pld.PLDAccountant(), dp_accounting.rdp.RdpAccountant())
        self._accountants = [accountant.compose(event) for accountant in accountants if accountant.supports(event)]
        if not self._accountants:
            fix = "Report its parts one by one."
            raise UnsupportedEventError("No accountant can bound this event.", fix=fix, code="unsupported-event")

    def delta(self, epsilon: float) -> float:
        return min(float(accountant.get_delta(epsilon)) for accountant in self._accountants)

    def epsilon(self, delta: float) -> float:
        return min(float(each.get_epsilon(delta)) for each in self._accountants) if delta >= 0 else math.inf


def profile_of(event: object) -> Profile:
    """For one of our events, or one of dp_accounting's."""
    if not isinstance(event, Event):
        return _foreign_profile(event)
    failure, rest = _without_thresholds(event)
    if failure:
        return _Thresholded(profile_of(rest), failure)
    parts = steps(rest)
    if len(parts) == 1 and isinstance(parts[0], PoissonSampledEvent):
        return _Sampled(profile_of(parts[0].event), parts[0].probability)
    parts = steps(compose(*map(_composable, parts)))
    if any(isinstance(part, ZcdpEvent) for part in parts):
        # Only the RDP accountant takes zCDP, and it takes no pure step.
        parts = tuple(ZcdpEvent(part.epsilon**2 / 2) if isinstance(part, PureEvent) else part for part in parts)
    if any(isinstance(part, PoissonSampledEvent | ZcdpEvent) for part in parts):
        return _Numerical(to_dp_accounting(ComposedEvent(parts)))
    epsilons = [part.epsilon for part in parts if isinstance(part, PureEvent)]
    gaussian = next((_Gaussian(part.mu_squared) for part in parts if isinstance(part, GaussianEvent)), None)
    if gaussian is None:
        return _Pure(epsilons)
    return _Mixture(_Pure(epsilons), gaussian) if epsilons else gaussian


def _foreign_profile(event: object) -> Profile:
    """By our own rules if they lose nothing, or if no accountant takes the event."""
    with suppress(UnsupportedEventError):
        return profile_of(from_dp_accounting(event, is_strict=True))
    with suppress(UnsupportedEventError):
        return _Numerical(event)
    return profile_of(from_dp_accounting(event))


def _without_thresholds(event: Event) -> tuple[Fraction, Event]:
    """The chance that any threshold fails, and the other steps. On a sample, one fails only for a unit in it."""
    match event:
        case ThresholdEvent():
            return event.delta, compose()
        case PoissonSampledEvent():
            failure, rest = _without_thresholds(event.event)
            return failure * event.probability, PoissonSampledEvent(event.probability, rest)
        case ComposedEvent():
            parts = list(map(_without_thresholds, event.events))
            return sum((failure for failure, _ in parts), Fraction(0)), compose(*(rest for _, rest in parts))
    return Fraction(0), event


def _composable(event: Event) -> Event:
    """Beside other steps, only Gaussian noise alone, or pure steps alone, get credit for being sampled."""
    if not isinstance(event, PoissonSampledEvent) or isinstance(event.event, GaussianEvent):
        return event
    inner = compose(*map(_composable, steps(event.event)))
    if not all(isinstance(step, PureEvent) for step in steps(inner)):
        return inner
    epsilon = profile_of(PoissonSampledEvent(event.probability, inner)).epsilon(0.0)
    return PureEvent(digits_rounded_up(epsilon)) if epsilon else compose()


def _loss_distribution(epsilons: list[Fraction]) -> tuple[Floats, Floats]:
    """The values of the total privacy loss, largest first, and their probabilities."""
    losses, masses = np.zeros(1), np.ones(1)
    for epsilon, count in Counter(map(float_rounded_up, epsilons)).items():
        lies = np.arange(count + 1)
        log_ways = np.append(0, np.cumsum(np.log((count - lies[:-1]) / lies[1:])))
        step_masses = np.exp(log_ways - lies * epsilon - count * math.log1p(math.exp(-epsilon)))
        sums = np.add.outer(losses, (count - 2 * lies) * epsilon).ravel()
        losses, masses = _merged(sums, np.outer(masses, step_masses).ravel(), _MOST_LOSSES)
    return losses, masses


def _merged(losses: Floats, masses: Floats, most: int) -> tuple[Floats, Floats]:
    """At most about this many values, largest first. Losses only ever move up, which overstates the risk."""
    order = np.argsort(-losses)
    order = order[masses[order] > 0]
    losses, masses = losses[order], masses[order]
    if len(losses) <= most or losses[0] == losses[-1]:
        return losses, masses
    _, starts = np.unique(np.floor((losses[0] - losses) / (losses[0] - losses[-1]) * most), return_index=True)
    return losses[starts], np.add.reduceat(masses, starts)
