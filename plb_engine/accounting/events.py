"""Descriptions of what a mechanism does to privacy, as frozen and exact data.

Events compose only when their order and parameters were fixed beforehand. Releases chosen after seeing earlier
answers go through a filter instead.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.exact import Number, float_rounded_up, positive, positive_whole, probability, readable
from plb_engine.accounting.gaussian import mu_rounded_up
from plb_engine.errors import InputError


class UnsupportedEventError(InputError):
    """No sound rule covers this event."""


@dataclass(frozen=True, init=False)
class GaussianEvent:
    """mu-GDP, such as Gaussian noise with a noise multiplier of 1 / mu."""

    mu_squared: Fraction

    def __init__(self, mu_squared: Number) -> None:
        object.__setattr__(self, "mu_squared", positive(mu_squared, "mu_squared"))

    @classmethod
    def from_noise_multiplier(cls, noise_multiplier: Number) -> "GaussianEvent":
        return cls(positive(noise_multiplier, "noise_multiplier") ** -2)


@dataclass(frozen=True, init=False)
class PureEvent:
    """Any pure epsilon-DP step: Laplace noise, the exponential mechanism, the sparse vector."""

    epsilon: Fraction

    def __init__(self, epsilon: Number) -> None:
        object.__setattr__(self, "epsilon", positive(epsilon, "epsilon"))


@dataclass(frozen=True, init=False)
class ZcdpEvent:
    """rho-zCDP, with nothing more known."""

    rho: Fraction

    def __init__(self, rho: Number) -> None:
        object.__setattr__(self, "rho", positive(rho, "rho"))


@dataclass(frozen=True, init=False)
class ThresholdEvent:
    """A step that reveals nothing, except with probability delta."""

    delta: Fraction

    def __init__(self, delta: Number) -> None:
        object.__setattr__(self, "delta", probability(delta, "delta", allow_zero=False))


@dataclass(frozen=True, init=False)
class PoissonSampledEvent:
    """`event`, run on a fresh and secret sample that holds each unit with this probability."""

    probability: Fraction
    event: "Event"

    def __init__(self, probability: Number, event: "Event") -> None:
        object.__setattr__(self, "probability", sampling_probability(probability))
        object.__setattr__(self, "event", event)


@dataclass(frozen=True)
class ComposedEvent:
    events: tuple["Event", ...]


Event = GaussianEvent | PureEvent | ZcdpEvent | ThresholdEvent | PoissonSampledEvent | ComposedEvent


def sampling_probability(value: Number) -> Fraction:
    number = positive(value, "poisson_sampling_prob")
    if number > 1:
        reason = f"A sampling probability is at most 1, not {readable(number)}."
        raise InputError(reason, code="bad-poisson-sampling-prob")
    return number


def steps(event: Event) -> tuple[Event, ...]:
    """The event as a flat sequence, with no composition in it."""
    if isinstance(event, ComposedEvent):
        return tuple(step for part in event.events for step in steps(part))
    return (event,)


def compose(*events: Event) -> Event:
    """All the events in turn. The Gaussian ones merge, which loses nothing."""
    flat = steps(ComposedEvent(events))
    merged: list[Event] = [step for step in flat if not isinstance(step, GaussianEvent)]
    if mu_squared := sum(step.mu_squared for step in flat if isinstance(step, GaussianEvent)):
        merged.append(GaussianEvent(mu_squared))
    return merged[0] if len(merged) == 1 else ComposedEvent(tuple(merged))


def event_of(cost: Cost) -> Event:
    """The mechanisms behind a cost."""
    cost = cost.itemised()
    parts: list[Event] = [PureEvent(epsilon) for epsilon in cost.pure_epsilons if epsilon]
    if cost.mu_squared:
        parts.append(GaussianEvent(cost.mu_squared))
    if cost.threshold_delta:
        parts.append(ThresholdEvent(cost.threshold_delta))
    return compose(*parts)


def with_group_size(event: object, group_size: int) -> Event:
    """The guarantee for a group of this many units: mu and pure epsilon grow in proportion, and rho as the square
    (Bun and Steinke 2016, Proposition 1.9). It also takes dp_accounting's events.
    """
    group_size = positive_whole(group_size, "group_size")
    if not isinstance(event, Event):
        event = from_dp_accounting(event)
    if group_size == 1:
        return event
    match event:
        case GaussianEvent():
            return GaussianEvent(event.mu_squared * group_size**2)
        case PureEvent():
            return PureEvent(event.epsilon * group_size)
        case ZcdpEvent():
            return ZcdpEvent(event.rho * group_size**2)
        case ComposedEvent():
            return replace(event, events=tuple(with_group_size(part, group_size) for part in event.events))
    raise UnsupportedEventError(
        f"A {type(event).__name__} has no simple guarantee for groups.",
        fix="Name the group as the unit. To combine groups with sampling, lift the event first and then sample groups.",
        code="unsupported-event",
    )


def from_dp_accounting(event: Any, *, is_strict: bool = False) -> Event:
    """An event of ours that bounds this one. If `is_strict`, it takes only what `to_dp_accounting` can give."""
    import dp_accounting

    ours = partial(from_dp_accounting, is_strict=is_strict)
    match event:
        case dp_accounting.GaussianDpEvent():
            return GaussianEvent.from_noise_multiplier(event.noise_multiplier)
        case dp_accounting.dp_event.DiscreteLaplaceDpEvent() if event.sensitivity == 1 or not is_strict:
            return PureEvent(positive(event.noise_parameter, "noise_parameter") * event.sensitivity)
        case dp_accounting.ZCDpEvent(xi=0):
            return ZcdpEvent(event.rho) if event.rho else compose()
        case dp_accounting.NoOpDpEvent() | dp_accounting.PoissonSampledDpEvent(sampling_probability=0):
            return compose()
        case dp_accounting.PoissonSampledDpEvent(event=dp_accounting.NonPrivateDpEvent()):
            return ThresholdEvent(event.sampling_probability)
        case dp_accounting.PoissonSampledDpEvent():
            return PoissonSampledEvent(event.sampling_probability, ours(event.event))
        case dp_accounting.ComposedDpEvent():
            return compose(*map(ours, event.events))
        case dp_accounting.LaplaceDpEvent() if not is_strict:
            return PureEvent(1 / positive(event.noise_multiplier, "noise_multiplier"))
        case dp_accounting.SelfComposedDpEvent() if not is_strict:
            return compose(*[ours(event.event)] * event.count)
    raise UnsupportedEventError(f"No rule here covers a {type(event).__name__}.", code="unsupported-event")


def to_dp_accounting(event: Event) -> Any:
    """The same event for Google's dp_accounting, whose accountants refuse what they cannot bound."""
    import dp_accounting

    match event:
        case GaussianEvent():
            return dp_accounting.GaussianDpEvent(1 / mu_rounded_up(event.mu_squared))
        case PureEvent():
            # At sensitivity 1 this has the privacy loss of randomised response, the worst that pure DP allows.
            return dp_accounting.dp_event.DiscreteLaplaceDpEvent(float_rounded_up(event.epsilon), 1)
        case ZcdpEvent():
            return dp_accounting.ZCDpEvent(float_rounded_up(event.rho))
        case ThresholdEvent():
            return dp_accounting.PoissonSampledDpEvent(float_rounded_up(event.delta), dp_accounting.NonPrivateDpEvent())
        case PoissonSampledEvent():
            inner = to_dp_accounting(compose(event.event))
            return dp_accounting.PoissonSampledDpEvent(float_rounded_up(event.probability), inner)
        case ComposedEvent():
            return dp_accounting.ComposedDpEvent([to_dp_accounting(part) for part in event.events])
