"""Charge for a private evaluation or comparison, and put its noisy answers in the shape of a receipt."""

import math
from collections.abc import Sequence
from pathlib import Path

from plb_engine.accounting.report import FORMAL_DP
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.evaluation.attacks import LOSS_THRESHOLD, labelled
from plb_engine.evaluation.config import Config, PrivateMode
from plb_engine.evaluation.findings import EVALUATED, TOO_SMALL, UNCERTAINTY_SCHEMA, Findings, Json
from plb_engine.evaluation.gates import risk_gate
from plb_engine.evaluation.private.model_sql import ModelSql
from plb_engine.evaluation.private.part import EVALUATION, PrivateEvaluation
from plb_engine.evaluation.private.source import on_predictions
from plb_engine.evaluation.tasks import chosen_metrics
from plb_engine.jobs.options import RunOptions
from plb_engine.jobs.plan import JobPlan, ledger_of, plan_job
from plb_engine.jobs.releasing import Release, release
from plb_engine.release.decision import ExportBlocked
from plb_engine.release.policy import StatedPolicy
from plb_engine.release.publishing import History, audit_path, export_if_allowed, refuse_if_doomed

NOISE_METHOD = "noise_and_bounding"


def history_of(spec: DatasetSpec) -> History:
    return History(ledger_of(spec), spec.scope)


def plan_evaluation(config: Config, spec: DatasetSpec) -> tuple[JobPlan, ModelSql]:
    assert isinstance(config.privacy, PrivateMode)
    spec = on_predictions(spec, config.source, config.table)
    sql = ModelSql(spec.main, config.table, [config.table.predictions])
    metrics = chosen_metrics(sql.task, config.metrics, config.primary_metric)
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

    def before_charge(_: str) -> None:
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
    whole, slices = noisy_cells(made, config.table.slice_names)
    attack = made.answers[EVALUATION].details.get("attack")
    return Findings(
        sql.task,
        sql.labels,
        {"n_samples": whole["n"], "n_units": whole["n"]},
        _evaluated(whole, 0)["metrics"],
        _evaluated(whole, 0)["uncertainty"],
        {
            column: {label: _evaluated(cell, config.min_slice_size) for label, cell in cells.items()}
            for column, cells in slices.items()
        },
        privacy_fields(made),
        audit=attack and labelled(LOSS_THRESHOLD, attack),
        notes=release_notes(made),
        warnings=release_warnings(made),
    ), made


def noisy_cells(made: Release, slice_names: Sequence[str]) -> tuple[Json, Json]:
    """The whole table's cell, and each slice's by label. A cell has `n`, and for each model its metrics' intervals."""
    cells: dict[str | None, Json] = {name: {} for name in (None, *slice_names)}
    for row in made.answers[EVALUATION].table.iter_rows(named=True):
        cell = cells[row["slice"]].setdefault(row["label"], {"n": row["units"], "models": ({}, {})})
        status = EVALUATED if math.isfinite(row["value"]) else "undefined_point_estimate"
        interval = {"estimate": row["value"], "lower": row["low"], "upper": row["high"], "status": status}
        cell["models"][row["model"]][row["metric"]] = interval | {"share": row["share"]}
    return cells.pop(None)[""], {str(name): labels for name, labels in cells.items()}


def privacy_fields(made: Release) -> Json:
    main, guarantee = made.plan.spec.main, made.privacy.guarantee
    mechanism = {"mode": "dp", "formal_dp": guarantee == FORMAL_DP, "guarantee_level": guarantee}
    return {
        "mechanism": mechanism | {"epsilon": made.privacy.epsilon, "delta": made.privacy.delta},
        "report": made.privacy.as_dict(),
        "noise": made.noise,
        "protects": {"unit": main.unit, "per": main.per, "period": None},
    }


def release_notes(made: Release) -> list[str]:
    opened = f"Opened a new budget scope, {made.plan.spec.scope}, in the ledger. Its unit and limits are now fixed."
    cost = "This repeats a stored release, so nothing was spent;" if made.is_repeat else "After this charge,"
    return [
        *made.answers[EVALUATION].notes,
        *[opened] * made.scope_created,
        str(made.privacy),
        f"{cost} {made.balance.left} are left.",
    ]


def release_warnings(made: Release) -> list[str]:
    return [*made.warnings, *made.answers[EVALUATION].warnings]


def _evaluated(cell: Json, least: int) -> Json:
    if cell["n"] < least:
        return {"n": cell["n"], "status": TOO_SMALL, "metrics": {}, "uncertainty": None}
    intervals = {name: {k: v for k, v in each.items() if k != "share"} for name, each in cell["models"][0].items()}
    uncertainty = {
        "schema_version": UNCERTAINTY_SCHEMA,
        "method": NOISE_METHOD,
        "confidence_level": 0.95,
        "metric_basis": "noisy_metrics",
        "status": EVALUATED,
        "metrics": intervals,
    }
    metrics = {name: interval["estimate"] for name, interval in intervals.items()}
    return {"n": cell["n"], "status": EVALUATED, "metrics": metrics, "uncertainty": uncertainty}
