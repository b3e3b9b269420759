"""The two stages of a mechanism: a public config, and the mechanism that calibrating it gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

from plb_engine.accounting.cost import NOISELESS_EPSILON, Cost
from plb_engine.accounting.events import sampling_probability
from plb_engine.accounting.exact import Number, positive, positive_whole, probability
from plb_engine.accounting.mechanism import Mechanism
from plb_engine.accounting.sampling import before_sampling
from plb_engine.accounting.spend import Family, Spend
from plb_engine.errors import InputError
from plb_engine.kernel.draws import Draws
from plb_engine.noise.source import NoiseSource

Checked = TypeVar("Checked")

_SMALLEST_EPSILON = _SMALLEST_RATE = Fraction(1, 10**18)


@dataclass(frozen=True)
class Target:
    """The guarantee to meet, for people with up to `group_size` rows who are each sampled with this probability."""

    epsilon: Fraction
    delta: Fraction = Fraction(0)
    group_size: int = 1
    poisson_sampling_prob: Fraction = Fraction(1)
    pooled: Cost | None = None
    """In a composition, what Gaussian noise may cost in place of `epsilon`. Then `delta` is for thresholds alone."""

    @classmethod
    def of(
        cls, epsilon: Number | None, delta: Number = 0, group_size: int = 1, poisson_sampling_prob: Number = 1
    ) -> "Target":
        allowed = positive(epsilon, "epsilon")
        if allowed < _SMALLEST_EPSILON:
            reason = "This epsilon is too small to calibrate noise for."
            raise InputError(reason, fix="Use 1e-18 or more.", code="bad-epsilon")
        size, rate = positive_whole(group_size, "group_size"), sampling_probability(poisson_sampling_prob)
        if rate < _SMALLEST_RATE:
            reason = "This sample is too small to scale up."
            raise InputError(reason, fix="Use 1e-18 or more.", code="bad-poisson-sampling-prob")
        return cls(allowed, probability(delta, "delta"), size, rate)

    @property
    def useful_epsilon(self) -> Fraction:
        return min(self.epsilon, NOISELESS_EPSILON)

    @property
    def pure_cost(self) -> Cost:
        return Cost.pure(self.epsilon)

    @property
    def on_sample(self) -> "Target":
        """What a mechanism may spend on the sample."""
        rate = self.poisson_sampling_prob
        return self if rate == 1 else Target(*before_sampling(self.useful_epsilon, self.delta, rate), self.group_size)

    def cost_with(self, family: Family, *, has_threshold: bool = False) -> Cost:
        """The most that one kind of noise may spend, with no credit for sampling."""
        if has_threshold and not self.delta:
            fix = "Give one, such as 1e-6, or declare the column's `values`."
            raise InputError("Choosing open keys needs a delta above 0.", fix=fix, code="bad-delta")
        failure = self.delta * has_threshold
        if family is Family.LAPLACE:
            return Cost.pure(self.epsilon, threshold_delta=failure)
        if self.pooled is not None:
            return replace(self.pooled, delta=self.pooled.delta + failure, threshold_delta=failure)
        return Cost.gaussian(self.epsilon, self.delta, threshold_delta=failure / 2)

    def quietest_cost(self, error: Callable[[Spend], float], *, has_threshold: bool = False) -> Cost:
        """That of the kind of noise with the least error."""
        families = list(Family) if self.delta or self.pooled else [Family.LAPLACE]
        costs = (self.cost_with(family, has_threshold=has_threshold) for family in families)
        return min(costs, key=lambda cost: error(Spend.covered_by(cost)))


class MechanismConfig(ABC):
    """Public settings with no budget. A subclass that is a dataclass can be written to YAML and read back."""

    types: ClassVar[dict[str, type["MechanismConfig"]]] = {}
    enforces_people: ClassVar[bool] = False
    """Whether its mechanism sees rows, and itself holds people to `group_size` and samples them."""

    def __init_subclass__(cls) -> None:
        MechanismConfig.types[cls.__name__] = cls

    @abstractmethod
    def configure(self, target: Target) -> Mechanism:
        """The mechanism with the least noise that meets the target. Use `calibrate`, which checks the target."""

    def _normalise(self, **fields: object) -> None:
        """Store checked fields on a frozen config, so that equal settings compare equal however they were typed."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)


def calibrate(
    config: MechanismConfig,
    *,
    epsilon: Number,
    delta: Number = 0,
    group_size: int = 1,
    poisson_sampling_prob: Number = 1,
) -> Mechanism:
    """A mechanism of which each call is (epsilon, delta)-DP. Nothing is spent until a budget consumes it."""
    return configured(checked_config(config), Target.of(epsilon, delta, group_size, poisson_sampling_prob))


def checked_config(config: object) -> MechanismConfig:
    if not isinstance(config, MechanismConfig):
        fix = "Pass a config such as GaussianConfig(sensitivity=1)."
        raise InputError(f"A {type(config).__name__} is not a mechanism config.", fix=fix, code="bad-mechanism")
    return config


def configured(config: MechanismConfig, target: Target) -> Mechanism:
    if not config.enforces_people and (target.group_size > 1 or target.poisson_sampling_prob < 1):
        raise InputError(
            f"A {type(config).__name__} never sees people's rows, so it can neither bound nor sample them.",
            fix="Use a config that takes rows, such as CountConfig, SumConfig or HistogramConfig.",
            code="bad-group-size" if target.group_size > 1 else "bad-poisson-sampling-prob",
        )
    return config.configure(target)


class Standalone(Mechanism, Generic[Checked]):
    """A mechanism in two steps, with the charge between them."""

    @abstractmethod
    def check(self, value: Any) -> Checked:
        """A copy of the value in the form that `run` takes. Every refusal happens here, and nothing is drawn."""

    @abstractmethod
    def run(self, value: Checked, draws: Draws) -> Any:
        """Take the private steps."""

    def prepare(self, value: Any) -> Callable[[], Any]:
        return partial(self.run, self.check(value), Draws(NoiseSource()))

    def __call__(self, value: Any) -> Any:
        """One release that no budget counts. `MechanismBudget.consume` is the same call, charged."""
        return self.prepare(value)()
