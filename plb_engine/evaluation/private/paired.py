"""Compare two models privately. Both are measured in one release, and the comparison is post-processing."""

import math
from pathlib import Path

from plb_engine.dataset.spec import DatasetSpec
from plb_engine.errors import InputError
from plb_engine.evaluation.config import PrivateMode
from plb_engine.evaluation.findings import EVALUATED, TOO_SMALL, Json
from plb_engine.evaluation.paired import Question, improvement, slice_verdict, verdict
from plb_engine.evaluation.private.answers import noisy_cells, privacy_fields
from plb_engine.evaluation.private.model_sql import ModelSql
from plb_engine.evaluation.private.part import PrivateEvaluation
from plb_engine.evaluation.private.sampling import sampling_radius
from plb_engine.evaluation.private.source import on_pair
from plb_engine.evaluation.table_settings import TableSettings
from plb_engine.evaluation.tasks import compared_metric, improvement_sign
from plb_engine.runs.plan import JobPlan, plan_job
from plb_engine.runs.releasing import Release

PAIRED_METHOD = "noise_bounding_and_sampling"


def plan_comparison(
    spec: DatasetSpec,
    tables: tuple[Path, Path],
    settings: TableSettings,
    question: Question,
    mode: PrivateMode,
    memory: int | None,
) -> tuple[JobPlan, ModelSql]:
    """All the budget goes to the one metric that is compared."""
    if settings.unit is not None and settings.unit != spec.main.unit:
        raise InputError("A private comparison takes its unit from the dataset file.", fix="Remove --unit.")
    if question.bootstrap.confidence_level != 0.95:
        raise InputError("A private comparison has 95% intervals.", fix="Remove --confidence-level.")
    spec, second = on_pair(spec, *tables, settings, memory)
    sql = ModelSql(spec.main, settings, [settings.predictions, second])
    part = PrivateEvaluation(spec, sql, [compared_metric(sql.task, question.metric)], settings.slice_names)
    return plan_job(spec, [part], mode.epsilon, mode.delta), sql


def private_comparison(made: Release, sql: ModelSql, settings: TableSettings, question: Question) -> Json:
    whole, slices = noisy_cells(made, settings.slice_names)
    (metric,) = whole["models"][0]
    a, b = ({metric: model[metric]["estimate"]} for model in whole["models"])
    return {
        "task_type": sql.task,
        "class_labels": list(sql.labels),
        "n_samples": whole["n"],
        "n_units": whole["n"],
        **verdict(metric, a, b, _interval(whole, metric, question), question),
        "randomization_test": {"status": "disabled", "p_value": None},
        "slices": {
            column: {label: _slice(cell, metric, question) for label, cell in cells.items()}
            for column, cells in slices.items()
        },
        "privacy": privacy_fields(made),
    }


def _slice(cell: Json, metric: str, question: Question) -> Json:
    if cell["n"] < question.min_slice_size:
        return {"n": cell["n"], "status": TOO_SMALL}
    a, b = (model[metric]["estimate"] for model in cell["models"])
    return {"n": cell["n"], **slice_verdict(metric, a, b, _interval(cell, metric, question), question)}


def _interval(cell: Json, metric: str, question: Question) -> Json:
    """Each model's noise and sampling error are taken as independent, which errs wide for models that agree."""
    a, b = (model[metric] for model in cell["models"])
    gain = improvement(metric, a["estimate"], b["estimate"])
    sampling = [sampling_radius(metric, each, cell["n"]) for each in (a, b)]
    falls = math.hypot(a["estimate"] - a["lower"], b["upper"] - b["estimate"], *sampling)
    rises = math.hypot(a["upper"] - a["estimate"], b["estimate"] - b["lower"], *sampling)
    down, up = (falls, rises)[:: improvement_sign(metric)]
    status = EVALUATED if math.isfinite(gain + down + up) else "undefined_point_estimate"
    return {
        "method": PAIRED_METHOD,
        "confidence_level": 0.95,
        "estimate": gain,
        "lower": gain - down,
        "upper": gain + up,
        "status": "skipped_min_samples" if cell["n"] < question.bootstrap.min_samples else status,
    }
