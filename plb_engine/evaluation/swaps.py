"""The randomisation test: how often swapping two models' predictions, unit by unit, leaves them as far apart."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plb_engine.evaluation.metrics import Scorer, log_losses, predicted_class, scored_classes
from plb_engine.evaluation.predictions import Predictions
from plb_engine.evaluation.resampling import replicate
from plb_engine.execution.grid import Flags, Floats, run_edges

_TIE = 1e-12
"""Relative. Sums taken in another order differ by this much, and a tie must count against the observed gap."""

_Gap = Callable[[np.ndarray], float]
"""How far apart the models are, given 1 for each unit that keeps its predictions and 0 for each that swaps them."""


def count_extreme_swaps(rows: Predictions, metric: str, times: int, seed: int) -> tuple[int, int]:
    """Of so many random swaps, those with at least the observed gap, and those with a gap at all."""
    target, prediction, units = np.tile(rows.target, 2), np.concatenate(rows.models), rows.resampler.units
    if (terms := _terms(metric, target, prediction)) is not None:
        gap, size = _summed_gap(rows, terms), float(terms.sum()) / 2
    else:
        gap, size = _scored_gap(rows, Scorer(rows.task, target, prediction, [metric])), 1.0

    def draw(random: np.random.Generator) -> list[float]:
        return [gap(np.unpackbits(np.frombuffer(random.bytes(units // 8 + 1), np.uint8), count=units))]

    gaps = replicate(draw, times, [seed], 2 * len(rows))
    return int(np.sum(gaps >= gap(np.ones(units, np.uint8)) - _TIE * size)), int(np.isfinite(gaps).sum())


def _scored_gap(rows: Predictions, both: Scorer) -> _Gap:
    """With both models' rows stacked, a swap is only a choice of which half of them weighs 1."""

    def gap(coins: np.ndarray) -> float:
        is_kept = coins if rows.person is None else coins.take(rows.person)
        weights = np.concatenate([is_kept, 1 - is_kept], dtype=np.int64)
        return abs(both(weights)[0] - both(1 - weights)[0])

    return gap


def _summed_gap(rows: Predictions, terms: Floats) -> _Gap:
    by_row = terms[: len(rows)] - terms[len(rows) :]
    leads = by_row if rows.person is None else np.bincount(rows.person, by_row)
    total = leads.sum()
    return lambda coins: abs(float(2 * (leads @ coins) - total))


def _terms(metric: str, target: NDArray[Any], prediction: Floats) -> Floats | None:
    """For the stacked rows, values whose sums differ the more, the more the models' metrics do, if there are such."""
    match metric:
        case "accuracy":
            return np.asarray(predicted_class(prediction) == target, np.float64)
        case "log_loss":
            return log_losses(target, prediction)
        case "auroc" | "macro_auroc_ovr":
            return np.asarray(sum(_pairs_won(*each) for each in scored_classes(target, prediction)))
        case "mae":
            return np.asarray(np.abs(target - prediction[:, 0]))
        case "rmse" | "brier" | "r2" if metric != "r2" or np.ptp(target):
            # No swap changes the two models' total of squared errors, nor the target's variance.
            return np.asarray(np.square(target - prediction[:, 0]))
    return None


def _pairs_won(is_positive: Flags, score: Floats) -> Floats:
    """The share of all pairs of a positive and a negative row that hold this row, and are in the right order.

    An area is w'Kw, for weights w. With v = 1 - w for the other model, w'Kw - v'Kv is (w - v)'(K + K')1 / 2.
    """
    order = np.argsort(score)
    levels = (score[order] + 0.0).view(np.int64)  # Equal scores have equal bits, once zero has no sign.
    edges, is_positive = run_edges(levels), is_positive[order]
    positives = np.append(0, np.cumsum(is_positive))[edges]
    below = [np.repeat(each[:-1] + each[1:], np.diff(edges)) / 2 for each in (positives, edges - positives)]
    won = np.empty(len(score))
    won[order] = np.where(is_positive, below[1], positives[-1] - below[0])
    return won / (int(positives[-1]) * int(edges[-1] - positives[-1]))
