"""Stream synthetic tables to CSV or Parquet files, each whole or not at all."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import polars as pl

from plb_engine.errors import InputError
from plb_engine.output_files import check_table_path, replacing, safe_for_spreadsheets

SUFFIXES = (".csv", ".parquet")


def output_paths(out: str | Path, tables: Sequence[str]) -> dict[str, Path]:
    """A file for each table: `out` itself, or CSV files in it if it is a folder. Unusable paths are refused."""
    out = Path(out)
    if len(tables) > 1 and out.suffix.lower() in SUFFIXES and not out.is_dir():
        raise InputError("Several tables cannot share one file.", place=str(out), fix="Give a folder.")
    if len(tables) == 1 and out.suffix and not out.is_dir():
        return {tables[0]: check_table_path(out, SUFFIXES)}
    return {table: check_table_path(out / f"{file_stem(table)}.csv", SUFFIXES) for table in tables}


def file_stem(table: str) -> str:
    """The name, with anything that a file system might act on written as %XX."""
    return re.sub(r'[\x00-\x1f/\\:*?"<>|%]|^\.', lambda match: f"%{ord(match[0]):02X}", table)


def write_batches(paths: Mapping[str, Path], batches: Iterable[Mapping[str, pl.DataFrame]]) -> dict[str, int]:
    """The number of rows written to each table's file."""
    rows = dict.fromkeys(paths, 0)
    with ExitStack() as stack:
        temporaries = {table: stack.enter_context(replacing(path)) for table, path in paths.items()}
        writers = {
            table: stack.enter_context((_parquet if path.suffix.lower() == ".parquet" else _csv)(temporaries[table]))
            for table, path in paths.items()
        }
        for batch in batches:
            for table, frame in batch.items():
                writers[table](frame)
                rows[table] += frame.height
    return rows


@contextmanager
def _csv(path: Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    with path.open("wb", buffering=0) as file:

        def write(frame: pl.DataFrame) -> None:
            if not file.tell():
                safe_for_spreadsheets(frame.clear()).write_csv(file)
            pl.DataFrame({column.name: _safe(column) for column in frame}).write_csv(file, include_header=False)

        yield write


def _safe(column: pl.Series) -> pl.Series:
    """A category's labels are made safe once, and not row by row."""
    if isinstance(column.dtype, pl.Enum):
        return _safe(column.dtype.categories).gather(column.to_physical())
    return safe_for_spreadsheets(column.to_frame("cells")).to_series() if column.dtype == pl.String else column


@contextmanager
def _parquet(path: Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    from pyarrow.parquet import ParquetWriter

    with ExitStack() as stack:
        writer = None

        def write(frame: pl.DataFrame) -> None:
            nonlocal writer
            table = frame.to_arrow()
            writer = writer or stack.enter_context(ParquetWriter(path, table.schema, compression="zstd"))
            writer.write_table(table)

        yield write
