"""The public plan of a job: its parts, its noise family and its cost. No row is read."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from fractions import Fraction

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.exact import Number, positive, probability
from plb_engine.accounting.report import PrivacyReport
from plb_engine.accounting.spend import Spend
from plb_engine.dataset.sources import Source
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.dataset.via import linked_tables
from plb_engine.errors import InputError
from plb_engine.execution.footprint import in_turn
from plb_engine.execution.scanning import Reading
from plb_engine.execution.streaming import Foreseen
from plb_engine.kernel.charging import guarantee_of, period_name
from plb_engine.kernel.context import Context
from plb_engine.ledger.charges import Periods
from plb_engine.ledger.scopes import scope_of
from plb_engine.runs import health
from plb_engine.runs.noise_family import Probe, choose_family, part_spends, step_spends
from plb_engine.runs.parts import Answer, JobPart, Step, joint_periods, joint_reads, joint_selections
from plb_engine.runs.zcdp_price import with_rho

_MIN_EPSILON = Fraction(1, 10**18)
_HEALTH_IN_REQUESTS = Fraction(3, 100)
"""Ledgers hold requests that name this share, so it stays whatever the check really takes."""


@dataclass(frozen=True, eq=False)
class JobPlan:
    spec: DatasetSpec
    parts: Sequence[JobPart]
    cost: Cost
    requested: tuple[Fraction, Fraction]
    period: date | None = None
    probe: Probe | None = None
    """If set, it chooses the noise family when the job runs."""
    kept_to: tuple[date, ...] | None = None
    """With no `period`, the only periods that its queries can see, in order."""

    @property
    def reads(self) -> Mapping[str, frozenset[str]]:
        return joint_reads(self.parts)

    @property
    def opened(self) -> list[str]:
        """The private tables that a run opens: those it reads, and those that lead rows to their units."""
        return list(dict.fromkeys([*self.reads, *sorted(linked_tables(self.spec.tables))]))

    def reading(self, sources: Mapping[str, Source]) -> Reading:
        steps = [step for part in self.parts for step in part.steps]
        known = [step.foreseen for step in steps if step.foreseen is not None]
        foreseen = sum(known, Foreseen()) if len(known) == len(steps) and self.probe is None else None
        footprint = in_turn([step.footprint for step in steps])
        return Reading(sources, self.reads, joint_selections(self.parts, self.period), foreseen, footprint)

    @property
    def period_name(self) -> str | None:
        return None if self.period is None else self.period.isoformat()

    @property
    def periods(self) -> tuple[date, ...] | None:
        """Those that it reads and charges, if not all."""
        return self.kept_to if self.period is None else (self.period,)

    @property
    def charged(self) -> Periods:
        return period_name(self.periods)

    @property
    def request(self) -> str:
        """Equal for requests that a stored release answers."""
        total = sum(part.weight for part in self.asked) / (1 - _HEALTH_IN_REQUESTS)
        parts = [[part.identity, str(part.weight / total)] for part in self.asked]
        parts.append([health.HEALTH, str(_HEALTH_IN_REQUESTS)])
        text = json.dumps([self.spec.identity(), parts, list(map(str, self.requested)), self.period_name])
        return hashlib.sha256(text.encode()).hexdigest()

    @property
    def privacy(self) -> PrivacyReport:
        return guarantee_of(self.spec, self.cost)

    @property
    def spend(self) -> Spend:
        """What the parts will share. With a probe it is the Gaussian branch, whose error is about the worst."""
        return Spend.covered_by(self.cost) if self.probe is None else self.probe.gaussian

    def spends(self) -> list[tuple[Step, Spend]]:
        return step_spends(self.parts, self.spend)

    def run(self, context: Context, *, only: type = object) -> dict[str, Answer]:
        """Check the data, and divide what that leaves among the parts. A forecast runs `only` one kind of them."""
        if self.probe is not None:
            self.probe.choose_family(context)
        answers: dict[str, Answer] = {}
        whole, spends = context.remaining.amount, part_spends(self.parts, context.remaining)
        check, own = spends[-1]
        if check.identity == health.HEALTH and isinstance(check, only):
            answers |= check.run(context, own)
            spends = part_spends(self.asked, context.remaining)
        for part, spend in spends:
            if isinstance(part, only):
                answers |= {name: each.within(spend.amount / whole) for name, each in part.run(context, spend).items()}
        return answers

    @property
    def asked(self) -> list[JobPart]:
        return [part for part in self.parts if part.identity != health.HEALTH]


def plan_job(
    spec: DatasetSpec,
    parts: Sequence[JobPart],
    epsilon: Number,
    delta: Number | None = None,
    period: date | None = None,
) -> JobPlan:
    """Add the check of the data, and take the noise family with the least predicted error."""
    total = positive(epsilon, "epsilon")
    if total < _MIN_EPSILON:
        raise InputError(
            "This epsilon is too small to calibrate noise for.", fix="Use 1e-18 or more.", code="bad-epsilon"
        )
    share = min(total / spec.budget.epsilon, Fraction(1))
    allowed = spec.budget.delta * share if delta is None else probability(delta, "delta")
    check = health.HealthCheck(spec, parts)
    parts = [*parts, check]
    if not allowed and any(step.has_threshold for part in parts for step in part.steps):
        raise InputError(
            "Choosing open keys needs a delta above 0.",
            fix="Give the budget a delta such as 1e-6, declare the column's `values`, or group into fewer cells.",
            code="bad-delta",
        )
    cost, probe = choose_family(parts, total, allowed, scope_of(spec).limit)
    if spec.budget.accounting == "rdp":
        cost = with_rho(cost, parts[:-1], check)
    return JobPlan(spec, parts, cost, (total, allowed), period, probe, None if period else joint_periods(parts))
