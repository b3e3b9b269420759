"""Frames from Python become Polars frames."""

from collections.abc import Collection
from typing import Any

import polars as pl

from plb_engine.dataset.failures import reading
from plb_engine.dataset.headers import match_columns


def as_polars(source: Any, wanted: Collection[str], place: str) -> pl.DataFrame | pl.LazyFrame | None:
    """A Polars, pandas or Arrow frame as a Polars one; None for anything else."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.clone()
    with reading(place):
        if any(base.__module__.partition(".")[0] == "pandas" for base in type(source).__mro__):
            return _from_pandas(source, wanted, place) if source.ndim == 2 else None
        return pl.DataFrame(source) if hasattr(source, "__arrow_c_stream__") else None


def _from_pandas(frame: Any, wanted: Collection[str], place: str) -> pl.DataFrame:
    """Columns of Python objects go by way of text, so that one odd cell can neither fail nor change a type."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    positions = match_columns(wanted, [str(name) for name in frame.columns], place)
    columns = {name: frame.iloc[:, position] for name, position in positions.items()}
    typed = {name: cells.astype("string") if cells.dtype.kind == "O" else cells for name, cells in columns.items()}
    return pl.DataFrame([pl.Series(name, cells) for name, cells in typed.items()])
