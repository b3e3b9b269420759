"""Tables as read become Predictions, or are refused: bad ids, labels, probabilities and split values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from plb_engine.dataset.cells.text import folded, spelt
from plb_engine.errors import InputError
from plb_engine.evaluation.ordering import dense_ranks, may_repeat
from plb_engine.evaluation.predictions import NO_LABEL, Predictions
from plb_engine.evaluation.reading import (
    ID,
    SPLIT,
    TARGET,
    TARGET_WORD,
    UNIT,
    Table,
    number_column,
    read_table,
    slice_column,
)
from plb_engine.evaluation.table_settings import MEMBERS, NON_MEMBERS, TableSettings, label_key
from plb_engine.evaluation.tasks import Task
from plb_engine.execution.grid import Floats

SITE = "site"
_SUM_TOLERANCE = 1e-4
_LARGEST_NUMBER = 1e100


@dataclass(frozen=True, eq=False)
class Loaded:
    predictions: Predictions
    dropped: int
    """The rows that lack a target, a prediction, a split value or a unit."""
    has_ids: bool


def load_predictions(path: str, settings: TableSettings) -> Loaded:
    return _load([_without_ids(read_table(path, settings), settings)], settings)


def load_sites(paths: Mapping[str, str], settings: TableSettings) -> Loaded:
    """One table for each site, which becomes the slice SITE. An id need be unique only within its site."""
    tables = []
    for site, path in paths.items():
        table = _without_ids(read_table(path, settings), settings)
        tables.append(
            replace(table, rows=table.rows.with_columns(pl.lit(site, pl.Categorical).alias(slice_column(SITE))))
        )
    return _load(tables, replace(settings, slice_columns=(SITE, *settings.slice_columns)))


def load_pair(path_a: str, path_b: str, settings: TableSettings) -> Predictions:
    """Two models' predictions for the same rows, matched by id."""
    a, b = (_complete(read_table(path, settings), settings) for path in (path_a, path_b))
    if not a.rows[ID].equals(b.rows[ID]):
        a, b = (replace(table, rows=table.rows.sort(ID)) for table in (a, b))
    if not a.rows[ID].equals(b.rows[ID]):
        for own, other in ((a, b), (b, a)):
            is_alone = ~pl.col(ID).is_in(other.rows[ID].implode())
            fix = "Score both models on the same rows."
            own.refuse_any(is_alone, str(settings.sample_id), f"a sample id that {other.place} does not match", fix)
    task, labels = _classes([a, b], settings)
    a, b = (_checked(table, settings, task, labels) for table in (a, b))
    shared = {TARGET: settings.target} | {slice_column(name): name for name in settings.slice_names}
    for role, name in (shared | ({UNIT: settings.unit} if settings.unit else {})).items():
        fix = "Both tables must agree on all but the predictions."
        dtype = a.rows[role].dtype if a.rows[role].dtype == b.rows[role].dtype else pl.String()
        differs = pl.col(role).cast(dtype).ne_missing(a.rows[role].cast(dtype))
        b.refuse_any(differs, name, f"a value that does not match {a.place}", fix)
    pair = _predictions(a.rows, settings, task, labels)
    return replace(pair, models=[pair.models[0], _matrix(b.rows, settings.predictions)]).in_order()


def _load(tables: list[Table], settings: TableSettings) -> Loaded:
    read, has_ids = sum(table.rows.height for table in tables), all(ID in table.rows.columns for table in tables)
    for position, table in enumerate(tables):
        is_complete = table.rows.select(~pl.any_horizontal(_gaps(settings).values())).to_series()
        rows = table.rows.drop(ID, strict=False)
        tables[position] = replace(table, rows=rows if is_complete.all() else rows.filter(is_complete))
    task, labels = _classes(tables, settings)
    rows = pl.concat([_checked(table, settings, task, labels).rows for table in tables], how="vertical_relaxed")
    tables.clear()
    predictions = _predictions(rows, settings, task, labels)
    del rows, table
    return Loaded(predictions.in_order(), read - len(predictions), has_ids)


def _gaps(settings: TableSettings) -> dict[str, pl.Expr]:
    """For each column that every row needs, the rows that lack it."""
    roles = {name: number_column(name) for name in (*settings.predictions, settings.baseline) if name}
    roles |= {name: role for name, role in ((settings.split, SPLIT), (settings.unit, UNIT)) if name}
    gaps = {name: pl.col(role).is_null() for name, role in roles.items()}
    return {settings.target: pl.col(TARGET).is_null() & pl.col(TARGET_WORD).is_null(), **gaps}


def _check_ids(table: Table, name: str) -> None:
    table.refuse_any(pl.col(ID).is_null(), name, "a blank sample id", "Give every row an id.")
    if may_repeat(table.rows.select(ID)):
        fix = "Give every row its own id. If this column names a person with several rows, make it the unit."
        table.refuse_any(~pl.col(ID).is_first_distinct(), name, "a duplicate sample id", fix)


def _without_ids(table: Table, settings: TableSettings) -> Table:
    """Once checked, ids are only a mark that they were there."""
    if ID not in table.rows.columns:
        return table
    _check_ids(table, str(settings.sample_id))
    return replace(table, rows=table.rows.with_columns(pl.lit(None).alias(ID)))


def _complete(table: Table, settings: TableSettings) -> Table:
    _check_ids(table, str(settings.sample_id))
    for name, is_missing in _gaps(settings).items():
        table.refuse_any(is_missing, name, "a missing value", "Fill it in, or remove that row from both tables.")
    return table


def _classes(tables: Sequence[Table], settings: TableSettings) -> tuple[Task, Sequence[str]]:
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


def _checked(table: Table, settings: TableSettings, task: Task, labels: Sequence[str]) -> Table:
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


def _with_classes(table: Table, name: str, labels: Sequence[str]) -> Table:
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


def _with_membership(table: Table, name: str) -> Table:
    meanings = dict.fromkeys(MEMBERS, True) | dict.fromkeys(NON_MEMBERS, False)
    words = table.rows.select(pl.col(SPLIT).unique()).with_columns(key=folded(pl.col(SPLIT).cast(pl.String)))
    known = {word: meanings.get(key.removesuffix(".0")) for word, key in words.iter_rows()}
    table = replace(table, rows=table.rows.with_columns(pl.col(SPLIT).replace_strict(known, return_dtype=pl.Boolean)))
    fix = f"For members write {', '.join(MEMBERS)}. For others write {', '.join(NON_MEMBERS)}."
    table.refuse_any(pl.col(SPLIT).is_null(), name, "an unknown split value", fix)
    return table


def _matrix(rows: pl.DataFrame, names: Sequence[str]) -> Floats:
    return rows.select(map(number_column, names)).to_numpy()


def _predictions(rows: pl.DataFrame, settings: TableSettings, task: Task, labels: Sequence[str]) -> Predictions:
    return Predictions(
        task,
        labels,
        rows[TARGET].to_numpy(),
        [_matrix(rows, names) for names in (settings.predictions, [settings.baseline or ""]) if all(names)],
        dense_ranks(rows[UNIT]) if settings.unit else None,
        rows[SPLIT].to_numpy() if settings.split else None,
        {name: rows[slice_column(name)].fill_null(NO_LABEL) for name in settings.slice_names},
    )
