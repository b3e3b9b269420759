"""Columns are held, spilled and sent in as few bytes as they need. Integers are widened before any use."""

import polars as pl

from plb_sql.facts import UNIT


def narrowed(frame: pl.DataFrame) -> pl.DataFrame:
    """The unit keeps its type, on which its hash depends."""
    return frame.with_columns(each.shrink_dtype() for each in frame if each.dtype == pl.Int64 and each.name != UNIT)


def compacted(frame: pl.DataFrame) -> pl.DataFrame:
    """With its text copied. A filtered frame would keep the text of all the rows that it dropped."""
    return frame.with_columns(each + "" for each in frame if each.dtype == pl.String)


def widened(frame: pl.DataFrame) -> pl.LazyFrame:
    narrow = [name for name, dtype in frame.schema.items() if isinstance(dtype, pl.Int8 | pl.Int16 | pl.Int32)]
    return frame.lazy().cast(dict.fromkeys(narrow, pl.Int64)) if narrow else frame.lazy()
