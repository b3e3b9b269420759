"""One config of several, which share a guarantee that is fixed before any of them runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, ClassVar

from plb_engine.accounting import events
from plb_engine.accounting.cost import NOISELESS_EPSILON, Cost
from plb_engine.accounting.exact import Number, positive
from plb_engine.accounting.gaussian import gaussian_epsilon, largest_mu_squared
from plb_engine.accounting.mechanism import Mechanism
from plb_engine.errors import InputError
from plb_engine.standalone.base import MechanismConfig, Target, checked_config, configured

_MOST_CONFIGS = 1000
_MOST_WEIGHT = 10**9


def compose(
    configs: Sequence[MechanismConfig] | Mapping[str, MechanismConfig],
    weights: Sequence[Number] | Mapping[str, Number] | None = None,
) -> "ComposedConfig":
    """A config for `calibrate` that runs all of these, dividing its budget in proportion to `weights`, or equally."""
    return ComposedConfig(configs, weights)


@dataclass(frozen=True)
class ComposedConfig(MechanismConfig):
    enforces_people: ClassVar[bool] = True
    """Each part is checked in its turn."""

    configs: Sequence[MechanismConfig] | Mapping[str, MechanismConfig]
    weights: Sequence[Number] | Mapping[str, Number] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.configs, list | tuple | Mapping) or not 0 < len(self.configs) <= _MOST_CONFIGS:
            raise InputError(f"compose takes a list or a dict of 1 to {_MOST_CONFIGS:,} configs.", code="bad-mechanism")
        parts = tuple(map(checked_config, self._one_each(self.configs, "configs")))
        self._normalise(configs=dict(self.configs) if isinstance(self.configs, Mapping) else parts)
        if self.weights is not None:
            weights = [positive(each, "weights") for each in self._one_each(self.weights, "weights")]
            if not Fraction(1, _MOST_WEIGHT) <= min(weights) <= max(weights) <= _MOST_WEIGHT:
                raise InputError("Each weight must be from 1e-9 to 1e9.", code="bad-weights")
            self._normalise(weights=tuple(map(float, weights)))

    def configure(self, target: Target) -> "Composition":
        """Weights divide epsilon. Parts with Gaussian noise pool their shares, and divide the mu squared that buys.

        Every part is first offered a place in the pool and a delta of its own. What it does not take is withdrawn and
        shared among the others, until all take what they are offered.
        """
        configs = self._one_each(self.configs, "configs")
        weights = [positive(each, "weights") for each in self.weights or [1] * len(configs)]
        shares = [each / sum(weights) for each in weights]
        with_delta = set(range(len(configs) if target.delta else 0))
        pool = with_delta if target.poisson_sampling_prob == 1 else set()
        while True:
            offers = _offers(target, shares, pool, with_delta)
            parts = [configured(config, offer) for config, offer in zip(configs, offers, strict=True)]
            costs = [part.cost for part in parts]
            pooled = {at for at in pool if _is_pooled(parts[at], offers[at])}
            needy = {at for at in with_delta if at in pool - pooled or _own_delta(costs[at], at in pooled)}
            if (pooled, needy) == (pool, with_delta):
                return Composition(self, tuple(parts), _total_cost(target, costs, offers))
            pool, with_delta = pooled, needy

    def values_for_each(self, value: Any) -> list[Any]:
        is_one_each = isinstance(value, list | tuple) or (
            isinstance(value, Mapping) and isinstance(self.configs, Mapping)
        )
        return self._one_each(value, "value") if is_one_each else [value] * len(self.configs)

    def _one_each(self, given: Any, what: str) -> list[Any]:
        if isinstance(given, Mapping) and isinstance(self.configs, Mapping) and set(given) == set(self.configs):
            return [given[name] for name in self.configs]
        if isinstance(given, str | Mapping) or not hasattr(given, "__len__") or len(given) != len(self.configs):
            fix = "Give a list in their order or, if they have names, a dict by name."
            reason = f"{what} must have one entry for each of the {len(self.configs)} configs."
            raise InputError(reason, fix=fix, code=f"bad-{what}")
        return list(given)


@dataclass(frozen=True)
class Composition(Mechanism):
    """Each part's answer, in a list or by name. Every value is checked before any part runs."""

    config: ComposedConfig
    parts: tuple[Mechanism, ...]
    total: Cost

    def __post_init__(self) -> None:
        if len({part.unit for part in self.parts} - {None}) > 1 or len({part.adjacency for part in self.parts}) > 1:
            reason = "These configs protect different units, or differ in adjacency, so their costs do not add up."
            raise InputError(reason, fix="Give them all the same `unit`.", code="scope-mismatch")

    @property
    def cost(self) -> Cost:
        return self.total

    @property
    def dp_event(self) -> events.Event:
        return events.compose(*(part.dp_event for part in self.parts))

    @property
    def adjacency(self) -> str:
        return self.parts[0].adjacency

    @property
    def unit(self) -> str | None:
        return next((part.unit for part in self.parts if part.unit), None)

    def prepare(self, value: Any) -> Callable[[], Any]:
        calls = [part.prepare(own) for part, own in zip(self.parts, self.config.values_for_each(value), strict=True)]
        if isinstance(names := self.config.configs, Mapping):
            return lambda: {name: call() for name, call in zip(names, calls, strict=True)}
        return lambda: [call() for call in calls]

    def __call__(self, value: Any) -> Any:
        return self.prepare(value)()


def _offers(target: Target, shares: Sequence[Fraction], pool: set[int], with_delta: set[int]) -> list[Target]:
    """The pool counts as one more part in an equal division of delta."""
    delta, whole = target.delta / (len(with_delta) + bool(pool) or 1), sum(shares[at] for at in pool)
    offers = []
    for at, share in enumerate(shares):
        own = Target.of(target.epsilon * share, delta * (at in with_delta), target.group_size)
        pooled = None
        if at in pool:
            mu_squared = largest_mu_squared(min(target.epsilon * whole, NOISELESS_EPSILON), delta) * share / whole
            pooled = Cost.gaussian(max(gaussian_epsilon(mu_squared, delta), own.epsilon), delta, at_most=mu_squared)
        offers.append(replace(own, poisson_sampling_prob=target.poisson_sampling_prob, pooled=pooled))
    return offers


def _is_pooled(part: Mechanism, offer: Target) -> bool:
    """A composition has a pool of its own."""
    is_gaussian = not isinstance(part, Composition) and not part.cost.pure_epsilons
    return offer.pooled is not None and is_gaussian and part.cost.mu_squared == offer.pooled.mu_squared


def _own_delta(cost: Cost, is_pooled: bool) -> Fraction:
    return cost.threshold_delta if is_pooled else cost.delta


def _total_cost(target: Target, costs: Sequence[Cost], offers: Sequence[Target]) -> Cost:
    """Claim: the parts together meet the target, and the filters are charged for every mechanism in them.

    Why: mu squared adds up within the pool, which so meets the sum of its parts' epsilons at its own delta. The pool,
    its thresholds and the other parts then add up by basic composition, and each is checked against its offer here.
    """
    delta = max((offer.pooled.delta for offer in offers if offer.pooled), default=Fraction(0))
    for cost, offer in zip(costs, offers, strict=True):
        own = _own_delta(cost, offer.pooled is not None)
        if own > offer.delta or (offer.pooled is None and cost.epsilon > offer.epsilon):
            raise InputError("A config's mechanism costs more than the target that it was given.", code="bad-mechanism")
        delta += own
    return Cost.of_parts(target.epsilon, delta, costs)
