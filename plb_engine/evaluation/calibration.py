"""Calibration: how often things happen, beside the probability that the model gave them, in ten bins of it."""

from typing import Any

import numpy as np

from plb_engine.execution.grid import Floats

BINS = 10
EDGES = np.linspace(0, 1, BINS + 1)
"""A bin holds its upper edge, as in scikit-learn."""


def curve(rows: Floats, scores: Floats, observed: Floats, **ends: Floats) -> list[dict[str, Any]]:
    """From each bin's count of rows, mean score and observed rate. A bin with no rate is left out."""
    columns = {"share": rows / (rows.sum() or 1), "mean_score": scores, "observed": observed, **ends}
    return [
        {"from": at / BINS, "to": (at + 1) / BINS} | {name: float(values[at]) for name, values in columns.items()}
        for at in np.flatnonzero(np.isfinite(observed)).tolist()
    ]
