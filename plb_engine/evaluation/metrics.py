"""Exact metrics of weighted rows. Rows are sorted once, so that a resample is only a new set of weights."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plb_engine.evaluation.calibration import BINS, EDGES, curve
from plb_engine.evaluation.tasks import CALIBRATION, MACRO_RATES, POSITIVE_FROM, PROPORTIONS, Task
from plb_engine.execution.grid import Flags, Floats, Ints, run_edges

Metrics = dict[str, float]
_Family = Callable[[Ints], Metrics]
CONFUSED = (*PROPORTIONS, *MACRO_RATES, "f1", "macro_f1", "weighted_f1")
RANKED = ("auroc", "macro_auroc_ovr")
DRIFT = "calibration drift"
"""No metric of the model: how far a resample moves the errors of the calibration's bins."""
_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)


class Scorer:
    """The named metrics, as scikit-learn defines them. An undefined one is NaN.

    A class is its position among the labels. `prediction` has one column, or one for each class.
    """

    def __init__(self, task: Task, target: NDArray[Any], prediction: Floats, names: Sequence[str]) -> None:
        self.names, self.rows = names, len(target)
        builders = dict.fromkeys(_FAMILIES[name] for name in names)
        self._families = [build(target, prediction) for build in builders]
        self._is_constant = task is Task.REGRESSION and target.min() == target.max()
        self._is_perfect = self._is_constant and bool(np.all(target == prediction[:, 0]))

    def __call__(self, weights: Ints) -> list[float]:
        found = {name: value for family in self._families for name, value in family(weights).items()}
        return [found[name] for name in self.names]

    def point(self) -> Metrics:
        metrics = dict(zip(self.names, self(np.ones(self.rows, np.int64)), strict=True))
        if self._is_constant and "r2" in metrics:
            metrics["r2"] = float(self._is_perfect)
        return metrics


def confusion_metrics(confusion: Floats) -> dict[str, Floats]:
    """From counts as [..., true class, predicted class]. A share of no rows is NaN, but 0 in an F1 or a macro mean."""
    hits, actual, predicted = np.diagonal(confusion, axis1=-2, axis2=-1), confusion.sum(-1), confusion.sum(-2)
    f1, total = _share(2 * hits, actual + predicted, np.inf), actual.sum(axis=-1)
    return {
        "accuracy": _share(hits.sum(axis=-1), total),
        "f1": f1[..., -1],
        "macro_f1": f1.mean(axis=-1),
        "weighted_f1": _share((f1 * actual).sum(axis=-1), total),
        "precision": _share(hits[..., -1], predicted[..., -1]),
        "recall": _share(hits[..., -1], actual[..., -1]),
        "false_positive_rate": _share(confusion[..., 0, -1], actual[..., 0]),
        "selection_rate": _share(predicted[..., -1], total),
        "macro_precision": _share(hits, predicted, np.inf).mean(axis=-1),
        "macro_recall": _share(hits, actual, np.inf).mean(axis=-1),
    }


def _share(part: Floats, whole: Floats, if_empty: float = np.nan) -> Floats:
    return part / np.where(whole > 0, whole, if_empty)


def support(confusion: Floats, metric: str) -> Floats:
    """The rows that a metric's sampling error rests on: those that it divides by, or the rarest class's."""
    actual, predicted = confusion.sum(axis=-1), confusion.sum(axis=-2)
    rows = {
        "precision": predicted[..., -1],
        "recall": actual[..., -1],
        "false_positive_rate": actual[..., 0],
        "macro_precision": predicted.min(axis=-1),
        **dict.fromkeys(("f1", "macro_f1", "macro_recall", *RANKED), actual.min(axis=-1)),
    }
    return np.asarray(rows.get(metric, actual.sum(axis=-1)))


def predicted_class(prediction: Floats) -> Ints:
    chosen = prediction[:, 0] >= POSITIVE_FROM if prediction.shape[1] == 1 else prediction.argmax(axis=1)
    return np.asarray(chosen, np.int64)


def _true_class_probability(target: Ints, prediction: Floats) -> Floats:
    if prediction.shape[1] == 1:
        return np.where(target == 1, prediction[:, 0], 1 - prediction[:, 0])
    return np.take_along_axis(prediction, target[:, None].astype(np.intp), axis=1)[:, 0]


def log_losses(target: Ints, prediction: Floats, least: float = _LEAST_PROBABILITY) -> Floats:
    losses: Floats = -np.log(_true_class_probability(target, prediction).clip(least, 1 - least))
    return losses


def scored_classes(target: Ints, prediction: Floats) -> Iterator[tuple[Flags, Floats]]:
    """For each class with a column, its rows and that column. A lone column is the second class's."""
    return ((target == label, score) for label, score in enumerate(prediction.T, int(prediction.shape[1] == 1)))


class Ranking:
    """The chance that a positive row outscores a negative one, with ties counting half."""

    def __init__(self, is_positive: Flags, score: Floats) -> None:
        self._negatives, self._positives = (_by_score(rows, score) for rows in (~is_positive, is_positive))
        negative, positive = score[self._negatives], score[self._positives]
        self._below = np.searchsorted(negative, positive, "left")
        up_to = np.searchsorted(negative, positive, "right")
        self._up_to = up_to if np.any(up_to != self._below) else None

    def __call__(self, weights: Ints) -> float:
        negative, positive = weights[self._negatives], weights[self._positives]
        running = np.zeros(len(negative) + 1, np.int64)
        np.cumsum(negative, out=running[1:])
        wins = int(positive @ running.take(self._below))
        wins_and_ties = wins if self._up_to is None else int(positive @ running.take(self._up_to))
        pairs = int(running[-1]) * int(positive.sum())
        return (wins + wins_and_ties) / (2 * pairs) if pairs else math.nan


def _by_score(chosen: Flags, score: Floats) -> Ints | slice:
    """Some rows in order of score. Rows that already lie so become a slice, which costs no gathering."""
    rows = np.flatnonzero(chosen)
    own = score[rows]
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1 and np.all(own[1:] >= own[:-1]):
        return slice(rows[0], rows[-1] + 1)
    return rows[np.argsort(own)]


def confusion_counter(target: Ints, prediction: Floats) -> Callable[[Ints], Floats]:
    classes = max(prediction.shape[1], 2)
    cell = predicted_class(prediction) + target.astype(np.int64) * classes
    starts = run_edges(cell)[:-1]
    cells = cell[starts]

    def count(weights: Ints) -> Floats:
        counts = np.bincount(cells, np.add.reduceat(weights, starts), classes**2)
        return counts.reshape(classes, classes).astype(np.float64)

    return count


def _confusion(target: Ints, prediction: Floats) -> _Family:
    count = confusion_counter(target, prediction)
    return lambda weights: {name: float(value) for name, value in confusion_metrics(count(weights)).items()}


def _auroc(target: Ints, prediction: Floats) -> _Family:
    rankings = [Ranking(*each) for each in scored_classes(target, prediction)]
    return lambda weights: dict.fromkeys(RANKED, sum(r(weights) for r in rankings) / len(rankings))


def _log_loss(target: Ints, prediction: Floats) -> _Family:
    return _mean_loss("log_loss", log_losses(target, prediction))


def _brier(target: Ints, prediction: Floats) -> _Family:
    return _mean_loss("brier", np.square(target - prediction[:, 0]))


def _mean_loss(name: str, loss: Floats) -> _Family:
    return lambda weights: {name: float(loss @ weights.astype(np.float64) / weights.sum())}


def _forecasts(target: Ints, prediction: Floats) -> tuple[Ints, Floats, Flags]:
    """Each row's bin, probability and whether that came true: of the second class, or among several, the likeliest."""
    is_binary = prediction.shape[1] == 1
    score = prediction[:, 0] if is_binary else prediction.max(axis=1)
    return EDGES[1:-1].searchsorted(score), score, target == (1 if is_binary else predicted_class(prediction))


def calibration_curve(target: Ints, prediction: Floats) -> list[dict[str, Any]]:
    bins, score, came_true = _forecasts(target, prediction)
    rows, scores, events = (np.bincount(bins, each, BINS).astype(np.float64) for each in (None, score, came_true))
    return curve(rows, _share(scores, rows), _share(events, rows))


def _calibration(target: Ints, prediction: Floats) -> _Family:
    bins, probability, came_true = _forecasts(target, prediction)
    surprise = came_true - probability
    observed = np.bincount(bins, surprise, BINS) / len(bins)

    def score(weights: Ints) -> Metrics:
        errors = np.bincount(bins, surprise * weights, BINS) / weights.sum()
        return {CALIBRATION: float(np.abs(errors).sum()), DRIFT: float(np.abs(errors - observed).sum())}

    return score


def error_terms(target: Floats, prediction: Floats) -> Floats:
    """What each row adds to the sums behind MAE, RMSE and R2, as [sum, row]."""
    terms = np.empty((5, len(target)))
    rows, absolute, squared, shifted, square = terms
    rows[:], absolute[:], shifted[:] = 1, np.abs(target - prediction[:, 0]), target - target[0]
    shifted -= shifted.mean()
    np.square(absolute, out=squared)
    np.square(shifted, out=square)
    return terms


def error_metrics(sums: Floats) -> dict[str, Floats]:
    """From sums of `error_terms`, as [sum, ...]. R2 is NaN where the target is constant, to within rounding."""
    absolute, squared, mean, square = sums[1:] / sums[0]
    variance = square - mean**2
    r2 = 1 - squared / np.where(variance > 1e-13 * square, variance, np.nan)
    return {"mae": absolute, "rmse": np.sqrt(squared), "r2": r2}


def _errors(target: Floats, prediction: Floats) -> _Family:
    terms = error_terms(target, prediction)

    def score(weights: Ints) -> Metrics:
        metrics = error_metrics(terms @ weights.astype(np.float64))
        return {name: float(value) for name, value in metrics.items()}

    return score


def _spearman(target: Floats, prediction: Floats) -> _Family:
    levels = [np.unique(values, return_inverse=True)[1] for values in (target, prediction[:, 0])]

    def score(weights: Ints) -> Metrics:
        counts = [np.bincount(level, weights) for level in levels]
        ranks = [np.cumsum(count) - (count + count.sum()) / 2 for count in counts]
        norms = math.prod(math.sqrt(count @ rank**2) for count, rank in zip(counts, ranks, strict=True))
        together = float((ranks[0][levels[0]] * weights) @ ranks[1][levels[1]])
        return {"spearman": together / norms if norms else math.nan}

    return score


_FAMILIES: dict[str, Callable[[Any, Floats], _Family]] = {
    **dict.fromkeys(CONFUSED, _confusion),
    **dict.fromkeys(RANKED, _auroc),
    **dict.fromkeys((CALIBRATION, DRIFT), _calibration),
    **dict.fromkeys(("mae", "rmse", "r2"), _errors),
    "log_loss": _log_loss,
    "brier": _brier,
    "spearman": _spearman,
}
