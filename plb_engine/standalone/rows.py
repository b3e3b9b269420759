"""A caller's frame, cleaned as a dataset's rows are and arranged by person."""

from collections.abc import Collection, Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path

import polars as pl

from plb_engine.dataset.column_settings import column_spec
from plb_engine.dataset.formats.frames import as_polars
from plb_engine.dataset.sources import open_source, reading, scan
from plb_engine.dataset.spec import ColumnSpec, TableSpec
from plb_engine.documents import Node
from plb_engine.errors import InputError
from plb_engine.execution.buckets import frames_of
from plb_engine.execution.families import whole_table
from plb_engine.execution.loading import Reading, load
from plb_engine.execution.people import PERSON, People, numbered
from plb_engine.execution.process import private_polars

ROW = "row"
_TABLE = "rows"
ALL_ROWS = whole_table(_TABLE)


def checked_name(name: object, setting: str) -> str:
    if not isinstance(name, str) or not name.strip() or name.startswith("__"):
        reason = f"{setting} must be a column's name, which cannot start with two underscores."
        raise InputError(reason, code=f"bad-{setting}")
    return name


def declared(name: str, settings: Mapping[str, object]) -> ColumnSpec:
    """A column, from the settings that a dataset file would give it."""
    return column_spec(name, Node.of(settings, "mechanism config"), Path())


@private_polars
def read_people(rows: object, unit: str, columns: Sequence[ColumnSpec]) -> People:
    """Rows with no unit are left out, and `7`, `7.0` and ` 7` are one person."""
    specs, person = {spec.name: spec for spec in columns}, None if unit == ROW else unit
    frame = _frame(rows, [*specs, *filter(None, [person])], _TABLE)
    table = TableSpec(_TABLE, frame, specs, unit=person, place=_TABLE, expects_missing_ids=True)
    with reading(_TABLE):
        if not table.stored_columns:  # Only the number of rows matters, and a frame with no columns may lose it.
            count = len(rows) if isinstance(rows, Sized) else frame.lazy().select(pl.len()).collect().item()
            return People(pl.select(pl.int_range(count)))
        source = open_source(table)
        (shard,) = source.whole()
        cleaned = scan(shard, specs, integer_units=source.integer_units, flags=False)
        return numbered(pl.concat(cleaned).collect())


@private_polars
def read_tables(frames: object, tables: Mapping[str, TableSpec]) -> dict[str, pl.DataFrame]:
    """Tables that share their people, read together as a dataset's are, so that an id means the same in all."""
    if not isinstance(frames, Mapping) or set(frames) != set(tables):
        fix = f"Pass a dict with a frame for each of: {', '.join(tables)}."
        raise InputError("This mechanism takes several tables.", fix=fix, code="bad-value")
    sources = {}
    for name, table in tables.items():
        frame = _frame(frames[name], [each for own in table.stored_columns for each in table.names_of(own)], name)
        sources[name] = open_source(replace(table, source=frame, place=name, expects_missing_ids=True))
    wanted = Reading(sources, {name: frozenset(table.columns) for name, table in tables.items()})
    with load(wanted, lambda *_: None) as data:
        pieces = data.total(lambda partition: [frames_of(partition)])
    return {
        name: pl.concat((each[name].drop(PERSON, strict=False) for each in pieces), how="vertical_relaxed")
        for name in tables
    }


def _frame(rows: object, columns: Collection[str], place: str) -> pl.DataFrame | pl.LazyFrame:
    frame = as_polars(rows, columns, place)
    if frame is None:
        reason = f"This mechanism takes rows, not a {type(rows).__name__}."
        raise InputError(reason, fix="Pass a Polars, pandas or Arrow frame.", code="bad-value")
    return frame
