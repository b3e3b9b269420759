"""Metrics, their intervals and the attack from noisy histograms. All of it is post-processing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plb_engine.accounting.spend import Family
from plb_engine.evaluation.attacks import LossCounts, area_under_curve, threshold_findings
from plb_engine.evaluation.calibration import BINS, EDGES, curve
from plb_engine.evaluation.metrics import RANKED, confusion_metrics, support
from plb_engine.evaluation.tasks import CALIBRATION, MACRO_RATES, PROPORTIONS
from plb_engine.execution.grid import Floats
from plb_engine.mechanisms.totals import NoisyGroup
from plb_engine.queries.estimates import Estimate

_SIMULATIONS = 300
_LEAST_LOST_GAP = 0.1
_LOST_CALIBRATION = 0.25
"""How far off the forecasts may have been for the rows that bounding took away, unless the rest are worse."""
_MEAN_SIZE = math.sqrt(2 / math.pi)
"""Of Gaussian noise, in deviations. Laplace noise's is less."""
_HITS_AND_MISSES: dict[str, Callable[[Floats], tuple[Floats, Floats]]] = {
    "accuracy": lambda counts: (counts.diagonal(0, 1, 2), counts[:, ~np.eye(counts.shape[1], dtype=np.bool_)]),
    "precision": lambda counts: (counts[:, 1:, 1], counts[:, :1, 1]),
    "recall": lambda counts: (counts[:, 1, 1:], counts[:, 1, :1]),
    "false_positive_rate": lambda counts: (counts[:, 0, 1:], counts[:, 0, :1]),
    "selection_rate": lambda counts: (counts[:, :, 1], counts[:, :, 0]),
}
"""The cells that count for each proportion and against it, from counts as [label, true class, predicted class]."""


@dataclass(frozen=True, eq=False)
class Metric:
    """A metric for each slice label."""

    estimate: Estimate
    share: Floats
    """The share of the rows that its sampling error rests on: all, those that it divides by, or the rarest class."""


def histogram_metric(metric: str, histograms: Sequence[NoisyGroup], slices: int, family: Family) -> Metric:
    """Only an area among several classes has more than one histogram."""
    if metric in RANKED:
        return _auroc(histograms, slices, family)
    (noisy,) = histograms
    if metric == CALIBRATION:
        return _calibration_error(noisy, slices, family)
    return _brier(noisy, family) if metric == "brier" else _of_confusion(noisy, slices, metric, family)


def _of_confusion(noisy: NoisyGroup, slices: int, metric: str, family: Family) -> Metric:
    classes = math.isqrt(noisy.values.size // slices)
    counts = noisy.values.reshape(slices, classes, classes)
    share = np.maximum(support(counts, metric), 1) / np.maximum(counts.sum(axis=(1, 2)), 1)
    if metric in PROPORTIONS:
        return Metric(_proportion(*_HITS_AND_MISSES[metric](counts), noisy, family), share.clip(max=1))
    value, radius = _with_noise(lambda each: confusion_metrics(each)[metric], counts, noisy.deviation, family)
    is_lost_in_noise = counts.sum(axis=(1, 2)) < 3 * classes * noisy.deviation
    if metric in MACRO_RATES:
        is_lost_in_noise |= support(counts, metric) < 3 * math.sqrt(classes) * noisy.deviation
    return Metric(_estimate(np.where(is_lost_in_noise, np.nan, value), radius, [noisy]), share.clip(max=1))


def _proportion(hits: Floats, misses: Floats, noisy: NoisyGroup, family: Family) -> Estimate:
    """Fieller's interval, which holds however small the counts. Each of the two is a sum along its last axis.

    The rows that bounding took away may have been all hits, or all misses.
    """
    of_hits, of_misses = ((family.deviations_for_95 * noisy.deviation) ** 2 * each.shape[-1] for each in (hits, misses))
    part, whole = hits.sum(axis=-1), hits.sum(axis=-1) + misses.sum(axis=-1)
    whole = np.where(whole > np.maximum(1.5 * math.sqrt(of_hits + of_misses), 0.5), whole, np.nan)
    # The rates r for which (part - r * whole)^2 <= of_hits * (1 - r)^2 + of_misses * r^2.
    square, middle = whole**2 - of_hits - of_misses, part * whole - of_hits
    spread = np.sqrt(np.maximum(middle**2 - square * (part**2 - of_hits), 0))
    value = (part / whole).clip(0, 1) + 0.0
    low, high = ((middle + sign * spread) / square for sign in (-1, 1))
    shift, lost = value - part / whole, _lost_share([noisy])
    low, high = np.fmax(low + np.minimum(shift, 0), 0), np.fmin(high + np.maximum(shift, 0), 1)
    low, high = low * (1 - lost), high + lost * (1 - high)
    return Estimate(np.where(high - low < 1, value, np.nan), low, high)


def _brier(noisy: NoisyGroup, family: Family) -> Metric:
    """From each label's totals of 1 - loss and of the loss."""
    rest, loss = noisy.values[..., None]
    return Metric(_proportion(loss, rest, noisy, family), np.ones(len(loss)))


def _calibration_error(noisy: NoisyGroup, slices: int, family: Family) -> Metric:
    """From totals of 1 - p and of p, by whether the forecast came true and by bin.

    The true error is at least the noisy one less the sizes of all bins' noise. It is at most the noisy one plus the
    noise in one direction, that of the bins' true signs.
    """
    totals = noisy.values.reshape(2, slices, 2, BINS)
    errors, noise = totals[0, :, 1] - totals[1, :, 0], math.sqrt(2) * noisy.deviation
    rows, rows_noise = totals.sum(axis=(0, 2, 3)), math.sqrt(4 * BINS) * noisy.deviation
    rows = np.where(rows > max(3 * rows_noise, 0.5), rows, np.nan)
    seen, reach = np.abs(errors).sum(axis=-1), family.deviations_for_95
    of_rows, lost = reach * rows_noise * seen / rows, _lost_share([noisy])
    down = BINS * noise * _MEAN_SIZE + np.hypot(reach * noise * math.sqrt(BINS * (1 - _MEAN_SIZE**2)), of_rows)
    up = np.hypot(reach * noise * math.sqrt(BINS), of_rows)
    value = (np.sqrt(np.maximum(errors**2 - noise**2, 0)).sum(axis=-1) / rows).clip(0, 1)
    radius = lost * np.maximum(value, _LOST_CALIBRATION)
    low, high = np.fmax(np.minimum((seen - down) / rows, value) - radius, 0), np.fmin((seen + up) / rows + radius, 1)
    return Metric(Estimate(np.where(high - low < 1, value, np.nan), low, high), np.ones(slices))


def calibration_curve(noisy: NoisyGroup, family: Family) -> list[dict[str, Any]]:
    totals = noisy.values.reshape(2, 2, BINS)
    rate, rows = _proportion(totals[:, 1].T, totals[:, 0].T, noisy, family), np.maximum(totals.sum(axis=(0, 1)), 0)
    scores = (totals[1].sum(axis=0) / np.maximum(rows, 1)).clip(EDGES[:-1], EDGES[1:])
    return curve(rows, scores, rate.value, lower=rate.low, upper=rate.high)


def _auroc(histograms: Sequence[NoisyGroup], slices: int, family: Family) -> Metric:
    """The mean area over one histogram for each class. Merging bins in pairs shows how much ties within bins cost."""
    areas, radii, ties = [], [], []
    for noisy in histograms:
        counts = noisy.values.reshape(slices, 2, -1)
        area, radius = _with_noise(area_under_curve, counts, noisy.deviation, family)
        merged = area_under_curve(counts.reshape(slices, 2, -1, 2).sum(axis=-1))
        # Rows within a bin are in no known order, which moves the area as a shuffle of them would.
        positive = np.maximum(counts, 0)
        shuffle = np.sqrt((positive.prod(axis=1) * positive.sum(axis=1)).sum(axis=-1) / 12)
        lacks_a_class = counts.sum(axis=-1).min(axis=-1) < 0.5 + 2 * noisy.deviation * math.sqrt(counts.shape[-1])
        areas.append(np.where(lacks_a_class, np.nan, area))
        radii.append(np.hypot(radius, 2 * shuffle / np.maximum(positive.sum(axis=-1).prod(axis=-1), 1)))
        ties.append(np.abs(area - merged) / 2)
    radius = np.sqrt(np.sum(np.square(radii), axis=0)) / len(radii) + np.mean(ties, axis=0)
    share = np.min([_rarest_share(noisy.values.reshape(slices, 2, -1)) for noisy in histograms], axis=0)
    return Metric(_estimate(np.mean(areas, axis=0), radius, histograms), share)


def _rarest_share(counts: Floats) -> Floats:
    sizes = np.maximum(counts.sum(axis=-1), 1)
    share: Floats = sizes.min(axis=-1) / sizes.sum(axis=-1)
    return share


def _with_noise(
    formula: Callable[[Floats], Floats], counts: Floats, deviation: float, family: Family
) -> tuple[Floats, Floats]:
    """A formula's value, and how far more noise of the same size moves it 95% of the time."""
    random, value = np.random.default_rng(0), formula(counts)
    moved = np.array([formula(counts + random.normal(0, deviation, counts.shape)) for _ in range(_SIMULATIONS)])
    squares = np.nan_to_num((moved.clip(-1, 2) - value.clip(-1, 2)) ** 2, nan=1.0)
    return value, family.deviations_for_95 * np.sqrt(squares.mean(axis=0))


def _estimate(value: Floats, radius: Floats, sources: Sequence[NoisyGroup]) -> Estimate:
    """Rows that bounding took away may have had anything from no errors to twice as many as the rest.

    A value whose interval rules nothing out is withheld.
    """
    value, lost = value.clip(0, 1) + 0.0, _lost_share(sources)
    radius = radius + lost * np.maximum(1 - value, _LEAST_LOST_GAP)
    low, high = np.fmax(value - radius, 0), np.fmin(value + radius, 1)
    return Estimate(np.where(high - low < 1, value, np.nan), low, high)


def _lost_share(sources: Sequence[NoisyGroup]) -> float:
    return max(noisy.loss.high / (1 + noisy.loss.high) for noisy in sources)


def attack_findings(noisy: NoisyGroup, thresholds: Floats, units: float) -> dict[str, Any]:
    """Each count is split as x/2 + z and x/2 - z, with z as variable as x/2, which makes the halves uncorrelated."""
    counts = noisy.values.reshape(2, -1)
    sizes = np.maximum(counts.sum(axis=1), 1)
    apart = np.random.default_rng(0).normal(0, np.sqrt(np.maximum(counts, 0) + noisy.deviation**2) / 2)
    # Rows of one person are not independent evidence, so the people are shared out between the two sides.
    others, members = sizes * min(1.0, max(units, 1) / sizes.sum())
    # A running share is tied down at both ends, so at most a quarter of its bins' variance shows.
    noise = noisy.deviation * math.sqrt(counts.shape[1] / 4 * np.sum(sizes**-2.0))
    halves = np.array([counts / 2 + apart, counts / 2 - apart])
    findings = threshold_findings(LossCounts(thresholds, halves, (float(others), float(members)), noise))
    return findings | {"basis": "noisy_histograms", **dict.fromkeys(("train_loss_mean", "test_loss_mean", "loss_gap"))}
