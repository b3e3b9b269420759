"""Plan and charge for a private evaluation or comparison, unless the gate is sure to block it."""

from collections.abc import Sequence
from pathlib import Path

from plb_engine.dataset.spec import DatasetSpec
from plb_engine.evaluation.config import Config, PrivateMode
from plb_engine.evaluation.findings import Findings, Json
from plb_engine.evaluation.gates import risk_gate
from plb_engine.evaluation.private.answers import noisy_findings
from plb_engine.evaluation.private.model_sql import ModelSql
from plb_engine.evaluation.private.part import PrivateEvaluation
from plb_engine.evaluation.private.source import on_predictions
from plb_engine.evaluation.tasks import chosen_metrics
from plb_engine.ledger.scopes import ledger_of
from plb_engine.release.decision import ExportBlocked
from plb_engine.release.policy import StatedPolicy
from plb_engine.release.publishing import History, audit_path, export_if_allowed, refuse_if_doomed
from plb_engine.runs.options import RunOptions
from plb_engine.runs.plan import JobPlan, plan_job
from plb_engine.runs.releasing import Release, release


def history_of(spec: DatasetSpec, release_id: str | None = None) -> History:
    return History(ledger_of(spec), spec.scope, release=release_id)


def plan_evaluation(config: Config, spec: DatasetSpec) -> tuple[JobPlan, ModelSql]:
    assert isinstance(config.privacy, PrivateMode)
    spec = on_predictions(spec, config.source, config.table)
    sql = ModelSql(spec.main, config.table, [config.table.predictions])
    metrics = chosen_metrics(sql.task, config.metrics, config.primary_metric, for_gaps=config.has_gaps)
    part = PrivateEvaluation(spec, sql, metrics, config.table.slice_names)
    return plan_job(spec, [part], config.privacy.epsilon, config.privacy.delta), sql


def release_unless_doomed(
    plan: JobPlan,
    options: RunOptions,
    policy: StatedPolicy,
    receipt: Path,
    *,
    has_audit: bool,
    gates: Sequence[Json] = (),
) -> Release:
    """`gates` are the upstream results that are known before the draw."""

    def before_charge() -> None:
        history = history_of(plan.spec)
        if not all(gate["publishable"] for gate in gates):
            evidence = {"local": {"release_evidence": {"gates": gates, "audit": None}}}
            if (decision := export_if_allowed(evidence, policy, receipt, history)).exit_code:
                raise ExportBlocked(decision, str(audit_path(receipt)))
        refuse_if_doomed(policy, receipt, history, has_audit=has_audit)

    return release(plan, options, before_charge)


def evaluate_privately(config: Config, spec: DatasetSpec, options: RunOptions) -> tuple[Findings, Release]:
    plan, sql = plan_evaluation(config, spec)
    has_audit = config.table.split is not None
    gates = [] if has_audit else [risk_gate(config.risk_policy, None)]
    made = release_unless_doomed(plan, options, config.policy, config.outputs.receipt, has_audit=has_audit, gates=gates)
    return noisy_findings(made, sql, config), made
