"""How far a metric differs between the labels of a slice, from their own figures and intervals alone.

The largest of many differences is above zero by chance. So a gap's lower end allows for every pair of labels, and its
upper end, which only the truly widest pair decides, for one. Labels' errors are taken as independent.
"""

import math
from collections.abc import Mapping
from statistics import NormalDist

import numpy as np

from plb_engine.accounting.spend import Family
from plb_engine.execution.grid import Floats
from plb_engine.release.formats.common import Json

MAX_GAP_LABELS = 500
_FIGURES = ("estimate", "lower", "upper")
_UNBOUNDED = ("mae", "rmse", "r2", "spearman", "log_loss")
_ODDS = ("recall", "false_positive_rate")


def slice_gaps(cells: Mapping[str, Json], noise: str | None) -> Json:
    """By metric. A label with no interval is left out and counted, and a gap needs two that have one."""
    stated = {label: cell["uncertainty"] for label, cell in cells.items() if cell.get("uncertainty")}
    risk = next((1 - each["confidence_level"] for each in stated.values()), 0.05)
    known: dict[str, dict[str, list[float]]] = {}
    for label, uncertainty in stated.items():
        for metric, interval in uncertainty["metrics"].items():
            if all(interval[key] is not None and math.isfinite(interval[key]) for key in _FIGURES):
                known.setdefault(metric, {})[label] = _with_sampling(interval)
    known = {metric: figures for metric, figures in known.items() if len(figures) > 1}

    def gap(metric: str, *, tries: int = 1, as_ratio: bool = False) -> Json:
        labels, figures = list(known[metric]), np.array(list(known[metric].values())).T
        reach = _reach(risk, tries * math.comb(len(cells), 2), noise)
        estimate, lower, upper = _least_ratio(figures, reach) if as_ratio else _widest(figures, reach)
        order = np.argsort(figures[0], kind="stable")
        named = {"lowest": labels[order[0]], "highest": labels[order[-1]], "left_out": len(cells) - len(labels)}
        return {
            "estimate": estimate,
            "lower": lower,
            "upper": upper if metric in _UNBOUNDED else min(upper, 1.0),
            **named,
        }

    gaps = {metric: gap(metric) for metric in known}
    if set(_ODDS) <= set(known):
        both = [gap(metric, tries=len(_ODDS)) for metric in _ODDS]
        largest = {key: max(each[key] for each in both) for key in ("lower", "upper", "left_out")}
        gaps["equalized_odds"] = max(both, key=lambda each: each["estimate"]) | largest
    if any(value for value, *_ in known.get("selection_rate", {}).values()):
        gaps["selection_ratio"] = gap("selection_rate", as_ratio=True)
    return gaps


def _with_sampling(interval: Json) -> list[float]:
    """A private interval is about the table, and has beside it an allowance for sampling."""
    (value, lower, upper), radius = (interval[key] for key in _FIGURES), interval.get("sampling_radius", 0.0)
    return [value, value - math.hypot(value - lower, radius), value + math.hypot(upper - value, radius)]


def _reach(risk: float, pairs: int, noise: str | None) -> float:
    """How much longer an interval must be to hold for so many pairs at once (Bonferroni)."""
    if noise == Family.LAPLACE:
        return math.log(risk / pairs) / math.log(risk)
    return NormalDist().inv_cdf(risk / pairs / 2) / NormalDist().inv_cdf(risk / 2)


def _widest(figures: Floats, reach: float) -> tuple[float, float, float]:
    """A difference's distances are its two sides', added in squares."""
    value, low, high = figures
    falls = np.hypot.outer(value - low, high - value)
    differences, is_pair = np.subtract.outer(value, value), ~np.eye(len(value), dtype=np.bool_)
    lower, upper = (differences - reach * falls)[is_pair].max(), (differences + falls.T)[is_pair].max()
    return float(differences.max()), max(float(lower), 0.0), float(upper)


def _least_ratio(figures: Floats, reach: float) -> tuple[float, float, float]:
    """For each pair, the ratios r for which the interval of `a - r * b` holds zero (Fieller)."""
    value, low, high = figures.clip(0, 1)
    is_pair = ~np.eye(len(value), dtype=np.bool_)
    a, b = np.broadcast_arrays(value[:, None], value)

    def root(of_a: Floats, of_b: Floats, sign: int) -> Floats:
        """Of (a - r b)^2 = of_a^2 + r^2 of_b^2, in a form that is right when the square's term vanishes."""
        spread = np.sqrt(np.maximum((a * of_b) ** 2 + (of_a[:, None] * b) ** 2 - np.outer(of_a, of_b) ** 2, 0))
        above, below = (a**2 - of_a[:, None] ** 2, a * b + spread) if sign < 0 else (a * b + spread, b**2 - of_b**2)
        return np.asarray(np.where(below > 0, above / np.where(below > 0, below, 1), max(sign, 0))[is_pair])

    lower, upper = root(value - low, high - value, -1), root(reach * (high - value), reach * (value - low), 1)
    return float(value.min() / value.max()), max(float(lower.min()), 0.0), float(upper.min())
