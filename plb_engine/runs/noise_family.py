"""Divide a job's budget among its parts, and choose its noise family by predicted error."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.filters import Limit
from plb_engine.accounting.spend import Spend
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.breadth_probe import Grouping, are_broad
from plb_engine.runs.parts import JobPart, Step
from plb_engine.tuning import shares

_CLOSE_ENOUGH = 1.25
"""A probe is not worth its cost unless either family could win by this factor."""


@dataclass(frozen=True, eq=False)
class Probe:
    """Laplace noise is up to three times as accurate if people keep to few cells, and Gaussian noise if they do not."""

    spend: Spend
    groupings: Sequence[tuple[Grouping, Fraction]]
    break_even: float
    laplace: Spend
    gaussian: Spend
    """What it will leave in each case."""

    def finds_broad(self, context: Context) -> bool:
        return are_broad(context, self.groupings, self.break_even, self.spend)

    def choose_family(self, context: Context) -> None:
        if self.finds_broad(context):
            context.switch_to_gaussian(self.gaussian.threshold_delta / self.laplace.threshold_delta)


def choose_family(
    parts: Sequence[JobPart], epsilon: Fraction, delta: Fraction, limit: Limit
) -> tuple[Cost, Probe | None]:
    """With a probe the cost is a pure step that may fail with probability delta, which covers either family."""
    has_threshold = any(step.has_threshold for part in parts for step in part.steps)
    pure = Cost.pure(epsilon, threshold_delta=delta * has_threshold)
    if not delta:
        return pure, None
    gaussian = _gaussian(epsilon, delta, limit, has_threshold=has_threshold)
    if limit.accounting != "basic":
        return gaussian, None  # For the same error, the rdp and gdp filters charge Laplace noise more.
    laplace = Spend.covered_by(pure)
    lead = log_error(parts, Spend.covered_by(gaussian)) - log_error(parts, laplace)
    unknown: dict[Grouping, Fraction] = defaultdict(Fraction)
    for step, spend in step_spends(parts, laplace):
        if step.grouping is not None:
            unknown[step.grouping] += spend.amount / laplace.amount
    worst = sum(float(share) * math.log(grouping.cells.size) / 2 for grouping, share in unknown.items())
    if min(lead, worst - lead) < math.log(_CLOSE_ENOUGH):
        return pure if lead > worst - lead else gaussian, None
    either, total = Cost.pure(epsilon, threshold_delta=delta), sum(unknown.values())
    rest = Spend.covered_by(either).share(1 - shares.BREADTH_PROBE, of_delta=Fraction(1))
    return either, Probe(
        laplace.share(shares.BREADTH_PROBE),
        [(grouping, share / total) for grouping, share in unknown.items()],
        math.exp(lead / total),
        rest,
        Spend.covered_by(_gaussian(rest.amount, delta, limit, has_threshold=has_threshold)),
    )


def part_spends(parts: Sequence[JobPart], spend: Spend) -> list[tuple[JobPart, Spend]]:
    """Weights divide the budget, and every threshold gets an equal part of the delta."""
    total = sum(part.weight for part in parts)
    thresholds = [sum(step.has_threshold for step in part.steps) for part in parts]
    return [
        (part, spend.share(part.weight / total, of_delta=Fraction(own, sum(thresholds) or 1)))
        for part, own in zip(parts, thresholds, strict=True)
    ]


def step_spends(parts: Sequence[JobPart], spend: Spend) -> list[tuple[Step, Spend]]:
    spends = []
    for part, own in part_spends(parts, spend):
        thresholds = sum(step.has_threshold for step in part.steps) or 1
        spends += [(s, own.share(s.share, of_delta=Fraction(s.has_threshold, thresholds))) for s in part.steps]
    return spends


def _gaussian(epsilon: Fraction, delta: Fraction, limit: Limit, *, has_threshold: bool) -> Cost:
    most = None
    if limit.accounting != "basic" and epsilon <= limit.epsilon:
        # A filter keeps some delta in reserve, and a request for the whole budget should still fit.
        most = limit.capacity.amount * (2 if limit.accounting == "rdp" else 1)
    return Cost.gaussian(epsilon, delta, threshold_delta=delta / 2 * has_threshold, at_most=most)


def log_error(parts: Sequence[JobPart], spend: Spend) -> float:
    return sum(float(own.amount / spend.amount) * math.log(step.error(own)) for step, own in step_spends(parts, spend))
