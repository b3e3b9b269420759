"""A model's rows in SQL, written from the dataset file's facts alone."""

from collections.abc import Sequence

from plb_engine.dataset.expressions import quoted
from plb_engine.dataset.spec import TableSpec
from plb_engine.errors import InputError
from plb_engine.evaluation.attacks import LEAST_PROBABILITY
from plb_engine.evaluation.private.source import declared_name
from plb_engine.evaluation.table_settings import MEMBERS, NON_MEMBERS, TableSettings, label_key
from plb_engine.evaluation.tasks import Task
from plb_sql.facts import Facts, Kind, Scalar

MAX_PRIVATE_CLASSES = 30
MEAN_METRICS = ("mae", "rmse", "r2", "log_loss")


class ModelSql:
    """Each cell has a meaning here: a probability is clamped, and a row with no known class is left out."""

    def __init__(self, table: TableSpec, settings: TableSettings, models: Sequence[Sequence[str]]) -> None:
        self._table, self._split = table, settings.split
        self._target = declared_name(table, settings.target)
        self._facts = table.columns[self._target].facts
        self.task, self.labels = _classes(self._facts, settings)
        self.models = [[quoted(declared_name(table, name)) for name in model] for model in models]
        self.target = self._clamped(quoted(self._target)) if self.task is Task.REGRESSION else self._class()

    @property
    def is_complete(self) -> str:
        needed = [self.target, *(column for model in self.models for column in model)]
        return " AND ".join(f"{each} IS NOT NULL" for each in needed)

    @property
    def is_member(self) -> str | None:
        if self._split is None:
            return None
        members, others = (self._is_one_of(declared_name(self._table, self._split), s) for s in (MEMBERS, NON_MEMBERS))
        if members is None or others is None:
            reason = f"The dataset file must give `{self._split}` values for both members and non-members."
            raise InputError(reason, fix="Declare, for example, `values: [train, test]`.")
        return f"CASE WHEN {members} THEN 1 WHEN {others} THEN 0 END"

    def shortfall(self, model: int) -> str:
        """What ranks rows by loss: the absolute error, or the probability that the true class did not get."""
        if self.task is Task.REGRESSION:
            error, bounds = f"ABS({self.target} - {self.models[model][0]})", self._facts.bounds
            return f"clamp({error}, 0, {bounds[1]} - ({bounds[0]}))" if bounds else error
        return f"1 - {self._true_probability(model)}"

    def mean(self, metric: str, model: int) -> str:
        error = self.shortfall(model)
        return {
            "mae": f"AVG({error})",
            "rmse": f"AVG(POWER({error}, 2))",
            "r2": f"1 - AVG(POWER({error}, 2)) / NULLIF(GREATEST({self._variance()}, 0), 0)",
            "log_loss": f"AVG(-LN(clamp({self._true_probability(model)}, {LEAST_PROBABILITY!r}, 1)))",
        }[metric]

    def _variance(self) -> str:
        """People's sums of squares are far shorter about the middle of the bounds, and so need less noise."""
        if not (bounds := self._facts.bounds):
            return f"VAR_POP({self.target})"
        centred = f"{self.target} - ({bounds[0]} / 2 + {bounds[1]} / 2)"
        return f"AVG(POWER({centred}, 2)) - POWER(AVG({centred}), 2)"

    def _true_probability(self, model: int) -> str:
        columns = self.models[model]
        each = [f"1 - {columns[0]}", columns[0]] if len(columns) == 1 else columns
        branches = (
            f"WHEN {self._is_one_of(self._target, [label])} THEN {p}"
            for label, p in zip(self.labels, each, strict=False)
        )
        return f"CASE {' '.join(branches)} END"

    def _clamped(self, sql: str) -> str:
        number = f"CAST({sql} AS DOUBLE)"
        return f"clamp({number}, {self._facts.bounds[0]}, {self._facts.bounds[1]})" if self._facts.bounds else number

    def _class(self) -> str:
        conditions = [self._is_one_of(self._target, [label]) for label in self.labels]
        if None in conditions:
            reason = (
                f"The dataset file does not give `{self._target}` the value `{self.labels[conditions.index(None)]}`."
            )
            raise InputError(reason, fix="Correct `class_labels`, or the column's `values`.")
        return f"CASE {' '.join(f'WHEN {each} THEN {position}' for position, each in enumerate(conditions))} END"

    def _is_one_of(self, name: str, labels: Sequence[str]) -> str | None:
        """None if the column can hold none of them."""
        facts = self._table.columns[name].facts if name in self._table.columns else Facts(Kind.TEXT)
        keys, subject = list(map(label_key, labels)), quoted(name)
        values: Sequence[Scalar]
        if facts.kind is Kind.TEXT:
            values, subject = [label.lower() for label in labels], f"LOWER(CAST({subject} AS VARCHAR))"
        elif facts.kind in (Kind.CATEGORY, Kind.BOOL):
            values = [value for value in facts.values or (False, True) if label_key(str(value)) in keys]
        else:
            values = [key for key in dict.fromkeys(keys) if isinstance(key, float)]
        literals = [quoted(value, "'") if isinstance(value, str) else str(value) for value in values]
        return f"{subject} IN ({', '.join(literals)})" if literals else None


def _classes(facts: Facts, settings: TableSettings) -> tuple[Task, Sequence[str]]:
    """As in the exact modes, but from what is declared and not from what the rows hold."""
    is_bit = facts.kind is Kind.BOOL or (facts.kind is Kind.INT and facts.bounds == (0, 1))
    is_number = facts.kind in (Kind.INT, Kind.FLOAT)
    task = settings.stated_task or (Task.REGRESSION if is_number and not is_bit else Task.BINARY)
    if task is Task.REGRESSION:
        if not is_number:
            raise InputError(f"`{settings.target}` is not declared as a number.", fix="Give it `type: float`.")
        return task, ()
    classes = max(len(settings.predictions), 2)
    if classes > MAX_PRIVATE_CLASSES:
        raise InputError(f"A private evaluation takes at most {MAX_PRIVATE_CLASSES} classes.")
    labels = list(settings.labels) or facts.labels
    if task is Task.BINARY and not settings.labels:
        labels = ["0", "1"] if is_bit or is_number else sorted(labels, key=str.casefold)
    if len(labels) != classes:
        fix = "Declare its `values` in the dataset file, or list `class_labels`."
        raise InputError(f"`{settings.target}` needs {classes} public labels, and has {len(labels)}.", fix=fix)
    return task, labels
