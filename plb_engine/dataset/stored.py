"""A file's columns as stored, for the exact, local-only work that has no dataset file."""

from collections.abc import Collection
from pathlib import Path

import polars as pl

from plb_engine.dataset.cells.text import clean_text, spelt
from plb_engine.dataset.cleaning import column
from plb_engine.dataset.failures import reading
from plb_engine.dataset.parts import open_parts, open_readers
from plb_engine.dataset.spec import CsvOptions, TableSpec

_NO_OPTIONS = CsvOptions()


def list_columns(
    source: str | Path, expected: Collection[str] = (), csv: CsvOptions = _NO_OPTIONS
) -> dict[str, pl.DataType]:
    """Each column's stored name and type; text formats hold String. `expected` names help to find the header."""
    columns: dict[str, pl.DataType] = {}
    for reader, folders in open_readers(_table(source, csv), expected):
        found = [*reader.columns, *((name, pl.String()) for name in folders)]
        columns |= {name: dtype for name, dtype in found if name and name not in columns}
    return columns


def read_text_columns(source: str | Path, columns: Collection[str], csv: CsvOptions = _NO_OPTIONS) -> pl.DataFrame:
    """Columns as stripped text in file order, null where empty."""
    names = list(dict.fromkeys(columns))
    parts = open_parts(_table(source, csv), names)
    with reading(str(source)):
        return pl.concat([_as_text(rows) for part in parts for rows in part.read(names, {})]).collect()


def _as_text(rows: pl.LazyFrame) -> pl.LazyFrame:
    types = rows.collect_schema()
    return rows.select(clean_text(spelt(column(name), dtype)).alias(name) for name, dtype in types.items())


def _table(source: str | Path, csv: CsvOptions) -> TableSpec:
    return TableSpec("", (str(source),), {}, csv=csv, place=str(source))
