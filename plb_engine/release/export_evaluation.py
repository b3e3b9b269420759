"""The export of an evaluation or a comparison. Each field is named here and rebuilt as a number or a known word."""

import math
from collections.abc import Callable, Collection
from typing import Any

from plb_engine.evaluation.findings import EVALUATED, EXACT_MECHANISM, PERTURBED_MECHANISM, UNCERTAINTY_SCHEMA, Json
from plb_engine.evaluation.tasks import ALL_METRICS, Task
from plb_engine.release.decision import InsufficientCounts, InvalidCandidate, SeededResult
from plb_engine.release.export_job import export_guarantee
from plb_engine.release.policy import Policy
from plb_engine.release.receipts import COMPARISON, Receipt

_PRIVATE, _PERTURBED = "dp", PERTURBED_MECHANISM["mode"]
_STATUSES = (
    *(EVALUATED, "unavailable", "disabled", "skipped_min_samples", "undefined_point_estimate"),
    *("insufficient_valid_resamples", "insufficient_valid_permutations"),
)
_WORDS: dict[str, Collection[str]] = {
    "task_type": tuple(Task),
    "metric": ALL_METRICS,
    "primary_metric": ALL_METRICS,
    "status": (*_STATUSES, "a_noninferior", "noninferiority_not_established", "insufficient_evidence"),
    "method": (
        *("percentile_bootstrap", "paired_percentile_bootstrap", "paired_randomization_swap"),
        *("noise_and_bounding", "noise_bounding_and_sampling"),
    ),
    "metric_basis": ("clean_metrics", "noisy_metrics"),
    "sampling": ("iid_rows", "iid_units", "stratified_by_target"),
    "alternative": ("two_sided",),
    "direction": ("higher_is_better", "lower_is_better"),
    "winner": ("a", "b", "tie", "undefined"),
    "point_estimate": ("a_above_threshold", "b_above_threshold", "below_practical_threshold", "undefined"),
    "confidence_interval": ("a_exceeds_threshold", "b_exceeds_threshold", "inconclusive", "insufficient_evidence"),
}
_INTERVAL = ("estimate", "lower", "upper", "valid_resamples", "status")
_METHOD = ("method", "confidence_level", "resamples", "sampling")
_TEST = ("method", "alternative", "permutations", "valid_permutations", "p_value", "status")


def export_evaluation(receipt: Receipt, policy: Policy) -> dict[str, Any]:
    export = _comparison if receipt["schema_version"] == COMPARISON else _evaluation
    found = receipt["shareable"]
    return {
        **export(found, policy),
        "benchmark": dict(policy.public_benchmark),
        "provenance": {"package": {"name": "plb-engine"}},
    }


def _evaluation(found: Receipt, policy: Policy) -> Json:
    privacy, evaluation = _privacy(found["privacy"], policy), found["evaluation"]
    mode, counts = privacy["mechanism"]["mode"], evaluation["sample_counts"]
    _check_size(counts, policy)
    metrics = _metrics(evaluation["metrics"])
    if not metrics:
        raise InvalidCandidate("It has no metric.")
    withheld = {"status": "withheld_metric_basis_mismatch"}
    has_audit = bool(found["privacy"]["audits"]["membership_inference"])
    return {
        "run": {
            "run_id": None,
            "created_at": None,
            "project": None,
            "task": "predictions",
            "report_type": "evaluation",
        },
        "evaluation": {
            **_picked(evaluation, ("task_type", "primary_metric")),
            "sample_counts": _picked(counts, ("n_samples", "n_units", "n_clients")),
            "input_schema": {"schema_version": "prediction-table/v1", **_names(evaluation["input_schema"], policy)},
            "metrics": metrics,
            "metric_source": "reported_metrics",
            "uncertainty": withheld if mode == _PERTURBED else _uncertainty(evaluation["uncertainty"]),
            "slices": _partition(evaluation["slices"], counts["n_samples"], mode, policy, _evaluated_slice),
        },
        "privacy": privacy | {"audits": {"status": "pass_under_policy" if has_audit else "not_run"}},
        "artifacts": [],
    }


def _comparison(found: Receipt, policy: Policy) -> Json:
    privacy, decision = _privacy(found["privacy"], policy), found["decision"]
    _check_size(found, policy)
    models = {
        key: {"name": key, "metrics": _metrics(found[key]["metrics"]), **_picked(found[key], ("selected_metric",))}
        for key in ("model_a", "model_b")
    }
    margin = decision["noninferiority"]
    return {
        "comparison_schema": "paired-comparison/v1",
        **_picked(found, ("task_type", "n_samples", "n_units", "metric", "direction")),
        **_picked(found, ("raw_delta_a_minus_b", "improvement_a_over_b")),
        **_names(found, policy),
        **models,
        "paired_interval": _picked(found["paired_interval"], _METHOD + _INTERVAL),
        "randomization_test": _picked(found["randomization_test"], _TEST),
        "decision": {
            **_picked(decision, ("practical_threshold", "point_estimate", "confidence_interval")),
            "noninferiority": _picked(margin, ("margin", "status")) if margin else None,
        },
        "slices": _partition(
            found["slices"], found["n_samples"], privacy["mechanism"]["mode"], policy, _compared_slice
        ),
        "privacy": privacy,
    }


def _privacy(stated: Receipt, policy: Policy) -> Json:
    mechanism = stated["mechanism"]
    if mechanism["mode"] == _PRIVATE:
        if mechanism["formal_dp"] is not True:
            raise SeededResult
        return export_guarantee({"privacy": stated, "protects": stated["protects"]}, policy)
    if mechanism["mode"] == _PERTURBED and mechanism["seed"] is not None:
        raise SeededResult
    return {"mechanism": dict({"none": EXACT_MECHANISM, _PERTURBED: PERTURBED_MECHANISM}[mechanism["mode"]])}


def _size(counts: Receipt, rows: str) -> float:
    """People, where they are known, and otherwise rows."""
    return min(_number(counts[name]) or 0 for name in (rows, "n_units") if name == rows or name in counts)


def _check_size(counts: Receipt, policy: Policy) -> None:
    if _size(counts, "n_samples") < policy.min_samples:
        raise InsufficientCounts(f"The count of samples is below `min_samples` ({policy.min_samples}).")


def _partition(slices: Receipt, total: int, mode: str, policy: Policy, export: Callable[[Receipt], Json]) -> Json:
    """An exact partition goes whole or not at all, since the overall figures would give away what was left out."""
    if not policy.slices or mode == _PERTURBED:
        return {}
    ((column, labels),) = policy.slices.items()
    cells = slices.get(column, {})
    shown = {
        label: export(cells[label])
        for label in labels
        if label in cells and cells[label]["status"] == EVALUATED and _size(cells[label], "n") >= policy.min_cell_size
    }
    if mode == _PRIVATE:
        return {column: {label: shown.get(label, {"status": "suppressed"}) for label in labels}} if cells else {}
    is_whole = set(shown) == set(cells) == set(labels) and sum(cell["n"] for cell in shown.values()) == total
    return {column: shown} if is_whole else {}


def _evaluated_slice(cell: Receipt) -> Json:
    numbers = {"metrics": _metrics(cell["metrics"]), "uncertainty": _uncertainty(cell["uncertainty"])}
    return _picked(cell, ("n", "status")) | numbers


def _compared_slice(cell: Receipt) -> Json:
    interval = cell.get("paired_interval")
    fields = _picked(cell, ("n", "status", "metric_a", "metric_b", "improvement", "winner"))
    return fields | ({"paired_interval": _picked(interval, _METHOD + _INTERVAL)} if interval else {})


def _uncertainty(stated: Receipt | None) -> Json | None:
    if not stated:
        return None
    intervals = {name: _picked(stated["metrics"][name], _INTERVAL) for name in ALL_METRICS if name in stated["metrics"]}
    fields = _picked(stated, (*_METHOD, "metric_basis", "n_samples", "status"))
    return {"schema_version": UNCERTAINTY_SCHEMA, **fields, "metrics": intervals}


def _names(schema: Receipt, policy: Policy) -> Json:
    """The names of input columns, if the policy approves them. Class labels are private in every case."""
    names = [key for key in ("target_column", "sample_id_column") if schema.get(key)]
    lists = [key for key in ("prediction_columns",) if key in schema]
    approved: Json = {key: _text(schema[key]) for key in names} | {key: list(map(_text, schema[key])) for key in lists}
    return approved if policy.include_input_schema else {}


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise InvalidCandidate("A column's name is not text.")
    return value


def _metrics(stated: Receipt) -> Json:
    return _picked(stated, ALL_METRICS)


def _picked(stated: Receipt, keys: Collection[str]) -> Json:
    return {key: _word(key, stated[key]) if key in _WORDS else _number(stated[key]) for key in keys if key in stated}


def _word(key: str, value: object) -> object:
    if value not in _WORDS[key]:
        raise InvalidCandidate(f"Its `{key}` is not a known one.")
    return value


def _number(value: object) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InvalidCandidate("A figure is not a number.")
    return value if math.isfinite(value) else None
