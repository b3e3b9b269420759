"""Frames from Python become Polars frames."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from plb_engine.dataset.cells.text import spelt
from plb_engine.dataset.failures import reading
from plb_engine.dataset.formats.arrow_types import can_be_scanned, frames_of, series_of
from plb_engine.dataset.formats.request import ColumnRequest
from plb_engine.dataset.headers import header_key, match_columns
from plb_engine.dataset.spec import TableSpec


def as_polars(
    source: Any, wanted: Collection[str] | None, place: str, texts: Collection[str] = ()
) -> pl.DataFrame | pl.LazyFrame | None:
    """A Polars, pandas or Arrow frame as a Polars one; None for anything else. Without `wanted`, every column.

    `texts` are the columns that will be read as text, where the spelling of a number matters.
    """
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.clone()
    with reading(place):
        if any(base.__module__.partition(".")[0] == "pandas" for base in type(source).__mro__):
            return _from_pandas(source, wanted, place, texts) if source.ndim == 2 else None
        return _from_arrow(source, wanted) if hasattr(source, "__arrow_c_stream__") else None


def _holders(stored: Sequence[str], wanted: Collection[str] | None) -> list[str]:
    """The wanted columns, those that hold a wanted field, and those that a misspelt name may have meant."""
    if wanted is None:
        return list(stored)
    request = ColumnRequest(TableSpec("", (), {}), wanted)
    absent = [name for name in wanted if header_key(name) not in map(header_key, stored)]
    near = [other for name in absent for other in get_close_matches(name, stored, n=1)]
    return [name for name in stored if name in near or request.picked([name])]


def _from_arrow(source: Any, wanted: Collection[str] | None) -> pl.DataFrame:
    import pyarrow as pa

    batches = pa.RecordBatchReader.from_stream(source)
    names = _holders(batches.schema.names, wanted) or batches.schema.names[:1]
    if all(can_be_scanned(field.type, is_wanted=True) for field in batches.schema if field.name in names):
        return pl.DataFrame(batches.read_all().select(names))
    return pl.concat(frames_of(batches.schema, batches, names))


def _from_pandas(frame: Any, wanted: Collection[str] | None, place: str, texts: Collection[str]) -> pl.DataFrame:
    """Columns of Python objects go by way of text, so that one odd cell can neither fail nor change a type."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    stored = [str(name) for name in frame.columns]
    positions = match_columns(_holders(stored, wanted), stored, place)
    columns = {name: frame.iloc[:, position] for name, position in positions.items()}
    for path in wanted or ():
        root, *keys = path.split(".")
        if keys and path not in columns and root in columns and columns[root].dtype == object:
            columns[path] = reduce(_field, keys, columns[root])
    text_keys = set(map(header_key, texts))
    return pl.DataFrame(
        [_column(name, cells, is_text=header_key(name) in text_keys) for name, cells in columns.items()]
    )


def _field(records: Any, key: str) -> Any:
    def value(record: object) -> object:
        pairs = record.items() if isinstance(record, dict) else ()
        return next((each for name, each in pairs if header_key(str(name)) == header_key(key)), None)

    return type(records)(list(map(value, records)), dtype=object)


def _column(name: str, cells: Any, *, is_text: bool) -> pl.Series:
    """One word among floats or booleans makes objects of them all. They keep the spelling they had without it."""
    import pyarrow as pa
    from pandas.api.types import infer_dtype

    if getattr(cells.dtype, "tz", None) or (cells.dtype == object and infer_dtype(cells) == "bytes"):
        return next(series_of(name, pa.array(cells)))
    if cells.dtype.kind != "O":
        return pl.Series(name, cells)
    texts = pl.Series(name, cells.astype("string"))
    if not is_text or infer_dtype(cells) == "string":
        return texts
    objects = cells.astype(object)
    types = objects.map(type)
    for kinds, dtype in (((float, np.float64), np.float64), ((bool, np.bool_), np.bool_)):
        found = np.flatnonzero(types.isin(kinds))
        values = pl.Series(objects.iloc[found].to_numpy(dtype))
        texts = texts.scatter(found, pl.select(spelt(pl.lit(values), values.dtype)).to_series())
    return texts
