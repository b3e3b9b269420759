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
from plb_engine.evaluation.loading import SITE, LoadedPredictions, load_predictions, load_sites
from plb_engine.evaluation.metrics import Metrics, error_metrics, error_terms
from plb_engine.evaluation.predictions import Predictions
from plb_engine.evaluation.resampling import MANY_UNITS, Bootstrap, percentile_interval, replicate, resampled_sums
from plb_engine.evaluation.tasks import Task, chosen_metrics
from plb_engine.execution.grid import Floats
from plb_engine.standalone.metric_perturbation import Perturbation


def evaluate_exactly(config: Config) -> Findings:
    loaded = _load(config)
    rows = loaded.predictions
    names = chosen_metrics(rows.task, config.metrics, config.primary_metric)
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
    draws = [
        _resampled(site, names, bootstrap.resamples, (bootstrap.seed, position)) for position, site in enumerate(sites)
    ]
    intervals = {
        name: percentile_interval(metrics[name], values, bootstrap.confidence_level)
        for name, values in zip(names, _weighted(np.array(draws), shares[:, None]).T, strict=True)
    }
    status = EVALUATED if any(each["status"] == EVALUATED for each in intervals.values()) else "unavailable"
    return metrics, uncertainty | {"status": status, "metrics": intervals}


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
