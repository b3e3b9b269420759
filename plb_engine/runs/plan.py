"""The public plan of a job: its parts, its noise family and its cost. No row is read."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from fractions import Fraction

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.exact import Number, positive, probability
from plb_engine.accounting.report import PrivacyReport
from plb_engine.accounting.spend import Spend
from plb_engine.dataset.sources import Source
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.errors import InputError
from plb_engine.execution.runner import Data
from plb_engine.execution.scanning import Reading
from plb_engine.kernel.meter import Curator, Draws
from plb_engine.ledger.scopes import scope_of
from plb_engine.runs import health
from plb_engine.runs.noise_family import Probe, choose_family, part_spends, step_spends
from plb_engine.runs.parts import Answer, Part, Step, joint_reads, joint_selections

_MIN_EPSILON = Fraction(1, 10**18)


@dataclass(frozen=True, eq=False)
class JobPlan:
    spec: DatasetSpec
    parts: Sequence[Part]
    spend: Spend
    cost: Cost
    requested: tuple[Fraction, Fraction]
    period: date | None = None
    probe: Probe | None = None
    """If set, it chooses between `spend` and Laplace noise when the job runs."""

    @property
    def reads(self) -> Mapping[str, frozenset[str]]:
        return joint_reads(self.parts)

    def reading(self, sources: Mapping[str, Source]) -> Reading:
        return Reading(sources, self.reads, joint_selections(self.parts, self.period))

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
        return step_spends(self.parts, self.spend)

    def run(
        self, data: Data, draws: Draws, *, curator_for: Callable[[Draws, Spend], Curator] = Curator, only: type = object
    ) -> dict[str, Answer]:
        """Take the private steps. On private data, the cost must already be charged.

        An audit watches the steps through curators of its own, and a forecast runs `only` one kind of part.
        """
        whole = self.spend if self.probe is None else self.probe.choose(data, curator_for(draws, self.probe.spend))
        curator = curator_for(draws, whole)
        answers: dict[str, Answer] = {}
        for part, spend in part_spends(self.parts, whole):
            if isinstance(part, only):
                answers |= part.run(data, curator, spend)
        return answers


def plan_job(
    spec: DatasetSpec, parts: Sequence[Part], epsilon: Number, delta: Number | None = None, period: date | None = None
) -> JobPlan:
    """Add the check for dirty columns, and take the noise family with the least predicted error."""
    total = positive(epsilon, "epsilon")
    if total < _MIN_EPSILON:
        raise InputError(
            "This epsilon is too small to calibrate noise for.", fix="Use 1e-18 or more.", code="bad-epsilon"
        )
    share = min(total / spec.budget.epsilon, Fraction(1))
    allowed = spec.budget.delta * share if delta is None else probability(delta, "delta")
    weight = sum(part.weight for part in parts) * health.SHARE / (1 - health.SHARE)
    parts = [*parts, health.HealthCheck(spec, parts, weight)]
    if not allowed and any(step.has_threshold for part in parts for step in part.steps):
        raise InputError(
            "Choosing open keys needs a delta above 0.",
            fix="Give the budget a delta such as 1e-6, or declare the column's `values`.",
            code="bad-delta",
        )
    spend, cost, probe = choose_family(parts, total, allowed, scope_of(spec).limit)
    return JobPlan(spec, parts, spend, cost, (total, allowed), period, probe)
