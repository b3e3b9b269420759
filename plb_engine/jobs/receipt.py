"""A job's local receipt: all that the gate and reports need. It holds no exact figure and no hash of the data."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl
from msgspec import convert

from plb_engine.accounting.exact import printed_rounded_up
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.jobs.job_file import JobFile
from plb_engine.ledger.scopes import ledger_of
from plb_engine.queries.unit_total import UNIT_TOTAL
from plb_engine.release.formats.common import THIS_VERSION, ProtectedUnit, ReleaseEvidence, StatedGuarantee
from plb_engine.release.formats.job import JobCandidate, JobContext, JobPrivacy, JobRun, ReceiptTable, Remarks
from plb_engine.release.policy import Policy
from plb_engine.release.receipts import JOB, local_receipt, signing_secret
from plb_engine.release.suppression import small_cells
from plb_engine.runs.parts import Answer
from plb_engine.runs.plan import JobPlan
from plb_engine.runs.releasing import Release
from plb_sql.query import Query

_PREVIEW_ROWS = 10_000


def job_candidate(job: JobFile, release: Release, queries: Mapping[str, Query]) -> JobCandidate:
    answers, main = dict(release.answers), job.spec.main
    total = answers.pop(UNIT_TOTAL, None)
    results = {name: _table(answers.pop(name), query, job, release) for name, query in queries.items()}
    return JobCandidate(
        run=JobRun(project=job.path.stem),
        privacy=JobPrivacy(release.noise, convert(release.privacy.as_dict(), StatedGuarantee)),
        protects=ProtectedUnit(main.unit, main.per, release.plan.period_name),
        units=None if total is None else total.table["units"].item(),
        results=results,
        synthesis=None
        if job.synth is None
        else {name: Remarks(**_remarks(answer, release, release.plan.reads)) for name, answer in answers.items()},
        provenance=THIS_VERSION,
    )


def job_receipt(job: JobFile, release: Release, candidate: JobCandidate, files: list[Path]) -> dict[str, Any]:
    spec = job.spec
    local = JobContext(
        paths={"job": str(job.path), "dataset": str(spec.path), "ledger": str(ledger_of(spec).path)},
        files=list(map(str, files)),
        dataset=spec.name,
        input_names=_input_names(spec),
        sql={name: query.sql for name, query in job.queries.items()},
        budget=budget_after(release),
        warnings=release.warnings,
        dirty_columns=release.health.details["dirty_columns"],
        policy=asdict(job.policy) if isinstance(job.policy, Policy) else None,
        release_evidence=ReleaseEvidence(gates=[]),
    )
    return local_receipt(JOB, candidate, local, secret=signing_secret())


def budget_facts(plan: JobPlan) -> dict[str, Any]:
    """The job's cost, and the lifetime budget that it is charged to."""
    limit = plan.spec.budget
    amounts = {
        "epsilon": plan.cost.epsilon,
        "delta": plan.cost.delta,
        "epsilon_limit": limit.epsilon,
        "delta_limit": limit.delta,
    }
    printed = {name: printed_rounded_up(amount) for name, amount in amounts.items()}
    return {"scope": plan.spec.scope, "accounting": limit.accounting, "period": plan.period_name, **printed}


def budget_after(release: Release) -> dict[str, Any]:
    return {**budget_facts(release.plan), "is_repeat": release.is_repeat, **release.balance.as_dict()}


def min_cell_size(job: JobFile) -> int | None:
    """The smallest cell that the job's files show, if its policy is in force."""
    return job.policy.min_cell_size if isinstance(job.policy, Policy) and job.policy.enabled else None


def _table(answer: Answer, query: Query, job: JobFile, release: Release) -> ReceiptTable:
    least, units = min_cell_size(job), answer.units
    table = answer.table.head(_PREVIEW_ROWS) if units is None else answer.table
    return ReceiptTable(
        columns=table.columns,
        keys=answer.details["keys"],
        has_open_keys=any(key.public is None for key in query.keys),
        row_count=answer.table.height,
        values=list(json.loads(table.select(pl.all().implode()).write_json())[0].values()),
        units=None if units is None else units.to_list(),
        suppressed_cells=int(small_cells(units, least).sum()) if least and units is not None else None,
        **_remarks(answer, release, query.rows.reads),
    )


def _remarks(answer: Answer, release: Release, reads: Mapping[str, frozenset[str]]) -> dict[str, Any]:
    found = release.data_warnings(reads)
    return {"notes": answer.notes, "warnings": answer.warnings, "details": answer.details, "data_warnings": found}


def _input_names(spec: DatasetSpec) -> list[str]:
    tables = spec.tables.values()
    return sorted({name for table in tables for name in (table.name, *table.stored_columns, *table.slices)})
