"""Audit a job, or the standalone mechanisms, by drawing many times on made-up neighbours. No ledger is opened."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from plb_engine.accounting.spend import Spend
from plb_engine.audit import experiments
from plb_engine.audit.bounds import lower_bound
from plb_engine.audit.canaries import Hints, neighbours
from plb_engine.audit.contrasts import Contrast
from plb_engine.audit.experiments import Experiment
from plb_engine.audit.plans import plan_of
from plb_engine.audit.report import Audit, Check, JobAudit
from plb_engine.audit.standalone import MechanismTrial, trials
from plb_engine.audit.transcript import Diverged, Transcript, record, replay
from plb_engine.dataset.sources import open_source
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.errors import InputError
from plb_engine.execution.loading import load
from plb_engine.execution.runner import Data, Progress, reporting
from plb_engine.kernel.draws import Draws
from plb_engine.noise.source import NoiseSource
from plb_engine.runs.noise_family import step_spends
from plb_engine.runs.options import no_progress
from plb_engine.runs.plan import JobPlan

USUAL_RUNS = 400_000
RISK = 1e-9
_RUNS = (1_000, 20_000_000)
_VISIBLE_AMOUNT, _VISIBLE_DELTA = 2, Fraction(1, 5)


def audit_job(job: str | Path, runs: int | None = None, *, progress: Progress = no_progress) -> JobAudit:
    """Lower bounds on the privacy loss of a job file or a private evaluation. It reads no private row."""
    runs = _checked_runs(runs)
    (plan, hints), draws = plan_of(job), Draws(NoiseSource())
    branches, divergences = _traced(plan, hints, draws, progress)
    planned = [each for branch in branches for each in branch.experiments(plan)]
    checks = _all_checks(planned, draws, runs, progress)
    untested = dict.fromkeys(name for branch in branches for name in branch.untested())
    return JobAudit(RISK, checks, divergences, float(plan.cost.epsilon), float(plan.cost.delta), list(untested))


def audit_mechanisms(runs: int | None = None, *, progress: Progress = no_progress) -> Audit:
    """Lower bounds on the privacy loss of each standalone mechanism, and of OpenDP's samplers."""
    return Audit(RISK, _all_checks(trials(), Draws(NoiseSource()), _checked_runs(runs), progress), [])


def _checked_runs(runs: int | None) -> int:
    runs = USUAL_RUNS if runs is None else runs
    if not isinstance(runs, int) or not _RUNS[0] <= runs <= _RUNS[1]:
        reason = f"--runs must be a whole number from {_RUNS[0]:,} to {_RUNS[1]:,}."
        raise InputError(reason, fix=f"The default is {USUAL_RUNS:,}.", code="bad-option")
    return runs


@dataclass(eq=False)
class _Branch:
    """The plan under one noise family and budget."""

    whole: Spend
    recorded: Transcript
    is_magnified: bool = False
    moves: dict[str, list[list[Contrast]]] = field(default_factory=dict)

    def experiments(self, plan: JobPlan) -> Iterator[Experiment]:
        if not self.is_magnified:
            yield from experiments.of_whole_job(self.moves, plan.cost)
            yield from experiments.of_noise(self.moves, self.recorded.names)
        yield from experiments.of_thresholds(self.moves, self.recorded.names, is_magnified=self.is_magnified)

    def untested(self) -> list[str]:
        names = [] if self.is_magnified else self.recorded.names
        return [name for place, name in enumerate(names) if not any(steps[place] for steps in self.moves.values())]


def _traced(plan: JobPlan, hints: Hints, draws: Draws, progress: Progress) -> tuple[list[_Branch], list[str]]:
    """Every branch that the plan can take, with what each canary moves in it; and where the runs diverged."""
    smaller, larger = neighbours(plan, hints)
    with _loaded(plan, smaller) as data:
        branches = list(_recorded(plan, data, draws))
    divergences = {}
    for canary, spec in reporting(larger.items(), "Adding canaries", len(larger), progress):
        with _loaded(plan, spec) as data:
            for branch in branches:
                try:
                    branch.moves[canary] = replay(plan, branch.whole, data, draws, branch.recorded)
                except Diverged as diverged:
                    divergences[canary] = f"With the canary `{canary}`, {diverged}"
    return branches, list(divergences.values())


def _recorded(plan: JobPlan, data: Data, draws: Draws) -> Iterator[_Branch]:
    """A real delta is too rare to count, so a plan with thresholds also runs where each has a large one."""
    for whole in [plan.spend] if plan.probe is None else [plan.probe.laplace, plan.probe.gaussian]:
        recorded = record(plan, whole, data, draws)
        yield _Branch(whole, recorded)
        if recorded.thresholds:
            amounts = [spend.amount for step, spend in step_spends(plan.parts, whole) if step.has_threshold]
            large = Spend(whole.family, whole.amount * _VISIBLE_AMOUNT / min(amounts), _VISIBLE_DELTA * len(amounts))
            yield _Branch(large, record(plan, large, data, draws, recorded.thresholds), is_magnified=True)


def _loaded(plan: JobPlan, spec: DatasetSpec) -> AbstractContextManager[Data]:
    sources = {name: open_source(spec.tables[name]) for name in plan.opened}
    return load(plan.reading(sources), no_progress)


def _all_checks(
    planned: Sequence[Experiment | MechanismTrial], draws: Draws, runs: int, progress: Progress
) -> list[Check]:
    risk = RISK / max(sum(len(each.claims) for each in planned), 1)
    results = (_checks(each, draws, each.runs(runs), risk) for each in planned)
    return [check for some in reporting(results, "Drawing", len(planned), progress) for check in some]


def _checks(each: Experiment | MechanismTrial, draws: Draws, runs: int, risk: float) -> list[Check]:
    without, with_canary = (each.scores(draws, table, runs) for table in range(2))
    bounds = [(claim, lower_bound(claim.parameter, without, with_canary, claim.delta, risk)) for claim in each.claims]
    return [
        Check(each.step, each.family, each.canary, each.is_magnified, runs, claim.parameter, claim.value, bound)
        for claim, bound in bounds
    ]
