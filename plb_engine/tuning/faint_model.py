"""What a histogram of lengths plausibly holds when no single bin stands clear of noise. This is post-processing.

With a few hundred people only the bins together say anything, so whole shapes are weighed against them: log-normal
lengths of any centre and width. Where they say nothing, what remains is the public default below.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from plb_engine.accounting.spend import Family
from plb_engine.execution.grid import Floats
from plb_engine.tuning.tail_model import SAMPLES, log_likelihood

_PEOPLE = np.geomspace(15, 4_000, 17)
_WIDTHS = np.array([0.03, 0.4, 0.7, 1.0, 1.4])  # of the log length
_USUAL_ROWS, _USUAL_SUM, _DOUBT = 3.0, 1.0, 1.3
"""The default: a typical length, in rows, for counts and for sums, and the standard deviation of its logarithm."""
_ONE_ROW_EACH = 0.25
_NEGLIGIBLE = 1e-3


def plausible_faint_counts(looks: Sequence[tuple[Floats, float]], family: Family, edges: Floats) -> Floats:
    """Histograms drawn from the posterior, as [sample, bin], given some noisy histograms and their deviations."""
    shapes, prior = _shapes(tuple(edges.tolist()), family)
    people = _PEOPLE * max(looks[-1][1] / 15, 1)
    # A shape is weighed against emptiness, and only in the bins that it reaches.
    shape, reached = np.nonzero(shapes > _NEGLIGIBLE)
    expected = (people[:, None] * shapes[shape, reached]).astype(np.float32)
    evidence = np.log(prior)
    for noisy, deviation in looks:
        seen: np.ndarray = (noisy / deviation).astype(np.float32)[reached]
        own = expected / np.float32(deviation)
        gain = log_likelihood(seen - own, np.sqrt(1 + own / np.float32(deviation) + (own / 6) ** 2), family)
        gain -= log_likelihood(seen, np.ones_like(seen), family)
        evidence = evidence + np.add.reduceat(gain, np.searchsorted(shape, np.arange(len(shapes))), axis=1)
    chance = np.exp(evidence - evidence.max()).ravel()
    rng = np.random.default_rng(0)  # Only for integrating the posterior; it protects nothing.
    size, shape = np.divmod(rng.choice(len(chance), SAMPLES, p=chance / chance.sum()), len(shapes))
    drawn = people[size, None] * shapes[shape]
    counts: Floats = np.where(drawn > 1e6, drawn, rng.poisson(np.minimum(drawn, 1e6)))
    return counts


@cache
def _shapes(edges: tuple[float, ...], family: Family) -> tuple[Floats, Floats]:
    """As [shape, bin], and each one's prior chance."""
    logs = np.log(edges)
    shapes = np.exp(-(((logs - logs[:, None]) / _WIDTHS[:, None, None]) ** 2) / 2).reshape(-1, len(edges))
    counts_rows = edges[0] == 1
    if counts_rows and family is Family.LAPLACE:
        shapes *= np.diff(np.floor(edges), prepend=0) / edges + 1e-9  # These lengths are whole numbers.
    # Heavy tails on the default, so that clear evidence overrules it.
    centre = (1 + ((logs - math.log(_USUAL_ROWS if counts_rows else _USUAL_SUM)) / _DOUBT) ** 2 / 6) ** -3.5
    prior = np.tile(centre, len(_WIDTHS))
    prior[: len(edges)] /= 4
    prior[0] += counts_rows * _ONE_ROW_EACH * prior.sum()
    return shapes / shapes.sum(axis=1, keepdims=True), prior
