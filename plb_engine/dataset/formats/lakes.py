"""Delta and Iceberg tables, at their current version. Their folders also hold the rows that were deleted."""

import glob
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any
from urllib.parse import unquote

import polars as pl

from plb_engine.dataset.failures import optional_module
from plb_engine.dataset.formats.arrow_types import frames_of
from plb_engine.dataset.formats.columnar import with_fields
from plb_engine.dataset.formats.request import ColumnRequest
from plb_engine.dataset.formats.snapshot import BATCH_ROWS, SnapshotReader, snapshot
from plb_engine.errors import InputError, PlbError

ICEBERG_METADATA = ".metadata.json"
_SLICE_ROWS = 2**19


def lake_kind(folder: str) -> str | None:
    if os.path.isdir(os.path.join(folder, "_delta_log")):
        return "Delta"
    if os.path.isdir(os.path.join(folder, ".hoodie")):
        return "Hudi"
    return "Iceberg" if _iceberg_versions(folder) else None


def refuse_files_of_lakes(paths: Iterable[str], place: str) -> None:
    seen = set()
    for path in paths:
        folder = os.path.dirname(os.path.realpath(path))
        while folder not in seen:
            if kind := lake_kind(folder):
                reason = f"These files belong to the {kind} table at {folder}, and include rows that were deleted."
                raise InputError(reason, place=place, fix="Set `source` to that folder.", code="lake-files")
            seen.add(folder)
            folder = os.path.dirname(folder)


def open_lake(path: str, request: ColumnRequest) -> SnapshotReader:
    """`path` is a table's folder, or one of Iceberg's metadata files."""
    kind = lake_kind(path) or "Iceberg"
    if kind == "Hudi":
        fix = "Export its current rows to Parquet, or pass them as a Polars frame."
        raise InputError("This is a Hudi table, whose files include old rows.", place=path, fix=fix)
    library = optional_module("deltalake" if kind == "Delta" else "pyiceberg.table", "lakes", path)
    try:
        if kind == "Delta":
            return _delta(library.DeltaTable(path), path, request)
        return _iceberg(library.StaticTable.from_metadata(_current_metadata(path)), path, request)
    except (PlbError, MemoryError):
        raise
    except Exception:  # These libraries raise errors of every kind, which may quote cells.
        pass
    reason = f"The {kind} table cannot be read: it lacks a file, or uses a feature that is not supported."
    fix = "Check that it is whole. If it has equality deletes, compact it first."
    raise InputError(reason, place=path, fix=fix, code="unreadable-source")


def _delta(table: Any, path: str, request: ColumnRequest) -> SnapshotReader:
    import pyarrow as pa

    stored = [field.name for field in table.schema().fields]
    names = request.picked(stored)
    batches = pa.RecordBatchReader.from_stream(table.scan(columns=names or stored[:1]))
    return snapshot(path, stored, frames_of(batches.schema, batches, names), request)


def _iceberg(table: Any, path: str, request: ColumnRequest) -> SnapshotReader:
    folder = path if os.path.isdir(path) else os.path.dirname(os.path.dirname(path))
    written = re.sub("^file:(//)?", "", table.location())
    if os.path.realpath(folder) not in map(os.path.realpath, (written, unquote(written))):
        reason = "This Iceberg table was moved or copied, and its metadata still names the files at its old place."
        raise InputError(reason, place=path, fix="Read it where it was written, or write it again here.")
    stored = [field.name for field in table.schema().fields]
    names = request.picked(stored)
    with warnings.catch_warnings(action="ignore", category=pl.exceptions.PerformanceWarning):
        rows = with_fields(pl.scan_iceberg(table).select(pl.selectors.by_name(names or stored[:1])))
        return snapshot(path, stored, _in_slices(rows), request)


def _in_slices(rows: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Streaming would read far ahead of the spool. The manifests fix the order of a version's rows."""
    for start in count(0, _SLICE_ROWS):
        frame = rows.slice(start, _SLICE_ROWS).collect()
        yield from frame.iter_slices(BATCH_ROWS) if frame.height else [frame]
        if frame.height < _SLICE_ROWS:
            return


def _iceberg_versions(folder: str) -> list[tuple[int, str]]:
    names = glob.glob(f"metadata/*{ICEBERG_METADATA}*", root_dir=folder)
    numbers = (re.fullmatch(r"v?([0-9]+)[-.].*metadata\.json(\.gz)?", os.path.basename(name)) for name in names)
    return sorted((int(number[1]), name) for number, name in zip(numbers, names, strict=True) if number)


def _current_metadata(path: str) -> str:
    """Only a catalog can tell versions of one number apart: they come of a failed commit, or a table made anew."""
    if not os.path.isdir(path):
        return os.path.abspath(path)
    versions = _iceberg_versions(path)
    numbers = [number for number, _ in versions]
    if numbers.count(numbers[0]) > 1 or numbers.count(numbers[-1]) > 1:
        fix = "Set `source` to the metadata file that its catalog names."
        raise InputError("The Iceberg table's folder does not show which version is current.", place=path, fix=fix)
    return os.path.abspath(os.path.join(path, versions[-1][1]))
