"""A file's columns as stored, for the exact, local-only work that has no dataset file."""

from collections.abc import Collection, Iterator
from pathlib import Path

import polars as pl

from plb_engine.dataset.failures import reading
from plb_engine.dataset.headers import header_key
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


def sampled_files(
    source: str | Path, names: Collection[str], expected: Collection[str], csv: CsvOptions
) -> Iterator[tuple[int, pl.DataFrame]]:
    """Each file's number of rows, estimated where its format does not record it, and a sample of the named columns."""
    keys = set(map(header_key, names))
    with reading(str(source)):
        for reader, _ in open_readers(_table(source, csv), expected):
            positions = {str(at): at for at, (name, _) in enumerate(reader.columns) if header_key(name) in keys}
            yield reader.rows, reader.sample(positions) if positions else pl.DataFrame()


def _table(source: str | Path, csv: CsvOptions) -> TableSpec:
    return TableSpec("", (str(source),), {}, csv=csv, place=str(source))
