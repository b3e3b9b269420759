"""One table, one for each site, or one for each of two models, as checked Predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from plb_engine.evaluation.checking import check_ids, checked, find_classes
from plb_engine.evaluation.ordering import dense_ranks
from plb_engine.evaluation.predictions import NO_LABEL, Predictions
from plb_engine.evaluation.reading import (
    ID,
    SPLIT,
    TARGET,
    TARGET_WORD,
    UNIT,
    PredictionTable,
    in_one_spelling,
    label_identity,
    number_column,
    read_table,
    slice_column,
)
from plb_engine.evaluation.table_settings import TableSettings
from plb_engine.evaluation.tasks import Task
from plb_engine.execution.grid import Floats

SITE = "site"


@dataclass(frozen=True, eq=False)
class LoadedPredictions:
    predictions: Predictions
    dropped: int
    """The rows that lack a target, a prediction, a split value or a unit."""
    has_ids: bool


def load_predictions(path: str, settings: TableSettings) -> LoadedPredictions:
    return _load([_without_ids(read_table(path, settings), settings)], settings)


def load_sites(paths: Mapping[str, str], settings: TableSettings) -> LoadedPredictions:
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
    task, labels = find_classes([a, b], settings)
    a, b = (checked(table, settings, task, labels) for table in (a, b))
    shared = {TARGET: settings.target} | {slice_column(name): name for name in settings.slice_names}
    for role, name in (shared | ({UNIT: settings.unit} if settings.unit else {})).items():
        fix = "Both tables must agree on all but the predictions."
        dtype = a.rows[role].dtype if a.rows[role].dtype == b.rows[role].dtype else pl.String()
        differs = pl.col(role).cast(dtype).ne_missing(a.rows[role].cast(dtype))
        if role in map(slice_column, settings.slice_columns) and b.rows.select(differs.any()).item():
            differs = label_identity(pl.col(role)).ne_missing(label_identity(pl.lit(a.rows[role])))
        b.refuse_any(differs, name, f"a value that does not match {a.place}", fix)
    pair = _predictions(a.rows, settings, task, labels)
    return replace(pair, models=[pair.models[0], _matrix(b.rows, settings.predictions)]).in_order()


def _load(tables: list[PredictionTable], settings: TableSettings) -> LoadedPredictions:
    read, has_ids = sum(table.rows.height for table in tables), all(ID in table.rows.columns for table in tables)
    for position, table in enumerate(tables):
        is_complete = table.rows.select(~pl.any_horizontal(_gaps(settings).values())).to_series()
        rows = table.rows.drop(ID, strict=False)
        tables[position] = replace(table, rows=rows if is_complete.all() else rows.filter(is_complete))
    task, labels = find_classes(tables, settings)
    rows = pl.concat([checked(table, settings, task, labels).rows for table in tables], how="vertical_relaxed")
    tables.clear()
    predictions = _predictions(rows, settings, task, labels)
    del rows, table
    return LoadedPredictions(predictions.in_order(), read - len(predictions), has_ids)


def _gaps(settings: TableSettings) -> dict[str, pl.Expr]:
    """For each column that every row needs, the rows that lack it."""
    roles = {name: number_column(name) for name in (*settings.predictions, settings.baseline) if name}
    roles |= {name: role for name, role in ((settings.split, SPLIT), (settings.unit, UNIT)) if name}
    gaps = {name: pl.col(role).is_null() for name, role in roles.items()}
    return {settings.target: pl.col(TARGET).is_null() & pl.col(TARGET_WORD).is_null(), **gaps}


def _without_ids(table: PredictionTable, settings: TableSettings) -> PredictionTable:
    """Once checked, ids are only a mark that they were there."""
    if ID not in table.rows.columns:
        return table
    check_ids(table, str(settings.sample_id))
    return replace(table, rows=table.rows.with_columns(pl.lit(None).alias(ID)))


def _complete(table: PredictionTable, settings: TableSettings) -> PredictionTable:
    check_ids(table, str(settings.sample_id))
    for name, is_missing in _gaps(settings).items():
        table.refuse_any(is_missing, name, "a missing value", "Fill it in, or remove that row from both tables.")
    return table


def _labels(rows: pl.DataFrame, name: str, settings: TableSettings) -> pl.Series:
    labels = rows[slice_column(name)]
    return in_one_spelling(labels) if name in settings.slice_columns else labels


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
        {name: _labels(rows, name, settings).fill_null(NO_LABEL) for name in settings.slice_names},
    )
