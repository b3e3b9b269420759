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
LOWER_IS_BETTER = ("mae", "rmse", "log_loss")
_OPT_IN = {Task.REGRESSION: ("spearman",), Task.BINARY: ("log_loss",), Task.MULTICLASS: ()}
ALL_METRICS = tuple(dict.fromkeys(name for task in Task for name in DEFAULT_METRICS[task] + _OPT_IN[task]))


def chosen_metrics(task: Task, asked: Sequence[str], primary: str | None = None) -> tuple[str, ...]:
    """Those asked for, or else the task's usual ones, and the primary metric."""
    known = DEFAULT_METRICS[task] + _OPT_IN[task]
    names = tuple(dict.fromkeys([*(asked or DEFAULT_METRICS[task]), *([primary] if primary else [])]))
    for name in names:
        if name not in known:
            raise InputError(f"`{name}` is not a metric of a {task} task.", fix=suggestion(name, known))
    return names


def improvement_sign(metric: str) -> int:
    """What turns A's value minus B's into a number that is positive when A is better."""
    return -1 if metric in LOWER_IS_BETTER else 1
