"""Which columns of a prediction table mean what."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from plb_engine.dataset.headers import header_key
from plb_engine.dataset.spec import ColumnSpec, CsvOptions
from plb_engine.errors import InputError
from plb_engine.evaluation.tasks import Task
from plb_sql.facts import Facts, Kind

MEMBERS = ("train", "training", "member", "members", "in", "1", "true")
NON_MEMBERS = ("test", "holdout", "validation", "val", "nonmember", "nonmembers", "out", "0", "false")
MAX_CLASSES = 1000


@dataclass(frozen=True, eq=False)
class TableSettings:
    target: str
    predictions: tuple[str, ...]
    task: Task | None = None
    labels: tuple[str, ...] = ()
    sample_id: str | None = "sample_id"
    requires_id: bool = False
    unit: str | None = None
    split: str | None = None
    baseline: str | None = None
    metadata: tuple[str, ...] = ()
    slice_columns: tuple[str, ...] = ()
    slice_expressions: Mapping[str, str] = field(default_factory=dict)
    csv: CsvOptions = field(default_factory=CsvOptions)

    def __post_init__(self) -> None:
        named = [self.target, *self.predictions, *filter(None, [self.sample_id])]
        keys = list(map(header_key, named))
        if repeated := [name for name, key in zip(named, keys, strict=True) if keys.count(key) > 1]:
            reason = f"The column `{repeated[0]}` has two roles."
            raise InputError(reason, fix="The id, the target and each prediction need a column of their own.")
        if twice := set(self.slice_columns) & set(self.slice_expressions):
            raise InputError(f"Two slices are named `{min(twice)}`.", fix="Rename the expression.")
        self._check_classes()

    @property
    def stated_task(self) -> Task | None:
        """The task, where it does not depend on the target's values."""
        if len(self.predictions) > 1:
            return self.task or Task.MULTICLASS
        return self.task or (Task.BINARY if self.labels else None)

    @property
    def slice_names(self) -> list[str]:
        return [*dict.fromkeys(self.slice_columns), *self.slice_expressions]

    def _check_classes(self) -> None:
        task, columns = self.stated_task, len(self.predictions)
        if not columns or (task is Task.MULTICLASS) != (columns > 1):
            reason = "A multiclass task has a prediction column for each class, and any other has exactly one."
            raise InputError(reason, fix="Correct `task_type` or the prediction columns.")
        wanted = {Task.REGRESSION: 0, Task.MULTICLASS: columns}.get(task or Task.BINARY, 2)
        if self.labels and not len(self.labels) == len(set(map(label_key, self.labels))) == wanted:
            raise InputError(f"This {task} task needs {wanted} distinct `class_labels`.", fix="Correct the list.")
        if columns > MAX_CLASSES:
            raise InputError(f"There are more than the limit of {MAX_CLASSES:,} classes.")
        if task is Task.MULTICLASS and (self.split or self.baseline):
            reason = "A multiclass task takes no `split_column` or `baseline_prediction_column`."
            raise InputError(reason, fix="Remove it.")


def prediction_column(name: str) -> ColumnSpec:
    """How a prediction is read, in the exact modes and the private one."""
    return ColumnSpec(name, Facts(Kind.FLOAT), takes_either_mark=True)


def label_key(label: str) -> float | str:
    """Equal for spellings of one class, such as `1`, `1.0` and `TRUE`, or `Yes` and `yes`."""
    text = label.strip().casefold()
    try:
        number = float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        return text
    return number if number == number else text
