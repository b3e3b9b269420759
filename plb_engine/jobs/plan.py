"""The public plan of a job: its parts, its noise family and its cost. No row is read."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from fractions import Fraction

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.exact import Number, positive, probability
from plb_engine.accounting.filters import Limit
from plb_engine.accounting.gaussian import largest_mu_squared
from plb_engine.accounting.report import PrivacyReport
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.errors import InputError
from plb_engine.execution.runner import Data
from plb_engine.jobs import health
from plb_engine.ledger.ledger import Ledger, Scope
from plb_engine.mechanisms.curator import Curator, Draws
from plb_engine.mechanisms.spend import Family, Spend
from plb_engine.parts import Answer, Part, Step, joint_reads

EPSILON_RANGE = (Fraction(1, 10**18), Fraction(10**30))
"""Below this an answer is only noise. Above it there is no noise left to remove."""


@dataclass(frozen=True, eq=False)
class JobPlan:
    spec: DatasetSpec
    parts: Sequence[Part]
    spend: Spend
    cost: Cost
    requested: tuple[Fraction, Fraction]
    period: date | None = None

    @property
    def reads(self) -> Mapping[str, frozenset[str]]:
        return joint_reads([part.reads for part in self.parts])

    @property
    def period_name(self) -> str | None:
        return None if self.period is None else self.period.isoformat()

    @property
    def request(self) -> str:
        """Equal for requests that a stored release answers."""
        total = sum(part.weight for part in self.parts)
        parts = [[part.identity, str(part.weight / total)] for part in self.parts]
        text = json.dumps([self.spec.identity(), parts, list(map(str, self.requested)), self.period_name])
        return hashlib.sha256(text.encode()).hexdigest()

    @property
    def privacy(self) -> PrivacyReport:
        per = self.spec.main.per
        notes = [f"Each period ({per}) is protected apart: a person in n periods has n times this budget."] * bool(per)
        return PrivacyReport.from_cost(self.cost, unit=scope_of(self.spec).unit, notes=notes)

    def spends(self) -> list[tuple[Step, Spend]]:
        return _step_spends(self.parts, self.spend)

    def run(self, data: Data, draws: Draws) -> dict[str, Answer]:
        """Take every private step. The cost must already be charged."""
        curator = Curator(draws, self.spend)
        answers: dict[str, Answer] = {}
        for part, spend in _part_spends(self.parts, self.spend):
            answers |= part.run(data, curator, spend)
        return answers


def plan_job(
    spec: DatasetSpec, parts: Sequence[Part], epsilon: Number, delta: Number | None = None, period: date | None = None
) -> JobPlan:
    """Add the check for dirty columns, and take the noise family with the least predicted error."""
    total = positive(epsilon, "epsilon")
    if total < EPSILON_RANGE[0]:
        raise InputError(
            "This epsilon is too small to calibrate noise for.", fix="Use 1e-18 or more.", code="bad-epsilon"
        )
    share = min(total / spec.budget.epsilon, Fraction(1))
    allowed = spec.budget.delta * share if delta is None else probability(delta, "delta")
    weight = sum(part.weight for part in parts) * health.SHARE / (1 - health.SHARE)
    parts = [*parts, health.HealthCheck(spec, joint_reads([part.reads for part in parts]), weight)]
    has_threshold = any(step.has_threshold for part in parts for step in part.steps)
    if has_threshold and not allowed:
        raise InputError(
            "Choosing open keys needs a delta above 0.",
            fix="Give the budget a delta such as 1e-6, or declare the column's `values`.",
            code="bad-delta",
        )
    options = _options(total, allowed, has_threshold=has_threshold, limit=scope_of(spec).limit)
    spend, cost = min(options, key=lambda option: _log_error(parts, option[0]))
    return JobPlan(spec, parts, spend, cost, (total, allowed), period)


def scope_of(spec: DatasetSpec) -> Scope:
    main, budget = spec.main, spec.budget
    unit = "row" if main.unit is None else main.unit + (f" per {main.per}" if main.per else "")
    return Scope(spec.scope, unit, Limit(budget.epsilon, budget.delta, budget.accounting))


def ledger_of(spec: DatasetSpec) -> Ledger:
    return Ledger.default() if spec.ledger is None else Ledger.at(spec.ledger)


def _options(epsilon: Fraction, delta: Fraction, *, has_threshold: bool, limit: Limit) -> list[tuple[Spend, Cost]]:
    used, options = min(epsilon, EPSILON_RANGE[1]), []
    # For the same error, the rdp and gdp filters always charge Laplace noise more than Gaussian.
    if limit.accounting == "basic" or not delta:
        threshold = delta if has_threshold else Fraction(0)
        cost = Cost(epsilon, threshold, pure_epsilons=(epsilon,), threshold_delta=threshold)
        options.append((Spend(Family.LAPLACE, used, threshold), cost))
    if delta:
        threshold = delta / 2 if has_threshold else Fraction(0)
        mu_squared = largest_mu_squared(used, delta - threshold)
        if limit.accounting != "basic" and epsilon <= limit.epsilon:
            # A filter keeps some delta in reserve, and a request for the whole budget should still fit.
            mu_squared = min(mu_squared, limit.capacity.amount * (2 if limit.accounting == "rdp" else 1))
        cost = Cost(epsilon, delta, mu_squared=mu_squared, threshold_delta=threshold)
        options.append((Spend(Family.GAUSSIAN, mu_squared, threshold), cost))
    return options


def _log_error(parts: Sequence[Part], spend: Spend) -> float:
    return sum(float(own.amount / spend.amount) * math.log(step.error(own)) for step, own in _step_spends(parts, spend))


def _part_spends(parts: Sequence[Part], spend: Spend) -> list[tuple[Part, Spend]]:
    """Weights divide the budget, and every threshold gets an equal part of the delta."""
    total = sum(part.weight for part in parts)
    thresholds = [sum(step.has_threshold for step in part.steps) for part in parts]
    return [
        (part, spend.share(part.weight / total, of_delta=Fraction(own, sum(thresholds) or 1)))
        for part, own in zip(parts, thresholds, strict=True)
    ]


def _step_spends(parts: Sequence[Part], spend: Spend) -> list[tuple[Step, Spend]]:
    return [
        (
            step,
            own.share(step.share, of_delta=Fraction(step.has_threshold, sum(s.has_threshold for s in part.steps) or 1)),
        )
        for part, own in _part_spends(parts, spend)
        for step in part.steps
    ]
