"""Lower bounds on privacy parameters, from an observer's scores on two neighbouring tables.

Claim: a bound passes the true parameter with probability at most `risk`. Why: the first half of the scores picks one
event, so on the second half its two counts are binomial. Their Clopper-Pearson limits each fail with probability
risk / 2, and where both hold, the guarantee's own inequality between the two probabilities gives the bound.
Checked by: test_a_bound_passes_the_truth_no_more_often_than_its_risk.
"""

from enum import StrEnum

import numpy as np
from scipy.special import betaincinv, expit, ndtri

from plb_engine.execution.grid import Floats, Ints

_QUANTILES = expit(np.linspace(-14, 14, 225))


class Parameter(StrEnum):
    EPSILON = "epsilon"
    MU = "mu"
    DELTA = "delta"
    """The chance of showing what the smaller table never could."""


def lower_bound(parameter: Parameter, without: Floats, with_canary: Floats, delta: float, risk: float) -> float:
    """Epsilon and mu are those that hold except with probability `delta`. Higher scores speak for the canary."""
    if parameter is Parameter.DELTA:
        return float(_at_least(np.array([np.isinf(with_canary).sum()]), len(with_canary), risk)[0])
    half, tests = len(without) // 2, []
    for likely, unlikely in ((with_canary, without), (-without, -with_canary)):
        cuts = np.unique(np.quantile(np.append(likely[:half], unlikely[:half]), _QUANTILES, method="lower"))
        promise = _bounds(parameter, likely[:half], unlikely[:half], cuts, delta, risk)
        tests.append((promise.max(), likely[half:], unlikely[half:], cuts[[promise.argmax()]]))
    _, likely, unlikely, cut = max(tests, key=lambda test: test[0])
    return max(float(_bounds(parameter, likely, unlikely, cut, delta, risk)[0]), 0.0)


def _bounds(parameter: Parameter, likely: Floats, unlikely: Floats, cuts: Floats, delta: float, risk: float) -> Floats:
    """For each cut, the bound from how often the scores reach it."""
    hits = np.maximum(_at_least(len(likely) - np.sort(likely).searchsorted(cuts), len(likely), risk / 2) - delta, 0)
    false_alarms = 1 - _at_least(np.sort(unlikely).searchsorted(cuts), len(unlikely), risk / 2)
    scale = np.log if parameter is Parameter.EPSILON else ndtri
    with np.errstate(divide="ignore"):
        return np.asarray(scale(hits) - scale(false_alarms))


def _at_least(successes: Ints, trials: int, risk: float) -> Floats:
    """The Clopper-Pearson lower limit of a probability."""
    return np.where(successes > 0, betaincinv(np.maximum(successes, 1), trials - successes + 1, risk), 0)
