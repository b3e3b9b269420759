"""A dataset's stored releases: listed, and exported again. No source is read and nothing is spent."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import convert
from msgspec.structs import replace as changed

from plb_engine.accounting.exact import printed_rounded_up
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.documents import Node, suggestion
from plb_engine.errors import InputError, RunFailure
from plb_engine.jobs.delivery import JobResult, deliver
from plb_engine.jobs.job_file import SYNTH
from plb_engine.jobs.outline import JobOutline, SyntheticFiles, input_names
from plb_engine.jobs.outputs import JobOutputs
from plb_engine.ledger.charges import period_label
from plb_engine.ledger.releases import ReleaseRecord
from plb_engine.ledger.scopes import ledger_of, scope_of
from plb_engine.release.policy import Policy, StatedPolicy, load_policy, read_policy
from plb_engine.release.publishing import History, publish, release_files, replacing_export, report_path
from plb_engine.release.receipts import signing_secret
from plb_engine.runs.inputs import check_outputs
from plb_engine.runs.parts import UNIT_TOTAL
from plb_engine.runs.releasing import Release, stored_release


def list_releases(spec: DatasetSpec) -> list[dict[str, Any]]:
    """One for each charge, oldest first. Later requests that it answered in another form are its `reissues`."""
    listed: dict[str, dict[str, Any]] = {}
    for record, is_approved in ledger_of(spec).releases(spec.scope):
        asked = {"id": record.id, "time": record.time, "user": record.user, "period": period_label(record.period)}
        fields = {**asked, **_asked_for(spec, record), "approved": is_approved}
        if record.charge in listed:
            listed[record.charge]["reissues"].append(fields)
        else:
            cost = {"epsilon": printed_rounded_up(record.cost.epsilon), "delta": printed_rounded_up(record.cost.delta)}
            listed[record.charge] = {**fields, **cost, "label": record.label, "reissues": []}
    return list(listed.values())


def export_release(
    spec: DatasetSpec, release_id: str, policy: object, out: str | Path, drop: Sequence[str] = ()
) -> JobResult:
    """Write what the run wrote, under this policy. `policy` is a file, or the keys of one."""
    ledger, files = ledger_of(spec), [Path(policy)] if isinstance(policy, str | Path) else []
    stated = load_policy(files[0]) if files else _given(policy)
    if stated is None:
        raise InputError("There is no release policy here.", place=str(policy), fix="Give a `release-policy/v1`.")
    record = next((record for record, _ in ledger.releases(spec.scope) if record.id == release_id), None)
    if record is None:
        reason, fix = f"The scope {spec.scope!r} has no release {release_id!r}.", "`plb ledger releases` lists them."
        raise InputError(reason, place=str(ledger.path), fix=fix, code="no-release")
    made = stored_release(spec, record, ledger.read_release(record), ledger.balance(scope_of(spec), record.period))
    history = History(ledger, spec.scope, period_label(record.period), record.id)
    if kept := ledger.approved_receipt(record.id):
        _require_known(drop, ())
        return _publish_again(made, Path(out) / kept[0], json.loads(kept[1]), stated, history, files)
    outline = _outline(record, made)
    if not outline.queries and outline.synthesis is None:
        reason = "This is an evaluation that was never exported, so the ledger has no receipt for it."
        raise InputError(reason, fix="Run it again with a policy, which repeats it for free.", code="no-receipt")
    _require_known(drop, [*outline.queries, *[SYNTH] * (outline.synthesis is not None)])
    outputs = JobOutputs(spec, outline, Path(out), files, stated, struck=drop)
    if not outputs.results:
        raise InputError("--drop leaves nothing to export.", fix="Keep at least one table.", code="bad-option")
    with replacing_export(outputs.receipt, outputs.report, spec.path, files) as stale:
        return replace(deliver(made, outputs, stated, history), way_back=stale.way_back())


def _given(policy: object) -> StatedPolicy:
    return policy if isinstance(policy, Policy) else read_policy(Node.of(policy, "policy"))


def _require_known(names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            fix = suggestion(name, known) if known else "An evaluation is exported whole."
            raise InputError(f"This release has no table `{name}` to drop.", fix=fix, code="bad-option")


def _publish_again(
    made: Release, path: Path, receipt: dict[str, Any], policy: StatedPolicy, history: History, files: list[Path]
) -> JobResult:
    """An evaluation's findings depend on its config too, so they come from the receipt that was approved."""
    report = report_path(path)
    check_outputs(release_files(path, report), made.plan.spec, files)
    with replacing_export(path, report, made.plan.spec.path, files) as stale:
        decision = publish(receipt, policy, path, history, secret=signing_secret(), report=report)
        written = list(filter(Path.exists, release_files(path, report)))
        return JobResult(made, {}, receipt, decision, written, stale.way_back())


def _asked_for(spec: DatasetSpec, record: ReleaseRecord) -> dict[str, Any]:
    outline = convert(record.about or {}, JobOutline)
    if record.about is None:
        ledger = ledger_of(spec)
        with suppress(RunFailure):  # Its file may have been deleted to free space.
            balance = ledger.balance(ledger.scope(spec.scope) or scope_of(spec))
            outline = _outline(record, stored_release(spec, record, ledger.read_release(record), balance))
    return {"job": outline.job, "queries": outline.queries, "params": outline.params}


def _outline(record: ReleaseRecord, made: Release) -> JobOutline:
    """What the record lacks is taken from the answers."""
    outline = convert(record.about or {}, JobOutline)
    if record.about is None:
        names = (name for name, answer in made.answers.items() if "keys" in answer.details and name != UNIT_TOTAL)
        outline = changed(outline, queries=dict.fromkeys(names))
    if outline.job is None and SYNTH in made.answers and SYNTH not in outline.queries:
        outline = changed(outline, synthesis=SyntheticFiles(list(made.answers[SYNTH].details["rows"])))
    return changed(outline, input_names=input_names(made.plan.spec, outline.input_names))
