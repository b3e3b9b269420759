"""Divide a job's budget among its parts, and choose its noise family by predicted error."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.filters import Limit
from plb_engine.accounting.gaussian import largest_mu_squared
from plb_engine.accounting.spend import Family, Spend
from plb_engine.execution.runner import Data
from plb_engine.kernel.meter import Curator
from plb_engine.mechanisms.spread_probe import Grouping, is_spread
from plb_engine.runs.parts import Part, Step

_PROBE_SHARE = Fraction(3, 100)
_CLOSE_ENOUGH = 1.25
"""A probe is not worth its cost unless either family could win by this factor."""
_NOISELESS_EPSILON = Fraction(10**30)


@dataclass(frozen=True, eq=False)
class Probe:
    """Laplace noise is up to three times as accurate if people keep to few cells, and Gaussian noise if they spread.

    Claim: the probe and either branch together are (epsilon, delta)-DP. Why: the probe is pure, each branch is
    calibrated to the rest of epsilon and all of delta, and basic composition lets later steps depend on earlier ones.
    """

    spend: Spend
    groupings: Sequence[tuple[Grouping, Fraction]]
    break_even: float
    laplace: Spend
    gaussian: Spend

    def choose(self, data: Data, curator: Curator) -> Spend:
        spread = is_spread(data, curator, self.groupings, self.break_even, self.spend)
        return self.gaussian if spread else self.laplace


def choose_family(
    parts: Sequence[Part], epsilon: Fraction, delta: Fraction, limit: Limit
) -> tuple[Spend, Cost, Probe | None]:
    """With a probe, the spend is its Gaussian branch, whose error the probe should at worst come close to."""
    has_threshold = any(step.has_threshold for part in parts for step in part.steps)
    laplace = _laplace(epsilon, delta * has_threshold)
    if not delta:
        return *laplace, None
    gaussian = _gaussian(epsilon, delta, limit, has_threshold=has_threshold)
    if limit.accounting != "basic":
        return *gaussian, None  # For the same error, the rdp and gdp filters charge Laplace noise more.
    lead = _log_error(parts, gaussian[0]) - _log_error(parts, laplace[0])
    unknown: dict[Grouping, Fraction] = defaultdict(Fraction)
    for step, spend in step_spends(parts, laplace[0]):
        if step.grouping is not None:
            unknown[step.grouping] += spend.amount / laplace[0].amount
    worst = sum(float(share) * math.log(grouping.cells.size) / 2 for grouping, share in unknown.items())
    if min(lead, worst - lead) < math.log(_CLOSE_ENOUGH):
        return *(laplace if lead > worst - lead else gaussian), None
    rest, total = epsilon * (1 - _PROBE_SHARE), sum(unknown.values())
    probe = Probe(
        _laplace(epsilon * _PROBE_SHARE, Fraction(0))[0],
        [(grouping, share / total) for grouping, share in unknown.items()],
        math.exp(lead / total),
        _laplace(rest, delta * has_threshold)[0],
        _gaussian(rest, delta, limit, has_threshold=has_threshold)[0],
    )
    return probe.gaussian, _laplace(epsilon, delta)[1], probe


def part_spends(parts: Sequence[Part], spend: Spend) -> list[tuple[Part, Spend]]:
    """Weights divide the budget, and every threshold gets an equal part of the delta."""
    total = sum(part.weight for part in parts)
    thresholds = [sum(step.has_threshold for step in part.steps) for part in parts]
    return [
        (part, spend.share(part.weight / total, of_delta=Fraction(own, sum(thresholds) or 1)))
        for part, own in zip(parts, thresholds, strict=True)
    ]


def step_spends(parts: Sequence[Part], spend: Spend) -> list[tuple[Step, Spend]]:
    spends = []
    for part, own in part_spends(parts, spend):
        thresholds = sum(step.has_threshold for step in part.steps) or 1
        spends += [(s, own.share(s.share, of_delta=Fraction(s.has_threshold, thresholds))) for s in part.steps]
    return spends


def _laplace(epsilon: Fraction, delta: Fraction) -> tuple[Spend, Cost]:
    """Its cost, a pure step that may fail with probability delta, also covers any (epsilon, delta)-DP release."""
    spend = Spend(Family.LAPLACE, min(epsilon, _NOISELESS_EPSILON), delta)
    return spend, Cost(epsilon, delta, pure_epsilons=(epsilon,), threshold_delta=delta)


def _gaussian(epsilon: Fraction, delta: Fraction, limit: Limit, *, has_threshold: bool) -> tuple[Spend, Cost]:
    threshold = delta / 2 * has_threshold
    mu_squared = largest_mu_squared(min(epsilon, _NOISELESS_EPSILON), delta - threshold)
    if limit.accounting != "basic" and epsilon <= limit.epsilon:
        # A filter keeps some delta in reserve, and a request for the whole budget should still fit.
        mu_squared = min(mu_squared, limit.capacity.amount * (2 if limit.accounting == "rdp" else 1))
    cost = Cost(epsilon, delta, mu_squared=mu_squared, threshold_delta=threshold)
    return Spend(Family.GAUSSIAN, mu_squared, threshold), cost


def _log_error(parts: Sequence[Part], spend: Spend) -> float:
    return sum(float(own.amount / spend.amount) * math.log(step.error(own)) for step, own in step_spends(parts, spend))
