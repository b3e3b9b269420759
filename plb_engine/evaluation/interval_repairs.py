"""Mend percentile intervals where they are known not to hold: on few rows of a class, and for a sum of sizes."""

import math
from statistics import NormalDist

import numpy as np

from plb_engine.evaluation.findings import EVALUATED, Json
from plb_engine.evaluation.tasks import PROPORTIONS
from plb_engine.execution.grid import Floats

FEWEST_IN_A_CLASS = 10


def for_few_rows(interval: Json, metric: str, support: float, level: float) -> Json:
    """Nine hits in nine give the same resample every time. So a proportion's interval also covers Wilson's,
    as does an F1's or an AUROC's that no resample moved.
    """
    if interval["status"] != EVALUATED:
        return interval
    if metric not in PROPORTIONS:
        if support < FEWEST_IN_A_CLASS:
            return interval | {"lower": math.nan, "upper": math.nan, "status": "skipped_min_samples"}
        if metric not in ("f1", "auroc") or interval["lower"] < interval["upper"]:
            return interval
        support /= 2  # One more hit would move F1 by up to twice as much as recall.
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
