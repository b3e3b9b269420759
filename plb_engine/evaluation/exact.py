"""Evaluate in the modes that have no guarantee: `none` and `metric_perturbation`."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path

import numpy as np

from plb_engine.dataset.files import find_files
from plb_engine.errors import InputError
from plb_engine.evaluation.attacks import find_attack, labelled
from plb_engine.evaluation.config import Config
from plb_engine.evaluation.findings import (
    EVALUATED,
    EXACT_MECHANISM,
    PERTURBED_MECHANISM,
    TOO_SMALL,
    UNCERTAINTY_SCHEMA,
    Findings,
    Json,
)
from plb_engine.evaluation.interval_repairs import for_calibration, for_few_rows
from plb_engine.evaluation.loading import SITE, LoadedPredictions, load_predictions, load_sites
from plb_engine.evaluation.metrics import DRIFT, Metrics, calibration_curve, error_metrics, error_terms
from plb_engine.evaluation.predictions import Predictions, require_few_labels
from plb_engine.evaluation.resampling import MANY_UNITS, Bootstrap, percentile_interval, replicate, resampled_sums
from plb_engine.evaluation.tasks import CALIBRATION, UNSTRATIFIED, Task, chosen_metrics
from plb_engine.execution.grid import Floats
from plb_engine.release.slice_gaps import MAX_GAP_LABELS
from plb_engine.standalone.metric_perturbation import Perturbation


def evaluate_exactly(config: Config) -> Findings:
    loaded = _load(config)
    names = chosen_metrics(loaded.predictions.task, config.metrics, config.primary_metric, for_gaps=config.has_gaps)
    rows = replace(loaded.predictions, keeps_class_sizes=not config.has_gaps and set(names).isdisjoint(UNSTRATIFIED))
    for column, labels in rows.slices.items() if config.has_gaps else ():
        require_few_labels(column, labels.n_unique(), MAX_GAP_LABELS, " for gaps")
    sites = [part for _, part in rows.parts(SITE)] if config.is_multi_site else [rows]
    metrics, uncertainty = measure(sites, names, config.bootstrap)
    baseline = measure(sites, names, None, model=1)[0] if config.table.baseline else None
    reported, mechanism = _reported(metrics, config)
    counts = {"n_samples": len(rows), **unit_count(rows), "n_dropped": loaded.dropped}
    dropped = f"{loaded.dropped:,} rows lack a target, a prediction, a split value or a unit, and were left out."
    return Findings(
        rows.task,
        rows.labels,
        counts | ({"n_clients": len(sites)} if config.is_multi_site else {}),
        reported,
        uncertainty,
        _slices(rows, names, config),
        {"mechanism": mechanism},
        "present" if loaded.has_ids else "missing" if config.table.sample_id else "not_configured",
        _audit(rows, config),
        [len(site) for site in sites],
        {"exact_metrics": metrics, "baseline_metrics": baseline},
        warnings=[dropped] * bool(loaded.dropped),
        calibration=calibration_curve(rows.target, rows.models[0]) if CALIBRATION in names else None,
    )


def unit_count(rows: Predictions) -> Json:
    return {} if rows.person is None else {"n_units": rows.resampler.units}


def measure(
    sites: Sequence[Predictions], names: Sequence[str], bootstrap: Bootstrap | None, model: int = 0
) -> tuple[Metrics, Json | None]:
    """Metrics and their intervals. Sites are resampled apart, and weigh by their size where a metric is defined."""
    points = np.array([list(site.scorer(names, model).point().values()) for site in sites])
    sizes = np.array([[len(site)] for site in sites]) * np.isfinite(points)
    shares = sizes / np.where(sizes.any(axis=0), sizes.sum(axis=0), math.nan)
    metrics = dict(zip(names, _weighted(points, shares).tolist(), strict=True))
    if bootstrap is None:
        return metrics, None
    uncertainty = {
        "schema_version": UNCERTAINTY_SCHEMA,
        "enabled": True,
        "method": "percentile_bootstrap",
        **asdict(bootstrap),
        "metric_basis": "clean_metrics",
        "sampling": sites[0].sampling,
        "n_samples": sum(map(len, sites)),
    }
    if sum(site.resampler.units for site in sites) < bootstrap.min_samples:
        return metrics, uncertainty | {"status": "skipped_min_samples", "metrics": {}}
    intervals = _intervals(sites, metrics, shares, bootstrap)
    status = EVALUATED if any(each["status"] == EVALUATED for each in intervals.values()) else "unavailable"
    return metrics, uncertainty | {"status": status, "metrics": intervals}


def _intervals(sites: Sequence[Predictions], metrics: Metrics, shares: Floats, bootstrap: Bootstrap) -> Json:
    names, level = list(metrics), bootstrap.confidence_level
    if CALIBRATION in metrics:
        names, shares = [*names, DRIFT], np.column_stack([shares, shares[:, names.index(CALIBRATION)]])
    by_site = [_resampled(site, names, bootstrap.resamples, (bootstrap.seed, at)) for at, site in enumerate(sites)]
    draws = dict(zip(names, _weighted(np.array(by_site), shares[:, None]).T, strict=True))
    intervals = {name: percentile_interval(value, draws[name], level) for name, value in metrics.items()}
    if CALIBRATION in metrics:
        intervals[CALIBRATION] = for_calibration(intervals[CALIBRATION], draws[DRIFT], level)
    is_stratified = sites[0].keeps_class_sizes
    return {
        name: for_few_rows(each, name, sum(site.support(name) for site in sites), level, is_stratified=is_stratified)
        for name, each in intervals.items()
    }


def _resampled(rows: Predictions, names: Sequence[str], times: int, seed: tuple[int, int]) -> Floats:
    if rows.task is Task.REGRESSION and "spearman" not in names and rows.resampler.units >= MANY_UNITS:
        metrics = error_metrics(resampled_sums(_terms_by_unit(rows), times, seed))
        return np.column_stack([metrics[name] for name in names])
    scorer = rows.scorer(names)
    return replicate(lambda random: scorer(rows.resampler(random)), times, seed, len(rows))


def _terms_by_unit(rows: Predictions) -> Floats:
    terms = error_terms(rows.target, rows.models[0])
    return terms if rows.person is None else np.array([np.bincount(rows.person, term) for term in terms])


def _weighted(values: Floats, shares: Floats) -> Floats:
    total: Floats = (np.where(shares == 0, 0, values) * shares).sum(axis=0)
    return total


def _load(config: Config) -> LoadedPredictions:
    assert config.source is not None
    if not config.is_multi_site:
        return load_predictions(str(config.source), config.table)
    files = find_files([str(config.source)], Path(), str(config.source))
    sites = {Path(file).stem: file for file in files}
    if len(sites) < len(files):
        raise InputError("Two sites' files have the same name.", place=str(config.source), fix="Rename one.")
    return load_sites(sites, config.table)


def _slices(rows: Predictions, names: Sequence[str], config: Config) -> Json:
    slices: Json = {column: {} for column in rows.slices}
    evaluated = count(1)
    for column, cells in slices.items():
        for label, part in rows.parts(column):
            cells[label] = {"n": len(part), **unit_count(part), "status": TOO_SMALL, "metrics": {}, "uncertainty": None}
            if len(part) >= config.min_slice_size:
                bootstrap = config.bootstrap if config.bootstraps_slices else None
                own = bootstrap and replace(bootstrap, seed=bootstrap.seed + next(evaluated))
                metrics, uncertainty = measure([part], names, own)
                cells[label] |= {"status": EVALUATED, "metrics": metrics, "uncertainty": uncertainty}
                cells[label]["smallest_group"] = part.smallest_group(names)
    return slices


def _reported(metrics: Metrics, config: Config) -> tuple[Metrics, Json]:
    noise = config.privacy
    if not isinstance(noise, Perturbation):
        return metrics, {**EXACT_MECHANISM, "configured_mode": "none", "mechanism": "none"}
    return noise(metrics), {
        **PERTURBED_MECHANISM,
        "configured_mode": "metric_perturbation",
        "mechanism": "laplace_metric_perturbation",
        "epsilon_like_parameter": noise.epsilon,
        "user_supplied_scale_sensitivity": noise.sensitivity,
        "seed": noise.seed,
        "legacy_dp_alias": False,
    }


def _audit(rows: Predictions, config: Config) -> Json | None:
    if rows.is_member is None:
        return None
    if rows.is_member.all() or not rows.is_member.any():
        reason = f"Column `{config.table.split}` must mark both members and non-members."
        raise InputError(reason, place=str(config.source), fix="Add the other rows, or remove `split_column`.")
    return labelled(config.attack, find_attack(config.attack)(rows))
