"""The dataset that a private comparison reads: two models' predictions, matched row by row."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from plb_engine.dataset.cells.labels import clean_unit
from plb_engine.dataset.cells.numbers import fits_int64
from plb_engine.dataset.cells.text import clean_text, spelt
from plb_engine.dataset.cleaning import column
from plb_engine.dataset.failures import reading
from plb_engine.dataset.parts import open_parts
from plb_engine.dataset.spec import DatasetSpec, TableSpec
from plb_engine.dataset.stored import read_text_columns
from plb_engine.evaluation.ordering import may_repeat
from plb_engine.evaluation.private.source import declared_name, on_predictions, period_columns
from plb_engine.evaluation.table_settings import TableSettings

_SECOND_MODEL = " of model b"


def on_pair(spec: DatasetSpec, a: Path, b: Path, settings: TableSettings) -> tuple[DatasetSpec, list[str]]:
    """A's rows with B's predictions beside them, and the names of those new columns.

    Claim: one unit's rows decide only that unit's pairs. Why: rows match within a unit and period, and an id that
    repeats there is left out. Under `unit: row`, one row's id adds or removes one pair, and never exchanges two.
    """
    spec = on_predictions(spec, a, settings)
    table = spec.main
    own = [declared_name(table, name) for name in settings.predictions]
    second = {name + _SECOND_MODEL: name for name in own}
    names = [str(settings.sample_id), *filter(None, [table.unit]), *period_columns(table)]
    names = list(dict.fromkeys(declared_name(table, name) for name in names))
    left, right = _read(a, [*names, *table.stored_columns], table), _read(b, [*names, *own], table)
    integers = {name for name in names if fits_int64(left[name].dtype) and fits_int64(right[name].dtype)}
    keys = {f"__key{position}": name for position, name in enumerate(names)}
    left, right = (
        rows.with_columns(_key(rows[name], name in integers, table).alias(key) for key, name in keys.items())
        for rows in (left, right)
    )
    right = right.select(*keys, *(column(old).alias(new) for new, old in second.items()))
    pairs = _matched(left, right, list(keys))
    columns = {**table.columns, **{new: replace(table.columns[old], name=new) for new, old in second.items()}}
    return replace(spec, tables={spec.name: replace(table, source=pairs, columns=columns)}), list(second)


def _read(path: Path, names: Sequence[str], table: TableSpec) -> pl.DataFrame:
    """The columns as they are stored, or as text if the files differ in that."""
    names = list(dict.fromkeys(names))
    parts = open_parts(TableSpec("", (str(path),), {}, csv=table.csv, place=str(path)), names)
    if len({tuple(map(part.dtype, names)) for part in parts}) > 1:
        return read_text_columns(path, names, table.csv)
    with reading(str(path)):
        return pl.concat(rows.select(map(column, names)) for part in parts for rows in part.read(names, {})).collect()


def _key(stored: pl.Series, is_integer: bool, table: TableSpec) -> pl.Expr:
    cells = column(stored.name)
    if is_integer:
        return cells.cast(pl.Int64)
    if stored.name == table.unit:
        return clean_unit(cells, stored.dtype, table.csv.decimal)
    return clean_text(spelt(cells, stored.dtype))


def _matched(left: pl.DataFrame, right: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The pairs of rows whose keys are equal, not null, and on no other row."""
    if left.select(keys).equals(right.select(keys)):
        return _without_repeats(left.hstack(right.drop(keys)), keys).drop_nulls(keys)
    return _without_repeats(left, keys).join(_without_repeats(right, keys), on=keys, maintain_order="left")


def _without_repeats(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return rows.unique(keys, keep="none", maintain_order=True) if may_repeat(rows.select(keys)) else rows
