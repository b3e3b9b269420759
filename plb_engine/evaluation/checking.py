"""Find what a prediction table holds, and refuse bad ids, labels, probabilities and split values."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from plb_engine.dataset.cells.text import folded, spelt
from plb_engine.dataset.pairing import may_repeat
from plb_engine.errors import InputError
from plb_engine.evaluation.reading import (
    ID,
    SPLIT,
    TARGET,
    TARGET_WORD,
    PredictionTable,
    number_column,
)
from plb_engine.evaluation.table_settings import MEMBERS, NON_MEMBERS, TableSettings, label_key
from plb_engine.evaluation.tasks import Task

_SUM_TOLERANCE = 1e-4
_LARGEST_NUMBER = 1e100


def check_ids(table: PredictionTable, name: str) -> None:
    table.refuse_any(pl.col(ID).is_null(), name, "a blank sample id", "Give every row an id.")
    if may_repeat(table.rows.select(ID)):
        fix = "Give every row its own id. If this column names a person with several rows, make it the unit."
        table.refuse_any(~pl.col(ID).is_first_distinct(), name, "a duplicate sample id", fix)


def find_classes(tables: Sequence[PredictionTable], settings: TableSettings) -> tuple[Task, Sequence[str]]:
    task = settings.stated_task
    for table in tables:
        if table.rows.is_empty():
            raise InputError("No row has both a target and a prediction.", place=table.place, code="bad-predictions")
    if task is Task.MULTICLASS and not settings.labels:
        raise InputError("A multiclass task needs `class_labels`.", fix="List them in the prediction columns' order.")
    if task is not None and (settings.labels or task is Task.REGRESSION):
        return task, settings.labels
    targets = pl.concat([table.rows.select(TARGET, TARGET_WORD) for table in tables])
    if task is None and not (targets[TARGET].is_in([0.0, 1.0]).all() or targets[TARGET].count() < len(targets) / 2):
        return Task.REGRESSION, ()
    numbers, words = (each.drop_nulls().unique().head(100) for each in targets)
    spellings = pl.select(spelt(pl.lit(numbers), pl.Float64())).to_series().append(words.cast(pl.String))
    labels = {label_key(label): label for label in spellings.sort(descending=True)}
    if set(labels) <= {0.0, 1.0}:
        return Task.BINARY, [labels.get(0.0, "0"), labels.get(1.0, "1")]
    if len(labels) != 2:
        reason = f"Column `{settings.target}` has {'one label' if len(labels) == 1 else 'over two labels'}, not two."
        fix = "List the `class_labels`. For more than two classes, give a prediction column for each."
        raise InputError(reason, place=tables[0].place, fix=fix, code="bad-predictions")
    return Task.BINARY, sorted(labels.values(), key=str.casefold)


def checked(table: PredictionTable, settings: TableSettings, task: Task, labels: Sequence[str]) -> PredictionTable:
    """The table with each class as its position, and the split as whether a row is a member."""
    numbers = {name: pl.col(number_column(name)) for name in (*settings.predictions, settings.baseline) if name}
    if task is Task.REGRESSION:
        fix = "Correct the cell, or set `task_type`, or the decimal mark with `csv: {decimal: ...}` or --decimal."
        table.refuse_any(pl.col(TARGET).is_null(), settings.target, "text that is no number", fix)
        for name, number in {settings.target: pl.col(TARGET), **numbers}.items():
            table.refuse_any(number.abs() > _LARGEST_NUMBER, name, "a number that is not finite", "Correct the cell.")
    else:
        table = _with_classes(table, settings.target, labels)
        for name, number in numbers.items():
            fix = "Give probabilities, not logits or percentages; or set `task_type` to regression."
            table.refuse_any(~number.is_between(0, 1), name, "a probability outside [0, 1]", fix)
    if task is Task.MULTICLASS:
        is_off = (pl.sum_horizontal(numbers.values()) - 1).abs() > _SUM_TOLERANCE
        table.refuse_any(is_off, "`, `".join(numbers), "probabilities that do not sum to 1", "Normalise each row.")
    return _with_membership(table, settings.split) if settings.split else table


def _with_classes(table: PredictionTable, name: str, labels: Sequence[str]) -> PredictionTable:
    positions = {label_key(label): position for position, label in enumerate(labels)}
    words = table.rows[TARGET_WORD].unique().drop_nulls()
    lookups = {
        TARGET: {key: position for key, position in positions.items() if isinstance(key, float)},
        TARGET_WORD: {word: positions[label_key(word)] for word in words if label_key(word) in positions},
    }
    found = [
        pl.col(role).replace_strict(each, default=None, return_dtype=pl.Int16) for role, each in lookups.items() if each
    ]
    table = replace(table, rows=table.rows.with_columns(pl.coalesce(*found, pl.lit(None, pl.Int16)).alias(TARGET)))
    table.refuse_any(pl.col(TARGET).is_null(), name, "a label outside `class_labels`", "List every class.")
    return table


def _with_membership(table: PredictionTable, name: str) -> PredictionTable:
    meanings = dict.fromkeys(MEMBERS, True) | dict.fromkeys(NON_MEMBERS, False)
    words = table.rows.select(pl.col(SPLIT).unique()).with_columns(key=folded(pl.col(SPLIT).cast(pl.String)))
    known = {word: meanings.get(key.removesuffix(".0")) for word, key in words.iter_rows()}
    table = replace(table, rows=table.rows.with_columns(pl.col(SPLIT).replace_strict(known, return_dtype=pl.Boolean)))
    fix = f"For members write {', '.join(MEMBERS)}. For others write {', '.join(NON_MEMBERS)}."
    table.refuse_any(pl.col(SPLIT).is_null(), name, "an unknown split value", fix)
    return table
