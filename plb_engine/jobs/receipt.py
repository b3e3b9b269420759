"""A job's local receipt: all that the gate and reports need. It holds no exact figure and no hash of the data."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from msgspec import convert

from plb_engine.accounting.exact import printed_rounded_up
from plb_engine.jobs.job_file import SYNTH
from plb_engine.jobs.outline import JobOutline
from plb_engine.jobs.outputs import JOB_FROM_HERE, JobOutputs
from plb_engine.ledger.charges import period_label
from plb_engine.ledger.scopes import ledger_of
from plb_engine.release.formats.common import THIS_VERSION, ProtectedUnit, ReleaseEvidence, StatedGuarantee
from plb_engine.release.formats.job import JobCandidate, JobContext, JobPrivacy, JobRun, ReceiptTable, Remarks
from plb_engine.release.policy import Policy, StatedPolicy
from plb_engine.release.receipts import JOB, local_receipt, signing_secret
from plb_engine.runs.parts import UNIT_TOTAL, Answer
from plb_engine.runs.plan import JobPlan
from plb_engine.runs.releasing import Release

_PREVIEW_ROWS = 10_000


class Listing(NamedTuple):
    """What a receipt says of its outputs, for a release that has no job's folder."""

    outline: JobOutline
    queries: list[str]
    has_synthesis: bool
    results: list[Path]
    job_from_here: str


def job_candidate(outputs: JobOutputs | Listing, release: Release) -> JobCandidate:
    answers, outline, main = release.answers, outputs.outline, release.plan.spec.main
    total = answers.get(UNIT_TOTAL)
    results = {name: _table(answers[name], _remarks(name, release, outline)) for name in outputs.queries}
    return JobCandidate(
        run=JobRun(project=outline.name),
        privacy=JobPrivacy(release.noise, convert(release.privacy.as_dict(), StatedGuarantee)),
        protects=ProtectedUnit(main.unit, main.per, release.plan.period_name),
        units=None if total is None else total.table["units"].item(),
        results=results,
        synthesis={SYNTH: Remarks(**_remarks(SYNTH, release, outline))} if outputs.has_synthesis else None,
        provenance=THIS_VERSION,
    )


def job_receipt(
    outputs: JobOutputs | Listing, release: Release, policy: StatedPolicy, candidate: JobCandidate
) -> dict[str, Any]:
    spec, outline = release.plan.spec, outputs.outline
    paths = {"job": outline.job, JOB_FROM_HERE: outputs.job_from_here, "dataset": spec.path}
    local = JobContext(
        paths={name: str(path or "") for name, path in (paths | {"ledger": ledger_of(spec).path}).items()},
        files=list(map(str, outputs.results)),
        dataset=spec.name,
        input_names=outline.input_names,
        sql={name: sql or "" for name, sql in outline.queries.items()},
        budget=budget_after(release),
        warnings=release.warnings,
        dirty_columns=release.health.details["dirty_columns"],
        policy=asdict(policy) if isinstance(policy, Policy) else None,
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
    return {"scope": plan.spec.scope, "accounting": limit.accounting, "period": period_label(plan.charged), **printed}


def budget_after(release: Release) -> dict[str, Any]:
    return {**budget_facts(release.plan), "is_repeat": release.is_repeat, **release.balance.as_dict()}


def _table(answer: Answer, remarks: dict[str, Any]) -> ReceiptTable:
    units = answer.units
    table = answer.table.head(_PREVIEW_ROWS) if units is None else answer.table
    return ReceiptTable(
        columns=table.columns,
        keys=answer.details["keys"],
        has_open_keys="threshold" in answer.details,
        row_count=answer.table.height,
        values=list(json.loads(table.select(pl.all().implode()).write_json())[0].values()),
        units=None if units is None else units.to_list(),
        suppressed_cells=None,
        gate=answer.gate,
        **remarks,
    )


def _remarks(name: str, release: Release, outline: JobOutline) -> dict[str, Any]:
    answer, found = release.answers[name], release.data_warnings(outline.reads.get(name, {}))
    return {"notes": answer.notes, "warnings": answer.warnings, "details": answer.details, "data_warnings": found}
