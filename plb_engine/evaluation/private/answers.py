"""A private release's noisy answers in the shape of a receipt. This sees no rows."""

import math
from collections.abc import Sequence

from msgspec import to_builtins

from plb_engine.accounting.report import FORMAL_DP
from plb_engine.evaluation.attacks import LOSS_THRESHOLD, labelled
from plb_engine.evaluation.config import Config
from plb_engine.evaluation.findings import EVALUATED, TOO_SMALL, UNCERTAINTY_SCHEMA, Findings, Json
from plb_engine.evaluation.private.model_sql import ModelSql
from plb_engine.evaluation.private.part import EVALUATION
from plb_engine.evaluation.private.sampling import sampling_radius
from plb_engine.release.cost_notes import cost_notes
from plb_engine.runs.releasing import Release

NOISE_METHOD = "noise_and_bounding"


def noisy_findings(made: Release, sql: ModelSql, config: Config) -> Findings:
    whole, slices = noisy_cells(made, config.table.slice_names)
    details, least = made.answers[EVALUATION].details, config.min_slice_size
    attack = details.get("attack")
    return Findings(
        sql.task,
        sql.labels,
        {"n_samples": whole["n"], "n_units": whole["n"]},
        _evaluated(whole, 0)["metrics"],
        _evaluated(whole, 0)["uncertainty"],
        {
            column: {label: _evaluated(cell, least, for_gaps=config.has_gaps) for label, cell in cells.items()}
            for column, cells in slices.items()
        },
        privacy_fields(made),
        audit=attack and labelled(LOSS_THRESHOLD, attack),
        notes=release_notes(made),
        warnings=release_warnings(made),
        calibration=details.get("calibration"),
    )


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
        "data_warnings": to_builtins(made.data_warnings(made.plan.reads)),
    }


def release_notes(made: Release) -> list[str]:
    new_scope = made.plan.spec.scope if made.scope_created else None
    costs = cost_notes(made.privacy, made.balance, is_repeat=made.is_repeat, new_scope=new_scope)
    return [*made.answers[EVALUATION].notes, *costs]


def release_warnings(made: Release) -> list[str]:
    return [*made.warnings, *made.answers[EVALUATION].warnings]


def _evaluated(cell: Json, least: int, *, for_gaps: bool = False) -> Json:
    if cell["n"] < least:
        return {"n": cell["n"], "status": TOO_SMALL, "metrics": {}, "uncertainty": None}
    intervals = {name: {k: v for k, v in each.items() if k != "share"} for name, each in cell["models"][0].items()}
    if for_gaps:
        for name, each in cell["models"][0].items():
            intervals[name]["sampling_radius"] = sampling_radius(name, each, cell["n"])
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
