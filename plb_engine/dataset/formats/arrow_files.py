"""Parquet and Arrow files. Polars scans those that it can, and Arrow's own library streams the rest."""

import base64
import re
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import polars as pl

from plb_engine.dataset.formats.arrow_types import can_be_scanned, frames_of
from plb_engine.dataset.formats.columnar import ColumnarReader, ParquetReader
from plb_engine.dataset.formats.reader import TableReader
from plb_engine.dataset.formats.request import ColumnRequest
from plb_engine.dataset.formats.snapshot import BATCH_ROWS, snapshot
from plb_engine.errors import InputError

_MOST_SCANNED_ROWS = 2**32 - 1
"""Polars numbers a frame's rows in 32 bits."""

_WORTH_THE_IMPORT = 50
"""With this many files, Arrow's library makes up for it by counting their rows faster."""
_ZONE_OR_NESTING = rb"[+-][0-9]{2}:?[0-9]{2}|[A-Z]\w+/[A-Z]|item\0|element\0|ARROW:extension"


def open_parquet(path: str, request: ColumnRequest) -> TableReader:
    if request.files < _WORTH_THE_IMPORT and (reader := _of_plain_types(path)):
        return reader
    import pyarrow.parquet as pq

    with open(path, "rb") as stream, pq.ParquetFile(stream, coerce_int96_timestamp_unit="us") as file:
        schema, names = file.schema_arrow, request.picked(file.schema_arrow.names)
        if not _is_scannable(schema, tuple(names)):
            wanted = file.iter_batches(BATCH_ROWS, columns=names)
            frames = frames_of(file.reader.read_row_groups([]).select(names).schema, wanted, names)
            return snapshot(path, schema.names, frames, request)
        if file.metadata.num_rows > _MOST_SCANNED_ROWS:
            reason = f"The file has more than {_MOST_SCANNED_ROWS:,} rows, which is the limit for one file."
            raise InputError(reason, place=path, fix="Write it as several files.", code="too-many-rows")
        old_times = [each.path for each in file.schema if each.physical_type == "INT96"]
        return replace(ParquetReader.at(path, old_times), length=file.metadata.num_rows)


def _of_plain_types(path: str) -> ParquetReader | None:
    """Most files show at a glance that they need no look by Arrow's library, which is slow to import."""
    with open(path, "rb") as file:
        if re.search(_ZONE_OR_NESTING, base64.b64decode(pl.read_parquet_metadata(file).get("ARROW:schema", ""))):
            return None
    reader = ParquetReader.at(path, ())
    is_plain = not any(
        isinstance(dtype, pl.BaseExtension)
        or getattr(dtype, "time_unit", "") == "ns"
        or getattr(dtype, "precision", 0) > 38
        for _, dtype in reader.columns
    )
    with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):  # It may have too many rows to count.
        return replace(reader, length=reader.rows) if is_plain else None
    return None


def open_arrow(path: str, request: ColumnRequest) -> TableReader:
    import pyarrow as pa

    with open(path, "rb") as stream:
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(0)
        file = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
        names = request.picked(file.schema.names)
        if is_file and _is_scannable(file.schema, tuple(names)):
            return ColumnarReader.of(path, pl.scan_ipc(path, glob=False, hive_partitioning=False))
        batches = map(file.get_batch, range(file.num_record_batches)) if is_file else file
        return snapshot(path, file.schema.names, frames_of(file.schema, batches, names), request)


@lru_cache(maxsize=8)
def _is_scannable(schema: Any, wanted: tuple[str, ...]) -> bool:
    return all(can_be_scanned(field.type, is_wanted=field.name in wanted) for field in schema)


def open_url(url: str, *, arrow: bool) -> ColumnarReader:
    return ColumnarReader.of(url, pl.scan_ipc(url) if arrow else pl.scan_parquet(url))
