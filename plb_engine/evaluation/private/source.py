"""The dataset that a private evaluation reads: the dataset file's facts, on a table of predictions."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from plb_engine.dataset.expressions import compile_setting, sql_table
from plb_engine.dataset.headers import header_key
from plb_engine.dataset.pairing import paired, pairing_columns, period_columns
from plb_engine.dataset.periods import period_names
from plb_engine.dataset.spec import ColumnSpec, DatasetSpec, TableSpec
from plb_engine.dataset.stored import list_columns
from plb_engine.errors import InputError
from plb_engine.evaluation.room import require_room_to_pair
from plb_engine.evaluation.table_settings import MEMBERS, NON_MEMBERS, TableSettings, prediction_column
from plb_sql.facts import Facts, Kind

_SECOND_MODEL = " of model b"


def declared_name(table: TableSpec, name: str) -> str:
    return next((own for own in [*table.columns, *table.slices] if header_key(own) == header_key(name)), name)


def on_predictions(spec: DatasetSpec, source: Path | None, settings: TableSettings) -> DatasetSpec:
    """The main table alone, under the same unit and budget. Predictions and the split need not be declared."""
    table = spec.main
    _require_free_names(table, settings.slice_expressions, "slice")
    if source is not None:
        stored = set(map(header_key, list_columns(source, [settings.target, *settings.predictions], table.csv)))
        named = map(header_key, [settings.target, *settings.slice_columns])
        wanted = stored.union(named, map(header_key, period_columns(table)))
        columns = {
            name: each
            for name, each in table.columns.items()
            if not wanted.isdisjoint(map(header_key, (name, *each.stored_as)))
        }
        table = replace(table, source=(str(source.absolute()),), columns=columns, place=str(source))
    undeclared = [name for name in settings.slice_columns if declared_name(table, name) not in table.slices]
    for name in (settings.target, *undeclared):
        if declared_name(table, name) not in table.columns:
            fix = "Declare it under `columns`, with its `values` or its `bounds`."
            raise InputError(f"The dataset file does not declare `{name}`.", place=str(spec.path), fix=fix)
    added = {name: prediction_column(name) for name in settings.predictions}
    if settings.split:
        added[settings.split] = ColumnSpec(settings.split, Facts(Kind.CATEGORY, values=(*MEMBERS, *NON_MEMBERS)))
    extra = {
        name: column
        for name, column in added.items()
        if declared_name(table, name) not in [*table.columns, *table.slices]
    }
    for name in (declared_name(table, each) for each in (settings.target, *settings.predictions)):
        if name in table.columns and table.columns[name].facts.kind in (Kind.INT, Kind.FLOAT):
            extra[name] = replace(table.columns[name], takes_either_mark=True)
    if settings.csv.decimal:
        table = replace(table, csv=replace(table.csv, decimal=settings.csv.decimal))
    _require_free_names(table, extra, "column")
    if taken := [name for name in settings.slice_expressions if declared_name(table, name) in table.columns]:
        raise InputError(f"The slice `{taken[0]}` has the name of a column.", fix="Rename it.")
    table = replace(table, columns={**table.columns, **extra}, slices={**table.slices, **settings.slice_expressions})
    for name, sql in settings.slice_expressions.items():
        compile_setting(sql, sql_table(table), f"slice {name}")
    return replace(spec, tables={spec.name: table})


def on_pair(
    spec: DatasetSpec, a: Path, b: Path, settings: TableSettings, memory: int | None
) -> tuple[DatasetSpec, list[str]]:
    """A's rows with B's predictions beside them, and the names of those new columns."""
    spec = on_predictions(spec, a, settings)
    own = [declared_name(spec.main, name) for name in settings.predictions]
    second = {name + _SECOND_MODEL: name for name in own}
    _require_free_names(spec.main, second, "column")
    row_id = declared_name(spec.main, str(settings.sample_id))
    if memory is not None:
        keys = pairing_columns(spec.main, row_id)
        held = ((a, [*keys, *spec.main.stored_columns]), (b, [*keys, *own]))
        stored = [(path, [each for name in names for each in spec.main.names_of(name)]) for path, names in held]
        require_room_to_pair(stored, replace(settings, csv=spec.main.csv), memory)
    table = paired(spec.main, a, b, row_id, second)
    return replace(spec, tables={spec.name: table}), list(second)


def _require_free_names(table: TableSpec, added: Iterable[str], kind: str) -> None:
    """Only the dataset file says who is protected, so nothing that a request adds may hide a name that decides it."""
    deciding = set(map(header_key, [*filter(None, [table.unit]), *period_names(table)]))
    for name in added:
        if header_key(name) in deciding:
            reason = f"The {kind} `{name}` has a name that the dataset file's `unit` uses."
            raise InputError(reason, fix="Give it another name.")
        if kind == "column" and name.startswith("__"):
            raise InputError(f"The column `{name}` has a reserved name.", fix="Name it without the leading `__`.")
