"""Run an evaluation config: evaluate, write the local files, and put the receipt to the gate."""

import hashlib
import json
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Unpack

from msgspec import UNSET

from plb_engine.errors import RunFailure
from plb_engine.evaluation.config import Config, PrivateMode, load_config
from plb_engine.evaluation.exact import evaluate_exactly
from plb_engine.evaluation.findings import Findings, Json
from plb_engine.evaluation.gates import aggregate_gate, risk_gate
from plb_engine.evaluation.given_frames import frames_as_files
from plb_engine.evaluation.outcome import Outcome
from plb_engine.evaluation.room import require_room_for
from plb_engine.evaluation.summary import as_markdown
from plb_engine.evaluation.tasks import PRIMARY_METRICS
from plb_engine.execution.process import private_polars
from plb_engine.ledger.ledger import Ledger
from plb_engine.output_files import write_text
from plb_engine.release.formats.common import THIS_VERSION, ReleaseEvidence
from plb_engine.release.formats.evaluation_receipt import (
    EvaluationCandidate,
    EvaluationContext,
    EvaluationRun,
    InputSchema,
    LocalEvaluation,
)
from plb_engine.release.publishing import History, publish, release_files, replacing_export, withdraw, write_json
from plb_engine.release.receipts import EVALUATION, Receipt, local_receipt, now, sealed, signing_secret
from plb_engine.release.slice_gaps import slice_gaps
from plb_engine.runs.inputs import check_outputs
from plb_engine.runs.options import RunArguments, RunOptions


@private_polars
def run_evaluation(
    path: str | Path | Mapping[str, object], *, out: str | Path | None = None, **options: Unpack[RunArguments]
) -> Outcome:
    """`options` apply to `mode: dp`, which raises ExportBlocked, having spent nothing, if no draw could be exported.

    `path` may also be the config's keys. Its `input.path` may then be a frame, and `privacy.dataset` a Dataset.
    """
    with frames_as_files() as file_of:
        if isinstance(path, Mapping) and isinstance(given := path.get("input"), Mapping) and "path" in given:
            path = {**path, "input": {**given, "path": str(file_of(given["path"], "predictions"))}}
        return _evaluated(load_config(path, None if out is None else Path(out)), RunOptions(**options))


def _evaluated(config: Config, settings: RunOptions) -> Outcome:
    spec = config.privacy.dataset if isinstance(config.privacy, PrivateMode) else None
    check_outputs(_files(config), spec, [config.path], [config.source] if config.source else [])
    if spec is None:
        withdraw(config.outputs.receipt, config.report)
        tables, metrics = [config.source] if config.source else [], [*config.metrics, config.primary_metric]
        require_room_for(tables, config.table, metrics, settings.placement.memory)
        return _published(config, evaluate_exactly(config), None, History(Ledger.default()))
    # An exact run needs none of the engine, which is slow to import.
    from plb_engine.evaluation.private.releasing import evaluate_privately, history_of
    from plb_engine.jobs.receipt import budget_after
    from plb_engine.runs.releasing import after_release

    with replacing_export(config.outputs.receipt, config.report, spec.path, [config.path]):
        findings, made = evaluate_privately(config, spec, settings)
        with after_release(is_repeat=made.is_repeat):
            return _published(config, findings, budget_after(made), history_of(spec, made.id))


def _files(config: Config) -> list[Path]:
    return config.outputs.files + release_files(config.outputs.receipt, config.report)


def _published(config: Config, findings: Findings, budget: Json | None, history: History) -> Outcome:
    secret = signing_secret(config.signing_secret)
    receipt = _receipt(config, findings, budget, secret)
    _write_reports(config, receipt, secret)
    decision = publish(receipt, config.policy, config.outputs.receipt, history, secret=secret, report=config.report)
    return Outcome(receipt, decision, [file for file in _files(config) if file.exists()])


def _receipt(config: Config, findings: Findings, budget: Json | None, secret: str | None) -> Receipt:
    gates = {"risk": risk_gate(config.risk_policy, findings.audit)}
    if config.aggregate_policy is not None:
        gates["aggregate"] = aggregate_gate(config.aggregate_policy, findings.site_sizes)
    kind = "multi_site_evaluation" if config.is_multi_site else "prediction_evaluation"
    candidate = EvaluationCandidate(
        run=EvaluationRun(
            run_id=str(uuid.uuid4()), created_at=now(), project=config.project, task=config.task, report_type=kind
        ),
        benchmark=config.benchmark,
        evaluation=LocalEvaluation(
            task_type=findings.task,
            sample_counts=findings.counts,
            input_schema=_input_schema(config, findings),
            metrics=findings.metrics,
            primary_metric=config.primary_metric or _usual_primary(findings),
            uncertainty=findings.uncertainty,
            slices=findings.slices,
            gaps=_gaps(findings) if config.has_gaps else UNSET,
            calibration=UNSET if findings.calibration is None else findings.calibration,
        ),
        privacy={**findings.privacy, "audits": {"membership_inference": findings.audit}, "release": gates["risk"]},
        provenance=THIS_VERSION,
        artifacts=[file.name for file in config.outputs.files],
    )
    local = EvaluationContext(
        paths={"config": str(config.path), "input": str(config.source) if config.source else None},
        config_snapshot=config.snapshot,
        **findings.local,
        uncertainty=findings.uncertainty,
        release_evidence=ReleaseEvidence(gates, findings.audit),
        budget=budget,
        notes=findings.notes,
        warnings=findings.warnings,
    )
    return local_receipt(EVALUATION, candidate, local, secret=secret)


def _gaps(findings: Findings) -> Json:
    return {column: slice_gaps(cells, findings.privacy.get("noise")) for column, cells in findings.slices.items()}


def _usual_primary(findings: Findings) -> str:
    usual = PRIMARY_METRICS[findings.task]
    return usual if usual in findings.metrics else next(iter(findings.metrics))


def _input_schema(config: Config, findings: Findings) -> InputSchema:
    table = config.table
    return InputSchema(
        target_column=table.target,
        prediction_columns=table.predictions,
        class_labels=findings.labels,
        sample_id_column=table.sample_id,
        sample_id_status=findings.sample_id_status,
        unit_column=table.unit,
        split_column=table.split,
        metadata_columns=table.metadata,
        slice_columns=table.slice_names,
    )


def _write_reports(config: Config, receipt: Receipt, secret: str | None) -> None:
    found, outputs = receipt["shareable"], config.outputs
    report = {**found["run"], "scope": "local", **found["evaluation"], "privacy": found["privacy"], **receipt["local"]}
    write_json(outputs.json, report)
    for path in (outputs.markdown, outputs.receipt.with_suffix(".md")):
        write_text(path, as_markdown(receipt))
    digests = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in (outputs.json, outputs.markdown)}
    manifest = {"schema_version": "run-manifest/v1", **found["run"], "benchmark": found["benchmark"]}
    write_json(outputs.manifest, sealed(manifest | {"artifacts": digests}, secret))
    _append(outputs.log, {"event": "evaluation_completed", **found["run"], "receipt_id": receipt["receipt_id"]})


def _append(path: Path, event: Json) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as log:
            log.write(json.dumps(event) + "\n")
    except OSError as error:
        reason = f"The audit log could not be written ({error.strerror})."
        raise RunFailure(reason, place=str(path), fix="Make room or choose another path, then run it again.") from None
