"""Integer columns are held, spilled and sent in as few bytes as they need, and widened before any use."""

import polars as pl

from plb_sql.facts import UNIT


def narrowed(frame: pl.DataFrame) -> pl.DataFrame:
    """The unit keeps its type, on which its hash depends."""
    return frame.with_columns(each.shrink_dtype() for each in frame if each.dtype == pl.Int64 and each.name != UNIT)


def widened(frame: pl.DataFrame) -> pl.LazyFrame:
    narrow = [name for name, dtype in frame.schema.items() if isinstance(dtype, pl.Int8 | pl.Int16 | pl.Int32)]
    return frame.lazy().cast(dict.fromkeys(narrow, pl.Int64)) if narrow else frame.lazy()
