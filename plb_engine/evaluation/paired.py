"""Compare two models exactly on the same rows: the paired interval, the randomisation test and the decisions."""

import math
from dataclasses import asdict, dataclass, field, replace
from itertools import count

import numpy as np

from plb_engine.errors import InputError
from plb_engine.evaluation.exact import unit_count
from plb_engine.evaluation.findings import EVALUATED, TOO_SMALL, Json
from plb_engine.evaluation.interval_repairs import FEWEST_IN_A_CLASS
from plb_engine.evaluation.predictions import Predictions
from plb_engine.evaluation.resampling import MAX_RESAMPLES, Bootstrap, percentile_interval, replicate
from plb_engine.evaluation.swaps import count_extreme_swaps
from plb_engine.evaluation.tasks import DEFAULT_METRICS, UNSTRATIFIED, chosen_metrics, compared_metric, improvement_sign

_MOST_RESAMPLED_LABELS = 30
"""Unless the slices' intervals are asked for. Each label takes a tenth of a second, however few rows it has."""


@dataclass(frozen=True)
class Question:
    """What a comparison asks."""

    metric: str | None = None
    bootstrap: Bootstrap = field(default_factory=Bootstrap)
    permutations: int = 1000
    practical_threshold: float = 0.0
    noninferiority_margin: float | None = None
    min_slice_size: int = 5
    bootstraps_slices: bool = False

    def __post_init__(self) -> None:
        rules = {
            "confidence level must be above 0 and below 1": 0 < self.bootstrap.confidence_level < 1,
            f"resamples must be from 100 to {MAX_RESAMPLES:,}": 100 <= self.bootstrap.resamples <= MAX_RESAMPLES,
            f"permutations must be 0, or from 100 to {MAX_RESAMPLES:,}": not self.permutations
            or 100 <= self.permutations <= MAX_RESAMPLES,
            "seed must be at least 0": self.bootstrap.seed >= 0,
            "minimum of samples must be at least 2": self.bootstrap.min_samples >= 2,
            "minimum slice size must be at least 1": self.min_slice_size >= 1,
            "practical threshold must be finite and at least 0": 0 <= self.practical_threshold < math.inf,
            "non-inferiority margin must be finite and at least 0": 0 <= (self.noninferiority_margin or 0) < math.inf,
        }
        for rule, holds in rules.items():
            if not holds:
                raise InputError(f"The {rule}.")


def compare_exactly(rows: Predictions, question: Question) -> Json:
    metric = compared_metric(rows.task, question.metric)
    rows = replace(rows, keeps_class_sizes=metric not in UNSTRATIFIED)
    names = chosen_metrics(rows.task, DEFAULT_METRICS[rows.task], metric)
    a, b = (rows.scorer(names, model).point() for model in (0, 1))
    gain = improvement(metric, a[metric], b[metric])
    interval = _paired_interval(rows, metric, gain, question.bootstrap)
    return {
        "task_type": rows.task,
        "class_labels": list(rows.labels),
        "n_samples": len(rows),
        **unit_count(rows),
        **verdict(metric, a, b, interval, question),
        "randomization_test": _randomisation_test(rows, metric, gain, question),
        "slices": _slices(rows, metric, question),
    }


def improvement(metric: str, a: float, b: float) -> float:
    return improvement_sign(metric) * (a - b) + 0.0


def verdict(metric: str, a: Json, b: Json, interval: Json, question: Question) -> Json:
    """The fields that follow from both models' metrics and the interval of the improvement."""
    gain, threshold = improvement(metric, a[metric], b[metric]), question.practical_threshold
    lower, upper, margin = interval["lower"], interval["upper"], question.noninferiority_margin

    ahead, surely_ahead = _leader(gain, gain, threshold), _leader(lower, upper, threshold)
    point = ahead and f"{ahead}_above_threshold"
    sure = f"{surely_ahead}_exceeds_threshold" if surely_ahead else "inconclusive"
    holds = "a_noninferior" if lower >= -(margin or 0) else "noninferiority_not_established"
    if interval["status"] != EVALUATED:
        sure = holds = "insufficient_evidence"
    return {
        "metric": metric,
        "direction": "higher_is_better" if improvement_sign(metric) > 0 else "lower_is_better",
        "raw_delta_a_minus_b": a[metric] - b[metric],
        "improvement_a_over_b": gain,
        "model_a": {"metrics": a, "selected_metric": a[metric]},
        "model_b": {"metrics": b, "selected_metric": b[metric]},
        "paired_interval": interval,
        "decision": {
            "practical_threshold": threshold,
            "point_estimate": "undefined" if math.isnan(gain) else point or "below_practical_threshold",
            "confidence_interval": sure,
            "noninferiority": None if margin is None else {"margin": margin, "status": holds},
        },
    }


def _leader(lower: float, upper: float, threshold: float) -> str | None:
    """The model that every improvement in this range favours, by the threshold or more."""
    return next((name for name, lead in (("a", lower), ("b", -upper)) if lead >= threshold and lead > 0), None)


def slice_verdict(metric: str, a: float, b: float, interval: Json | None, question: Question) -> Json:
    """Only an interval names a winner."""
    gain = improvement(metric, a, b)
    winner = "undefined" if math.isnan(gain) else "inconclusive"
    if interval and interval["status"] == EVALUATED:
        lower, upper = interval["lower"], interval["upper"]
        winner = "tie" if lower == upper == 0 else _leader(lower, upper, question.practical_threshold) or winner
    figures = {"status": EVALUATED, "metric_a": a, "metric_b": b, "improvement": gain, "winner": winner}
    return figures | ({"paired_interval": interval} if interval else {})


def _paired_interval(rows: Predictions, metric: str, gain: float, bootstrap: Bootstrap, least_support: int = 0) -> Json:
    fields = {"method": "paired_percentile_bootstrap", **asdict(bootstrap), "sampling": rows.sampling}
    is_thin = least_support and min(rows.support(metric, model) for model in (0, 1)) < least_support
    if is_thin or rows.resampler.units < bootstrap.min_samples:
        return fields | percentile_interval(gain, np.zeros(0), 0) | {"status": "skipped_min_samples"}
    a, b = (rows.scorer([metric], model) for model in (0, 1))

    def draw(random: np.random.Generator) -> list[float]:
        weights = rows.resampler(random)
        return [improvement(metric, a(weights)[0], b(weights)[0])]

    draws = replicate(draw, bootstrap.resamples, [bootstrap.seed], len(rows))
    return fields | percentile_interval(gain, draws[:, 0], bootstrap.confidence_level)


def _randomisation_test(rows: Predictions, metric: str, gain: float, question: Question) -> Json:
    seed = question.bootstrap.seed + 1
    fields = {"method": "paired_randomization_swap", "alternative": "two_sided", "seed": seed}
    fields |= {"permutations": question.permutations, "valid_permutations": 0, "p_value": None}
    if not question.permutations:
        return fields | {"status": "disabled"}
    if rows.resampler.units < question.bootstrap.min_samples:
        return fields | {"status": "skipped_min_samples"}
    if math.isnan(gain):
        return fields | {"status": "undefined_point_estimate"}
    extreme, valid = count_extreme_swaps(rows, metric, question.permutations, seed)
    if not valid:
        return fields | {"status": "insufficient_valid_permutations"}
    return fields | {"valid_permutations": valid, "p_value": (1 + extreme) / (1 + valid), "status": EVALUATED}


def _slices(rows: Predictions, metric: str, question: Question) -> Json:
    slices: Json = {column: {} for column in rows.slices}
    seeds = count(question.bootstrap.seed + 2)
    for column, cells in slices.items():
        has_intervals = question.bootstraps_slices or rows.slices[column].n_unique() <= _MOST_RESAMPLED_LABELS
        for label, part in rows.parts(column):
            cell = cells[label] = {"n": len(part), **unit_count(part), "status": TOO_SMALL}
            if len(part) >= question.min_slice_size:
                a, b = (part.scorer([metric], model).point()[metric] for model in (0, 1))
                gain, bootstrap = improvement(metric, a, b), replace(question.bootstrap, seed=next(seeds))
                least = min(FEWEST_IN_A_CLASS, bootstrap.min_samples)
                interval = _paired_interval(part, metric, gain, bootstrap, least) if has_intervals else None
                cell |= slice_verdict(metric, a, b, interval, question)
                cell["smallest_group"] = part.smallest_group([metric])
    return slices
