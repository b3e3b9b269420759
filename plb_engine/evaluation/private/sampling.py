"""A cautious allowance for sampling error, from noisy figures alone."""

import math

from plb_engine.evaluation.findings import Json
from plb_engine.evaluation.tasks import CALIBRATION, RATES

_LOSSES = ("mae", "rmse", "r2", "log_loss")
_LOSS_VARIATION = 1.5
"""A loss's standard deviation over its mean. Squared normal errors have 1.41."""


def sampling_radius(metric: str, figure: Json, units: int) -> float:
    """Of a 95% interval. Each unit counts as one draw, however many rows it has."""
    return 1.96 * _standard_error(metric, figure["estimate"], max(units * figure["share"], 1))


def _standard_error(metric: str, value: float, draws: float) -> float:
    """For a mean of values in [0, 1] it is a bound, and for AUROC too (Birnbaum and Klose 1957)."""
    if metric in _LOSSES:
        return _LOSS_VARIATION * abs(1 - value if metric == "r2" else value) / math.sqrt(draws)
    if metric == CALIBRATION:  # Two of these cover what chance adds to ten bins, each with a variance of 1/4 a row.
        return 1 / math.sqrt(draws)
    if metric in RATES:  # A rate of 0 or 1 in few draws is no surer than one near it (Agresti and Coull 1998).
        value = (value * draws + 2) / (draws + 4)
    return math.sqrt(value * (1 - value) / draws)
