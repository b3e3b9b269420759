"""Mend percentile intervals where they are known not to hold: on few rows of a class, and for a sum of sizes."""

import math
from statistics import NormalDist

import numpy as np

from plb_engine.evaluation.findings import EVALUATED, Json
from plb_engine.evaluation.tasks import MACRO_RATES, PROPORTIONS
from plb_engine.execution.grid import Floats

FEWEST_IN_A_CLASS = 10
_FROM_ZERO_TO_ONE = ("f1", "macro_f1", "weighted_f1", "auroc", "macro_auroc_ovr", *MACRO_RATES)


def for_few_rows(interval: Json, metric: str, support: float, level: float, *, is_stratified: bool) -> Json:
    """Nine hits in nine give the same resample every time. So any score from 0 to 1 that no resample moved gets
    Wilson's interval, and without strata a proportion's always covers it.
    """
    if interval["status"] != EVALUATED:
        return interval
    if metric not in PROPORTIONS and support < FEWEST_IN_A_CLASS and not is_stratified:
        return interval | {"lower": math.nan, "upper": math.nan, "status": "skipped_min_samples"}
    is_stuck = math.isclose(interval["lower"], interval["upper"])
    if metric in _FROM_ZERO_TO_ONE and is_stuck:
        support = max(support, 1) / 2  # One more hit would move F1 by up to twice as much as recall.
    elif metric not in PROPORTIONS or (is_stratified and not is_stuck):
        return interval
    value, pull = interval["estimate"], NormalDist().inv_cdf((1 + level) / 2) ** 2 / support
    middle = (value + pull / 2) / (1 + pull)
    radius = math.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
    lower, upper = min(interval["lower"], middle - radius), max(interval["upper"], middle + radius)
    return interval | {"lower": max(lower, 0.0), "upper": min(upper, 1.0)}


def for_calibration(interval: Json, drifts: Floats, level: float) -> Json:
    """Chance adds to every bin's error, so even a perfect model's resamples are all above zero.

    The true error is at least the observed one less the distance between the bins' true and observed errors, and
    `drifts` are resamples of that distance.
    """
    return interval | {"lower": max(interval["estimate"] - float(np.quantile(drifts, (1 + level) / 2)), 0.0)}
