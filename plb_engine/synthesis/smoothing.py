"""Take the noise out of a pair of columns that rise together. This sees noisy values only."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from plb_engine.execution.grid import Floats
from plb_engine.synthesis.estimation import NoisyMarginal

_CORRELATIONS = np.linspace(-0.96, 0.96, 97)
_SCALINGS = 30
_MOST_CELLS = 1_100


def smoothed(noisy: NoisyMarginal, fitted: Floats) -> NoisyMarginal:
    """Shrunk towards the nearest table of one correlation, as far as noise explains the rest (James and Stein).

    Noise is as large in the few rows of a tail as anywhere, and there it would decide how a pair correlates.
    `fitted` has the model's rows in each cell, as a matrix, and gives the margins.
    """
    freedom = (fitted.shape[0] - 1) * (fitted.shape[1] - 1) - 1
    if freedom < 3 or fitted.size > _MOST_CELLS:
        return noisy
    rows, columns = fitted.sum(axis=1, keepdims=True) + 1e-9, fitted.sum(axis=0, keepdims=True) + 1e-9
    logits = (_CORRELATIONS / (1 - _CORRELATIONS**2))[:, None, None] * _normal_scores(rows) * _normal_scores(columns)
    tables = np.exp(logits.clip(-200, 200))
    for _ in range(_SCALINGS):
        tables *= rows / tables.sum(axis=2, keepdims=True)
        tables *= columns / tables.sum(axis=1, keepdims=True)
    misses = noisy.counts - tables.reshape(len(tables), -1)
    errors = ((misses / noisy.deviations) ** 2).sum(axis=1)
    return replace(
        noisy, counts=noisy.counts - misses[errors.argmin()] * (fitted.size / max(errors.min(), fitted.size))
    )


def _normal_scores(margin: Floats) -> Floats:
    ranks = (np.cumsum(margin) - margin.ravel() / 2) / margin.sum()
    return np.reshape([NormalDist().inv_cdf(rank) for rank in ranks.clip(1e-4, 1 - 1e-4)], margin.shape)
