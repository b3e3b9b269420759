"""A file's columns as stored, for the exact, local-only work that has no dataset file."""

from collections.abc import Collection
from pathlib import Path

import polars as pl

from plb_engine.dataset.failures import reading
from plb_engine.dataset.parts import open_readers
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


def count_rows(source: str | Path, expected: Collection[str], csv: CsvOptions) -> int:
    """An estimate, where the format does not record it."""
    with reading(str(source)):
        return sum(reader.rows for reader, _ in open_readers(_table(source, csv), expected))


def _table(source: str | Path, csv: CsvOptions) -> TableSpec:
    return TableSpec("", (str(source),), {}, csv=csv, place=str(source))
