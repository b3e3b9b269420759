"""Frames from Python become Polars frames."""

from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from plb_engine.dataset.cells.text import spelt
from plb_engine.dataset.failures import reading
from plb_engine.dataset.headers import match_columns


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
        return pl.DataFrame(source) if hasattr(source, "__arrow_c_stream__") else None


def _from_pandas(frame: Any, wanted: Collection[str] | None, place: str, texts: Collection[str]) -> pl.DataFrame:
    """Columns of Python objects go by way of text, so that one odd cell can neither fail nor change a type."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    names = [str(name) for name in frame.columns]
    positions = match_columns(names if wanted is None else wanted, names, place)
    columns = {name: frame.iloc[:, position] for name, position in positions.items()}
    return pl.DataFrame([_column(name, cells, is_text=name in texts) for name, cells in columns.items()])


def _column(name: str, cells: Any, *, is_text: bool) -> pl.Series:
    """One word among floats or booleans makes objects of them all. They keep the spelling they had without it."""
    from pandas.api.types import infer_dtype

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
