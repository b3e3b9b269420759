"""Checked predictions in memory, for the exact and local-only modes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plb_engine.errors import InputError
from plb_engine.evaluation.metrics import Scorer, confusion_counter, predicted_class, support
from plb_engine.evaluation.ordering import dense_ranks, sorted_rows
from plb_engine.evaluation.resampling import Resampler
from plb_engine.evaluation.tasks import Task
from plb_engine.execution.grid import Flags, Floats, Ints

NO_LABEL = "<NA>"
MAX_SLICE_LABELS = 10_000


def require_few_labels(column: str, labels: int, most: int = MAX_SLICE_LABELS, purpose: str = "") -> None:
    if labels > most:
        reason = f"The slice `{column}` has more than the limit of {most:,} labels{purpose}."
        raise InputError(reason, fix="Slice by an expression that makes bands of it.")


@dataclass(frozen=True, eq=False)
class Predictions:
    task: Task
    labels: Sequence[str]
    target: NDArray[Any]
    """Numbers, or positions among the labels."""
    models: Sequence[Floats]
    """Each model's predictions, as [row, column]."""
    person: Ints | None = None
    is_member: Flags | None = None
    slices: Mapping[str, pl.Series] = field(default_factory=dict)
    keeps_class_sizes: bool = True
    """Whether a resample of rows does."""

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: Ints) -> Self:
        return replace(
            self,
            target=self.target.take(rows),
            models=[model.take(rows, axis=0) for model in self.models],
            person=None if self.person is None else self.person.take(rows),
            is_member=None if self.is_member is None else self.is_member[rows],
            slices={name: labels.rechunk().gather(rows) for name, labels in self.slices.items()},
        )

    def in_order(self) -> Self:
        """By class and score, as resampling needs. The order of a file's rows then has no effect on an interval."""
        guess = [predicted_class(self.models[0])] if self.task is Task.MULTICLASS else []
        rough = self.target
        if self.task is not Task.REGRESSION:
            rough = (self.target * float(len(self.labels)) + sum(guess)) + self.models[0][:, 0]
        people = [] if self.person is None else [self.person]
        keys = pl.DataFrame([self.target, *guess, *(column for model in self.models for column in model.T), *people])
        return self.take(sorted_rows(keys, rough))

    def parts(self, column: str) -> Iterator[tuple[str, Self]]:
        """The rows with each label of a slice, still in order."""
        rows = self.slices[column].rename("label").to_frame().with_row_index("row")
        groups = rows.group_by("label").agg(pl.col("row").sort()).with_columns(pl.col("label").cast(pl.String))
        require_few_labels(column, groups.height)
        plain, groups = replace(self, slices={}), groups.sort("label")
        for label, members in zip(groups["label"], groups["row"], strict=True):
            part = plain.take(members.to_numpy())
            yield label, part if part.person is None else replace(part, person=dense_ranks(pl.Series(part.person)))

    def scorer(self, metrics: Sequence[str], model: int = 0) -> Scorer:
        return Scorer(self.task, self.target, self.models[model], metrics)

    def support(self, metric: str, model: int = 0) -> float:
        """How many rows the metric's sampling error rests on."""
        if self.task is Task.REGRESSION:
            return len(self)
        return float(support(confusion_counter(self.target, self.models[model])(np.ones(len(self), np.int64)), metric))

    def smallest_group(self, metrics: Collection[str]) -> int:
        """The fewest units in a class, true or predicted, whose size these metrics could give away.

        If all rows have one true class, it is 0, since an undefined metric then tells everybody's.
        """
        if self.task is Task.REGRESSION:
            return self.resampler.units

        def sizes(classes: Ints) -> list[int]:
            if self.person is not None:
                classes = np.unique(self.person.astype(np.int64) * len(self.labels) + classes) % len(self.labels)
            return list(filter(None, np.bincount(classes).tolist()))

        named, found = set(metrics), [self.resampler.units]
        if named - {"accuracy", "selection_rate"}:
            actual = sizes(self.target)
            found += actual if len(actual) > 1 else [0]
        for model in self.models if named & {"precision", "macro_precision", "selection_rate"} else ():
            found += sizes(predicted_class(model))
        return min(found)

    @cached_property
    def resampler(self) -> Resampler:
        strata = np.bincount(self.target).tolist() if self.sampling == "stratified_by_target" else [len(self)]
        return Resampler(strata, self.person)

    @property
    def sampling(self) -> str:
        if self.person is not None:
            return "iid_units"
        return "iid_rows" if self.task is Task.REGRESSION or not self.keeps_class_sizes else "stratified_by_target"
