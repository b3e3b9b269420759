"""Two files about the same rows, matched by an id into one table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from plb_engine.dataset.cells.ids import clean_unit
from plb_engine.dataset.cells.numbers import fits_int64
from plb_engine.dataset.cells.text import clean_text, spelt
from plb_engine.dataset.cleaning import column
from plb_engine.dataset.expressions import compile_setting, sql_table
from plb_engine.dataset.failures import reading, source_changed
from plb_engine.dataset.sources import open_source
from plb_engine.dataset.spec import PairedFiles, TableSpec


def paired(table: TableSpec, a: Path, b: Path, row_id: str, from_b: Mapping[str, str]) -> TableSpec:
    """The table as `a` holds it, with some columns of `b` beside each row. `from_b` maps their new names to their own.

    Claim: one unit's rows decide only that unit's pairs. Why: rows match within a unit and period, and an id that
    repeats there is left out. Under `unit: row`, one row's id adds or removes one pair, and never exchanges two.
    """
    names = pairing_columns(table, row_id)
    left, of_a = _read(a, [*names, *table.stored_columns], table)
    right, of_b = _read(b, [*names, *from_b.values()], table)
    integers = {name for name in names if fits_int64(left[name].dtype) and fits_int64(right[name].dtype)}
    keys = {f"__key{position}": name for position, name in enumerate(names)}
    left, right = (
        rows.with_columns(_key(rows[name], name in integers, table).alias(key) for key, name in keys.items())
        for rows in (left, right)
    )
    right = right.select(*keys, *(column(old).alias(new) for new, old in from_b.items()))
    columns = {**table.columns, **{new: replace(table.columns[old], name=new) for new, old in from_b.items()}}
    columns = {name: replace(each, stored_as=()) for name, each in columns.items()}
    files = PairedFiles((of_a, of_b), row_id)
    return replace(table, source=_matched(left, right, list(keys)), columns=columns, paired_from=files)


def pairing_columns(table: TableSpec, row_id: str) -> list[str]:
    return list(dict.fromkeys([row_id, *filter(None, [table.unit]), *period_columns(table)]))


def period_columns(table: TableSpec) -> list[str]:
    return sorted(compile_setting(table.per, sql_table(table), table.place).columns) if table.per else []


def may_repeat(keys: pl.DataFrame) -> bool:
    """False only if all rows differ, and nearly always then."""
    hashes = np.sort(keys.hash_rows().to_numpy())
    return bool(np.any(hashes[1:] == hashes[:-1]))


def _read(path: Path, names: Sequence[str], table: TableSpec) -> tuple[pl.DataFrame, str]:
    """The checked columns as they are stored, or as text if the files differ in that, and the files' fingerprint."""
    names = list(dict.fromkeys(names))
    columns = {name: each for name, each in table.columns.items() if name in names}
    source = open_source(replace(table, source=(str(path),), columns=columns, folder=Path(), place=str(path)), names)
    parts, fingerprint = source.parts, source.fingerprint()
    is_alike = len({tuple(map(part.dtype, names)) for part in parts}) == 1
    with reading(str(path)):
        batches = (rows.select(map(column, names)) for part in parts for rows in part.read(names, {}))
        stored = pl.concat(batches if is_alike else map(_as_text, batches)).collect()
    if source.fingerprint() != fingerprint:
        raise source_changed(str(path))
    return stored, fingerprint


def _as_text(rows: pl.LazyFrame) -> pl.LazyFrame:
    types = rows.collect_schema()
    return rows.select(clean_text(spelt(column(name), dtype)).alias(name) for name, dtype in types.items())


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
