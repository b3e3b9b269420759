"""A job file as one release: planned, charged once, written out and put to the gate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

from msgspec import to_builtins

from plb_engine.errors import InputError, RunFailure
from plb_engine.execution.process import private_polars
from plb_engine.jobs.delivery import JobResult, deliver
from plb_engine.jobs.job_file import SYNTH, JobFile
from plb_engine.jobs.outline import JobOutline, SyntheticFiles, input_names
from plb_engine.jobs.outputs import JobOutputs
from plb_engine.jobs.parameters import given_parameters, require_used
from plb_engine.jobs.summary import PlanSummary
from plb_engine.ledger.charges import period_label
from plb_engine.ledger.scopes import ledger_of, scope_of
from plb_engine.queries.batch import QueryBatch
from plb_engine.queries.unit_total import unit_total
from plb_engine.release.publishing import (
    History,
    foresee,
    refuse_if_doomed,
    replacing_export,
)
from plb_engine.runs.options import RunArguments, RunOptions
from plb_engine.runs.parts import JobPart, joint_reads
from plb_engine.runs.plan import JobPlan, plan_job
from plb_engine.runs.releasing import after_release, release
from plb_engine.runs.source_state import LOOKUP_CHANGED

if TYPE_CHECKING:
    from plb_engine.models.part import ModelPart
    from plb_engine.synthesis.part import SynthesisPart


class Job:
    """Making one checks the job file, and compiles its queries if every parameter has a value.

    Wherever `period`, `params`, `estimates`, `interval` and `structural_zeros` are given, they override the file's.
    """

    @private_polars
    def __init__(
        self,
        settings: Mapping[str, object] | str | Path,
        *,
        period: str | date | None = None,
        params: Mapping[str, object] | None = None,
        estimates: str | None = None,
        structural_zeros: Sequence[str] | None = None,
        interval: str | None = None,
        dialect: str | None = None,
    ) -> None:
        """`settings` are the keys of a job file, where `dataset` may also be a Dataset or that file's keys."""
        self.file = file = JobFile(settings, period, params, dialect, estimates, structural_zeros, interval)
        self._models, self._synthesis = _models(file), _synthesis(file)
        try:
            _ = self.job_plan
        except InputError as error:
            if error.code != "missing-parameter":
                raise

    @classmethod
    def from_yaml(
        cls,
        path: str | Path,
        *,
        period: str | date | None = None,
        params: Mapping[str, object] | None = None,
        estimates: str | None = None,
        structural_zeros: Sequence[str] | None = None,
        interval: str | None = None,
        dialect: str | None = None,
    ) -> Self:
        return cls(
            path,
            period=period,
            params=params,
            estimates=estimates,
            structural_zeros=structural_zeros,
            interval=interval,
            dialect=dialect,
        )

    @cached_property
    @private_polars
    def job_plan(self) -> JobPlan:
        require_used(self.file.given_params, self._batch.parameters if self._batch else ())
        return self._planned(self._batch, counts_units=self.file.policy is not None)

    @private_polars
    def plan(
        self,
        rows: int | None = None,
        *,
        period: str | date | None = None,
        params: Mapping[str, object] | None = None,
        interval: str | None = None,
    ) -> PlanSummary:
        """Reads no private row and spends nothing. `rows` is a public guess at the table's size."""
        if period is not None or params or interval is not None:
            return self._with(period, params, interval=interval).plan(rows)
        if rows is not None and rows < 1:
            raise InputError("--rows must be at least 1.", fix="Give the table's rough size.", code="bad-option")
        plan, history, policy = self.job_plan, self._history(), self.file.policy
        scope = scope_of(plan.spec)
        balance = history.ledger.balance(scope, plan.charged)
        runs = history.ledger.runs_that_fit(scope, plan.cost, plan.charged)
        return PlanSummary(plan, balance, runs, policy, foresee(policy, history, has_audit=False), rows)

    @private_polars
    def run(
        self,
        out: str | Path | None = None,
        *,
        period: str | date | None = None,
        params: Mapping[str, object] | None = None,
        estimates: str | None = None,
        structural_zeros: Sequence[str] | None = None,
        interval: str | None = None,
        **options: Unpack[RunArguments],
    ) -> JobResult:
        """Write the results into `out`, by default `reports` beside the job file.

        Raises ExportBlocked, having spent nothing, if the policy asks for an export that no new draw could get.
        """
        if params or any(each is not None for each in (period, estimates, structural_zeros, interval)):
            return self._with(period, params, estimates, structural_zeros, interval).run(out, **options)
        try:
            return self._run(out, RunOptions(**options))
        except RunFailure as error:
            if error.code != LOOKUP_CHANGED:
                raise
        del self._batch, self.job_plan  # They are compiled again when they are next asked for.
        return self._run(out, RunOptions(**options))

    def _run(self, out: str | Path | None, settings: RunOptions) -> JobResult:
        file, history, outline = self.file, self._history(), self._outline()
        folder = file.path.parent / "reports" if out is None else Path(out)
        outputs = JobOutputs(file.spec, outline, folder, file.files, file.policy, is_private=settings.seed is None)
        with replacing_export(outputs.receipt, outputs.report, file.spec.path, [file.path]) as stale:
            made = release(
                self._plan_to_run(settings),
                settings,
                lambda: refuse_if_doomed(file.policy, outputs.receipt, history, has_audit=False),
                to_builtins(outline),
            )
            with after_release(is_repeat=made.is_repeat):
                return replace(deliver(made, outputs, file.policy, history), way_back=stale.way_back())

    @cached_property
    def _batch(self) -> QueryBatch | None:
        return _queries(self.file)

    def _with(
        self,
        period: str | date | None,
        params: Mapping[str, object] | None,
        estimates: str | None = None,
        structural_zeros: Sequence[str] | None = None,
        interval: str | None = None,
    ) -> Self:
        file = self.file
        period = file.given_period if period is None else period
        return type(self)(
            file.given,
            dialect=file.given_dialect,
            period=period,
            params=file.given_params | given_parameters(params),
            estimates=file.given_estimates if estimates is None else estimates,
            interval=file.given_interval if interval is None else interval,
            structural_zeros=file.given_zeros if structural_zeros is None else structural_zeros,
        )

    def _history(self) -> History:
        return History(ledger_of(self.file.spec), self.file.spec.scope, period_label(self.job_plan.charged))

    def _planned(self, batch: QueryBatch | None, *, counts_units: bool) -> JobPlan:
        file = self.file
        parts: list[JobPart] = [part for part in (batch, *self._models, self._synthesis) if part is not None]
        if counts_units:
            parts.append(unit_total(file.spec, parts, period=file.period))
        return plan_job(file.spec, parts, file.epsilon, file.delta, file.period)

    def _plan_to_run(self, options: RunOptions) -> JobPlan:
        """Only a job with a policy pays for the gate's counts. Removing the policy still repeats its release."""
        if self.file.policy is not None or options.fresh:
            return self.job_plan
        gated = self._planned(self._batch and self._batch.counting_units(), counts_units=True)
        ledger, scope = ledger_of(gated.spec), scope_of(gated.spec)
        is_latest = ledger.latest_request(scope, (self.job_plan.request, gated.request)) == gated.request
        return gated if is_latest else self.job_plan

    def _outline(self) -> JobOutline:
        file, synthesis = self.file, self._synthesis
        reads = dict(self._batch.reads) if self._batch else {}
        reads |= {model.name: joint_reads([model]) for model in self._models}
        formulas = {model.name: model.terms.formula for model in self._models}
        reads |= {SYNTH: joint_reads([synthesis])} if synthesis else {}
        return JobOutline(
            job=str(file.path.parent.resolve() / file.path.name),
            queries={**{name: query.sql for name, query in file.queries.items()}, **formulas},
            models=list(formulas),
            params={name: str(value) for name, value in file.params.items()},
            reads={name: {table: sorted(columns) for table, columns in own.items()} for name, own in reads.items()},
            synthesis=SyntheticFiles(synthesis.tables, synthesis.rows, synthesis.suffix) if synthesis else None,
            input_names=input_names(file.spec),
        )


def _queries(file: JobFile) -> QueryBatch | None:
    if not file.queries:
        return None
    sql = {name: query.sql for name, query in file.queries.items()}
    weights = {name: query.weight for name, query in file.queries.items()}
    try:
        return QueryBatch.compile(
            file.spec,
            sql,
            weights,
            period=file.period,
            counts_units=file.policy is not None,
            parameters=file.params,
            estimates=file.estimates,
            interval=file.interval,
            structural_zeros=file.structural_zeros,
            dialect=file.dialect,
        )
    except InputError as error:
        if error.code in ("bad-sql", "missing-parameter", "bad-interval"):
            error.place = f"{file.path}, in the query\n{error.place}"
        raise


def _models(file: JobFile) -> list["ModelPart"]:
    if not file.models:
        return []
    from plb_engine.models.part import ModelPart

    return [ModelPart.from_settings(file.spec, name, node) for name, node in file.models.items()]


def _synthesis(file: JobFile) -> "SynthesisPart | None":
    if file.synth is None:
        return None
    from plb_engine.synthesis.part import SynthesisPart

    return SynthesisPart.from_settings(file.spec, file.synth, one_period=file.period is not None)
