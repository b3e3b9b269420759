"""Integer columns are held, spilled and sent in as few bytes as they need, and widened before any use."""

import polars as pl

from plb_sql.facts import UNIT


def narrowed(frame: pl.DataFrame) -> pl.DataFrame:
    """The unit keeps its type, on which its hash depends."""
    return frame.with_columns(each.shrink_dtype() for each in frame if each.dtype == pl.Int64 and each.name != UNIT)


def widened(frame: pl.DataFrame) -> pl.LazyFrame:
    return frame.lazy().cast({pl.Int8: pl.Int64, pl.Int16: pl.Int64, pl.Int32: pl.Int64})
