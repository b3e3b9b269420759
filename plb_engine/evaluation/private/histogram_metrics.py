"""Metrics, their intervals and the attack from noisy histograms. All of it is post-processing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plb_engine.accounting.spend import Family
from plb_engine.evaluation.attacks import LossCounts, area_under_curve, threshold_findings
from plb_engine.evaluation.metrics import confusion_metrics
from plb_engine.execution.grid import Floats
from plb_engine.mechanisms.totals import NoisyGroup
from plb_engine.queries.estimates import Estimate

_SIMULATIONS = 300
_LEAST_LOST_GAP = 0.1


@dataclass(frozen=True, eq=False)
class Metric:
    """A metric for each slice label."""

    estimate: Estimate
    share: Floats
    """The share of the rows that its sampling error rests on: all of them, or the rarest class."""


def confusion_estimate(noisy: NoisyGroup, classes: int, metric: str, family: Family) -> Metric:
    counts = noisy.values.reshape(-1, classes, classes)
    value, radius = _with_noise(lambda each: confusion_metrics(each)[metric], counts, noisy.deviation, family)
    is_lost_in_noise = counts.sum(axis=(1, 2)) < 3 * classes * noisy.deviation
    share = np.ones(len(counts)) if metric in ("accuracy", "weighted_f1") else _rarest_share(counts)
    return Metric(_estimate(np.where(is_lost_in_noise, np.nan, value), radius, [noisy]), share)


def auroc_estimate(histograms: Sequence[NoisyGroup], slices: int, family: Family) -> Metric:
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
    value, lost = value.clip(0, 1) + 0.0, max(noisy.loss.high / (1 + noisy.loss.high) for noisy in sources)
    radius = radius + lost * np.maximum(1 - value, _LEAST_LOST_GAP)
    low, high = np.fmax(value - radius, 0), np.fmin(value + radius, 1)
    return Estimate(np.where(high - low < 1, value, np.nan), low, high)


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
