"""A job file as one release: planned, charged once, written out and put to the gate."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from plb_engine.errors import InputError
from plb_engine.execution.process import private_polars
from plb_engine.jobs.job_file import JobFile
from plb_engine.jobs.outputs import JobOutputs, staging
from plb_engine.jobs.receipt import job_candidate, job_receipt, min_cell_size
from plb_engine.jobs.summary import PlanSummary
from plb_engine.ledger.scopes import ledger_of, scope_of
from plb_engine.output_files import write_table
from plb_engine.queries.batch import QueryBatch
from plb_engine.queries.unit_total import unit_total
from plb_engine.release.decision import Decision
from plb_engine.release.publishing import (
    History,
    export_if_allowed,
    foresee,
    refuse_if_doomed,
    release_files,
    withdraw,
    write_json,
)
from plb_engine.release.receipts import signing_secret
from plb_engine.release.suppression import table_for_file
from plb_engine.runs.options import RunArguments, RunOptions
from plb_engine.runs.parts import JobPart
from plb_engine.runs.plan import JobPlan, plan_job
from plb_engine.runs.releasing import Release, after_release, release
from plb_engine.runs.result import Result

if TYPE_CHECKING:
    from plb_engine.synthesis.part import SynthesisPart


@dataclass(frozen=True, eq=False, repr=False)
class JobResult:
    release: Release
    results: Mapping[str, Result]
    """By query name. These are local: no cell is suppressed."""
    receipt: Mapping[str, Any]
    decision: Decision
    files: list[Path]

    @property
    def export_notes(self) -> list[str]:
        """What the files and the export leave out."""
        blanked = {name: table["suppressed_cells"] for name, table in self.receipt["shareable"]["results"].items()}
        notes = [
            f"{name}: small cells suppressed in the files: {count:,}. With `enabled: false` they are written whole."
            for name, count in blanked.items()
            if count
        ]
        if blanked and self.decision.is_allowed and not self.receipt["local"]["policy"]["include_input_schema"]:
            notes.append("The export replaces any name that shows an input column; `include_input_schema` keeps them.")
        return notes

    def __repr__(self) -> str:
        return "\n\n".join([*(f"{name}\n{result!r}" for name, result in self.results.items()), str(self.decision)])


class Job:
    """Making one checks the job file and compiles its queries."""

    @private_polars
    def __init__(self, file: JobFile) -> None:
        self.file = file
        self._synthesis = _synthesis(file)
        self._batch = _queries(file, counts_units=file.policy is not None)
        self.job_plan = self._planned(self._batch, counts_units=file.policy is not None)

    @classmethod
    def from_yaml(cls, path: str | Path) -> Self:
        return cls(JobFile(path))

    @private_polars
    def plan(self, rows: int | None = None) -> PlanSummary:
        """Reads no private row and spends nothing. `rows` is a public guess at the table's size."""
        if rows is not None and rows < 1:
            raise InputError("--rows must be at least 1.", fix="Give the table's rough size.", code="bad-option")
        plan, history, policy = self.job_plan, self._history(), self.file.policy
        scope = scope_of(plan.spec)
        balance = history.ledger.balance(scope, plan.period_name)
        runs = history.ledger.runs_that_fit(scope, plan.cost, plan.period_name)
        return PlanSummary(plan, balance, runs, policy, foresee(policy, history, has_audit=False), rows)

    @private_polars
    def run(self, out: str | Path | None = None, **options: Unpack[RunArguments]) -> JobResult:
        """Write the results into `out`, by default `reports` beside the job file.

        Raises ExportBlocked, having spent nothing, if the policy asks for an export that no new draw could get.
        """
        settings, policy, history = RunOptions(**options), self.file.policy, self._history()
        outputs = JobOutputs(self.file, out, self._synthesis, is_private=settings.seed is None)
        withdraw(outputs.receipt, outputs.report)
        made = release(
            self._plan_to_run(settings),
            settings,
            lambda: refuse_if_doomed(policy, outputs.receipt, history, has_audit=False),
        )
        with after_release(is_repeat=made.is_repeat):
            receipt = self._write_local(made, outputs)
            decision = export_if_allowed(
                receipt, policy, outputs.receipt, history, secret=signing_secret(), report=outputs.report
            )
        files = [*outputs.results, *filter(Path.exists, release_files(outputs.receipt, outputs.report))]
        return JobResult(made, {name: Result.of(made, name) for name in self.file.queries}, receipt, decision, files)

    def _history(self) -> History:
        return History(ledger_of(self.file.spec), self.file.spec.scope, self.job_plan.period_name)

    def _planned(self, batch: QueryBatch | None, *, counts_units: bool) -> JobPlan:
        file = self.file
        parts: list[JobPart] = [part for part in (batch, self._synthesis) if part is not None]
        if counts_units:
            parts.append(unit_total(file.spec, parts, period=file.period))
        return plan_job(file.spec, parts, file.epsilon, file.delta, file.period)

    def _plan_to_run(self, options: RunOptions) -> JobPlan:
        """Only a job with a policy pays for the gate's counts. Removing the policy still repeats its release."""
        if self.file.policy is not None or options.fresh:
            return self.job_plan
        gated = self._planned(_queries(self.file, counts_units=True), counts_units=True)
        ledger, scope = ledger_of(gated.spec), scope_of(gated.spec)
        is_latest = ledger.latest_request(scope, (self.job_plan.request, gated.request)) == gated.request
        return gated if is_latest else self.job_plan

    def _write_local(self, made: Release, outputs: JobOutputs) -> dict[str, Any]:
        """The tables and their receipt appear together, or not at all."""
        queries = {named.name: named.query for named in self._batch.queries} if self._batch else {}
        candidate, least = job_candidate(self.file, made, queries), min_cell_size(self.file)
        receipt = job_receipt(self.file, made, candidate, outputs.results)
        with staging(outputs.folder) as scratch:
            for name, path in outputs.tables.items():
                table, result = made.answers[name].table, candidate.results[name]
                write_table(scratch / path.name, table if least is None else table_for_file(table, result, least))
            if outputs.synthesis is not None:
                outputs.synthesis.write(made.answers, scratch)
            write_json(scratch / outputs.receipt.name, receipt)
        return receipt


def _queries(file: JobFile, *, counts_units: bool) -> QueryBatch | None:
    if not file.queries:
        return None
    sql = {name: query.sql for name, query in file.queries.items()}
    weights = {name: query.weight for name, query in file.queries.items()}
    try:
        return QueryBatch.compile(file.spec, sql, weights, period=file.period, counts_units=counts_units)
    except InputError as error:
        if error.code == "bad-sql":
            error.place = f"{file.path}, in the query\n{error.place}"
        raise


def _synthesis(file: JobFile) -> "SynthesisPart | None":
    if file.synth is None:
        return None
    from plb_engine.synthesis.part import SynthesisPart

    return SynthesisPart.from_settings(file.spec, file.synth, one_period=file.period is not None)
