"""A caller's frame, cleaned as a dataset's rows are and arranged by person."""

from collections.abc import Callable, Mapping, Sequence, Sized
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import polars as pl

from plb_engine.dataset.column_settings import column_spec
from plb_engine.dataset.formats.frames import as_polars
from plb_engine.dataset.sources import open_source, reading, scan
from plb_engine.dataset.spec import ColumnSpec, TableSpec
from plb_engine.documents import Node
from plb_engine.errors import InputError
from plb_engine.execution.families import whole_table
from plb_engine.execution.partition import Partition
from plb_engine.execution.people import People, numbered
from plb_engine.execution.process import private_polars
from plb_engine.execution.runner import Data

T = TypeVar("T")
P = ParamSpec("P")

ROW = "row"
_TABLE = "rows"
ALL_ROWS = whole_table(_TABLE)


class OneTable(Data):
    """Cleaned rows, as the data that a mechanism takes totals from."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self._partition = Partition({_TABLE: frame})

    def total(self, task: Callable[Concatenate[Partition, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return task(self._partition, *args, **kwargs)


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
    frame = as_polars(rows, [*specs, *filter(None, [person])], _TABLE)
    if frame is None:
        reason = f"This mechanism takes rows, not a {type(rows).__name__}."
        raise InputError(reason, fix="Pass a Polars, pandas or Arrow frame.", code="bad-value")
    table = TableSpec(_TABLE, frame, specs, unit=person, place=_TABLE, expects_missing_ids=True)
    with reading(_TABLE):
        if not table.stored_columns:  # Only the number of rows matters, and a frame with no columns may lose it.
            count = len(rows) if isinstance(rows, Sized) else frame.lazy().select(pl.len()).collect().item()
            return People(pl.select(pl.int_range(count)))
        source = open_source(table)
        (shard,) = source.whole()
        cleaned = scan(shard, specs, integer_units=source.integer_units, flags=False)
        return numbered(pl.concat(cleaned).collect())
