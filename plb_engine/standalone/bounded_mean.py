"""The mean of a public number of values within public bounds. Neighbours replace one value."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from fractions import Fraction
from numbers import Integral
from typing import Any

import numpy as np

from plb_engine.accounting.cost import REPLACE_ONE, Cost
from plb_engine.accounting.exact import Number, positive, printed_rounded_up
from plb_engine.accounting.report import PrivacyReport
from plb_engine.accounting.spend import Family, Spend
from plb_engine.errors import InputError
from plb_engine.execution.grid import ONE
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.meter import Meter
from plb_engine.ledger.budgets import MechanismBudget, PrivacyBudget
from plb_engine.noise.source import noise_source
from plb_engine.standalone.base import Target
from plb_engine.standalone.values import checked_bounds, checked_list

PURE_DP = "pure_epsilon_dp_mathematical_model"
_NOTE = "Clamped values are added exactly on a fixed-point grid, and the noise is an exact discrete Laplace."


@dataclass(frozen=True, eq=False)
class BoundedMeanQuery:
    """`values` are private, one for each person. Their number, the name and the bounds are public."""

    name: str
    values: Any = field(repr=False)
    lower: float
    upper: float

    def __post_init__(self) -> None:
        check_name(self.name)
        lower, upper = checked_bounds(self.lower, self.upper)
        values = checked_list(self.values).astype(np.float64)
        values.flags.writeable = False  # A NaN put in after the check would escape the clamp.
        for name, value in {"values": values, "lower": lower, "upper": upper}.items():
            object.__setattr__(self, name, value)

    @property
    def n(self) -> int:
        return len(self.values)

    @property
    def sensitivity(self) -> float:
        return (self.upper - self.lower) / self.n


@dataclass(frozen=True)
class MeanRelease:
    """A noisy mean and public facts. Its fields can also be read as keys."""

    name: str
    value: float
    lower: float
    upper: float
    epsilon: float
    delta: float
    noise_scale: float
    adjacency: str
    guarantee: str
    privacy: PrivacyReport = field(repr=False)

    def as_dict(self) -> dict[str, Any]:
        """Plain JSON values."""
        return {each.name: getattr(self, each.name) for each in fields(self)} | {"privacy": self.privacy.as_dict()}

    def __getitem__(self, key: str) -> Any:
        return self.as_dict()[key]


@dataclass(frozen=True)
class BoundedMeanRelease(MeanRelease):
    n: int
    sensitivity: float


def release_bounded_mean(
    query: BoundedMeanQuery, *, epsilon: Number, seed: int | None = None, budget: MechanismBudget | None = None
) -> BoundedMeanRelease:
    """The noisy mean, charged to `budget` first. A seed is for tests, and its result is labelled as not private."""
    _checked_queries([query])
    target, draws = Target.of(epsilon), _draws(seed)
    charge(budget, target.pure_cost, query.name)
    return _release(query, target, draws)


def release_bounded_means(
    queries: Iterable[BoundedMeanQuery],
    *,
    epsilon_total: Number,
    seed: int | None = None,
    weights: Sequence[Number] | Mapping[str, Number] | None = None,
    budget: MechanismBudget | None = None,
) -> dict[str, Any]:
    """Several means, whose epsilons are in proportion to `weights` and add up exactly. `budget` pays all or nothing."""
    queries, total = _checked_queries(queries), Target.of(epsilon_total).epsilon
    targets, draws = [Target.of(total * share) for share in _shares(queries, weights)], _draws(seed)
    cost = Cost.pure(*(target.epsilon for target in targets))
    charge(budget, cost, ", ".join(query.name for query in queries))
    split, releases = PrivacyBudget(total), []
    for query, target in zip(queries, targets, strict=True):
        charge(split, target.pure_cost, query.name)
        releases.append(_release(query, target, draws))
    return {
        "mechanism": "bounded_mean_laplace",
        "adjacency": REPLACE_ONE,
        "guarantee": releases[0].guarantee,
        "implementation_note": _NOTE,
        "budget": split.as_dict(),
        "releases": [release.as_dict() for release in releases],
        "privacy": _report(cost, draws).as_dict(),
    }


def _release(query: BoundedMeanQuery, target: Target, draws: Draws) -> BoundedMeanRelease:
    """Claim: this is epsilon-DP when one value is replaced.

    Why: each value becomes a whole number from 0 to ONE on its own, so their exact total moves by at most ONE.
    """
    width, spend = query.upper - query.lower, Spend(Family.LAPLACE, target.useful_epsilon)
    shares = (query.values.clip(query.lower, query.upper) - query.lower) / width
    total = np.rint(shares * ONE).astype(np.int64).sum(keepdims=True)
    noisy, _ = Meter(draws, spend).add_noise(total, ONE, spend)
    privacy = _report(target.pure_cost, draws)
    return BoundedMeanRelease(
        name=query.name,
        value=query.lower + query.sensitivity * float(noisy[0]) / ONE,
        lower=query.lower,
        upper=query.upper,
        epsilon=printed_rounded_up(target.epsilon),
        delta=0.0,
        noise_scale=query.sensitivity * spend.noise(ONE).scale / ONE,
        adjacency=REPLACE_ONE,
        guarantee=PURE_DP if draws.source.is_private else privacy.guarantee,
        privacy=privacy,
        n=query.n,
        sensitivity=query.sensitivity,
    )


def charge(budget: MechanismBudget | None, cost: Cost, label: str) -> None:
    """A budget that has paid for a release under add-or-remove refuses this one."""
    if isinstance(budget, MechanismBudget):
        budget.charge(cost, label=label, adjacency=REPLACE_ONE)
    elif budget is not None:
        raise InputError("budget must come from PrivacyBudget(...) or budget(...).", code="bad-budget")


def check_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip():
        raise InputError("A query needs a name.", fix="Say what is averaged. The name is public.", code="bad-name")


def _checked_queries(given: object) -> list[BoundedMeanQuery]:
    queries = list(given) if isinstance(given, Iterable) else []
    if not queries or not all(isinstance(query, BoundedMeanQuery) for query in queries):
        raise InputError("A list of queries is needed, and each must be a BoundedMeanQuery.", code="bad-query")
    if len({query.name for query in queries}) < len(queries):
        raise InputError("Two queries have the same name.", fix="Rename one.", code="bad-name")
    return queries


def _shares(
    queries: Sequence[BoundedMeanQuery], weights: Sequence[Number] | Mapping[str, Number] | None
) -> list[Fraction]:
    names = [query.name for query in queries]
    if isinstance(weights, Mapping):
        weights = [weights[name] for name in names] if set(weights) == set(names) else []
    weights = [1] * len(names) if weights is None else weights
    sizes = [positive(weight, "weights") for weight in weights] if isinstance(weights, Iterable) else []
    if len(sizes) != len(names):
        raise InputError("weights must have one number for each query, in order or by name.", code="bad-weights")
    return [size / sum(sizes) for size in sizes]


def _draws(seed: int | None) -> Draws:
    if not isinstance(seed, Integral | None):
        raise InputError("seed must be a whole number.", fix="Leave it out for a private result.", code="bad-seed")
    return Draws(noise_source(seed=None if seed is None else int(seed)))


def _report(cost: Cost, draws: Draws) -> PrivacyReport:
    report = PrivacyReport.from_cost(cost, unit="row", adjacency=REPLACE_ONE)
    return report if draws.source.is_private else report.not_private()
