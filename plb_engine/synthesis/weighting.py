"""How much weight a person's rows share, judged from the noisy histogram of rows for each person."""

import numpy as np

from plb_engine.execution.marginals import ROW
from plb_engine.synthesis.binning import Column
from plb_engine.synthesis.cells import Ranges

_NOISY_CELLS = 20
"""A typical marginal's total variation distance, in standard deviations of its noise."""
_UNEXPLAINED = 0.25
"""How much of a tilt towards people with few rows is assumed to reach the rows that are drawn."""


def lighter_weight(rows: Column, bound: int, noise: float) -> tuple[int, float]:
    """A weight of at most `bound`, and how many times more the rows would weigh under `bound`.

    Only proportions matter to a model, and rows are drawn given their person's number of rows. So a lower bound costs
    little, and noise falls with it. `noise` is the deviation for each row of weight, over the number of people.
    """
    assert isinstance(rows.cells, Ranges)
    counts, people = rows.cells.middles, rows.counts[:-1] / rows.counts.sum()
    if not counts @ people:
        return bound, 1.0
    options = np.unique(np.clip(np.append(counts * ROW, bound), ROW, bound).astype(np.int64))
    weights = np.minimum(counts, options[:, None] / ROW) * people
    kept = weights.sum(axis=1)
    tilt = np.abs(weights / kept[:, None] - weights[-1] / kept[-1]).sum(axis=1) / 2
    best = np.argmin(np.hypot(_NOISY_CELLS * noise * options / ROW / kept, _UNEXPLAINED * tilt))
    return int(options[best]), float(kept[-1] / kept[best])
