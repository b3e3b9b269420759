"""The kinds of prediction task, and the metrics that each has."""

from collections.abc import Sequence
from enum import StrEnum

from plb_engine.documents import suggestion
from plb_engine.errors import InputError


class Task(StrEnum):
    REGRESSION = "regression"
    BINARY = "classification"
    MULTICLASS = "multiclass"


POSITIVE_FROM = 0.5
DEFAULT_METRICS = {
    Task.REGRESSION: ("mae", "rmse", "r2"),
    Task.BINARY: ("accuracy", "f1", "auroc"),
    Task.MULTICLASS: ("accuracy", "macro_f1", "weighted_f1", "log_loss", "macro_auroc_ovr"),
}
PRIMARY_METRICS = {Task.REGRESSION: "rmse", Task.BINARY: "auroc", Task.MULTICLASS: "macro_auroc_ovr"}
LOWER_IS_BETTER = ("mae", "rmse", "log_loss", "false_positive_rate", "brier")
RATES = ("precision", "recall", "false_positive_rate", "selection_rate")
PROPORTIONS = ("accuracy", *RATES)
MACRO_RATES = ("macro_precision", "macro_recall")
CALIBRATION = "calibration_error"
UNSTRATIFIED = (*RATES, *MACRO_RATES, "brier", CALIBRATION)
"""Much of the sampling error of most of these comes from the classes' shares, which strata would hold fixed."""
_OPT_IN = {
    Task.REGRESSION: ("spearman",),
    Task.BINARY: ("log_loss", *RATES, "brier", CALIBRATION),
    Task.MULTICLASS: (*MACRO_RATES, CALIBRATION),
}
_NOT_COMPARED = {
    "selection_rate": "Neither a higher nor a lower one is better. Compare precision or recall.",
    CALIBRATION: "Chance inflates it, and more so for one model than for another. Compare brier or log_loss.",
}
ALL_METRICS = tuple(dict.fromkeys(name for task in Task for name in DEFAULT_METRICS[task] + _OPT_IN[task]))


def chosen_metrics(
    task: Task, asked: Sequence[str], primary: str | None = None, *, for_gaps: bool = False
) -> tuple[str, ...]:
    """Those asked for, or else the task's usual ones, and the primary metric."""
    usual = DEFAULT_METRICS[task] + RATES * (for_gaps and task is Task.BINARY)
    known = DEFAULT_METRICS[task] + _OPT_IN[task]
    names = tuple(dict.fromkeys([*(asked or usual), *([primary] if primary else [])]))
    for name in names:
        if name not in known:
            raise InputError(f"`{name}` is not a metric of a {task} task.", fix=suggestion(name, known))
    return names


def compared_metric(task: Task, asked: str | None) -> str:
    (metric,) = chosen_metrics(task, [asked or PRIMARY_METRICS[task]])
    if metric in _NOT_COMPARED:
        raise InputError(f"Models are not compared by `{metric}`.", fix=_NOT_COMPARED[metric])
    return metric


def improvement_sign(metric: str) -> int:
    """What turns A's value minus B's into a number that is positive when A is better."""
    return -1 if metric in LOWER_IS_BETTER else 1
