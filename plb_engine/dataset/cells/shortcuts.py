"""Ways to spare most cells the slow, thorough reading. None changes a cell's value."""

from collections.abc import Callable

import polars as pl

Reading = Callable[[pl.Expr], pl.Expr]


def apply(reading: Reading, cells: pl.Series) -> pl.Series:
    return cells.to_frame("cell").select(reading(pl.col("cell"))).to_series()


def quick_then(quick: Reading, thorough: Reading, cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """`thorough(cells)`, given a `quick` that either agrees with it or gives null."""

    def read(batch: pl.Series) -> pl.Series:
        values = apply(quick, batch)
        if values.null_count() == batch.null_count():
            return values
        missed = values.is_null() & batch.is_not_null()
        rest = _by_distinct(thorough, batch.filter(missed))
        return values.zip_with(~missed, rest.gather((missed.cum_sum().cast(pl.Int64) - 1).clip(0)))

    return cells.map_batches(read, dtype, is_elementwise=True)


def by_distinct(reading: Reading, cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """`reading(cells)`, worked out once for each distinct cell of a batch."""
    return cells.map_batches(lambda batch: _by_distinct(reading, batch), dtype, is_elementwise=True)


def _by_distinct(reading: Reading, cells: pl.Series) -> pl.Series:
    distinct = cells.unique()
    if 2 * len(distinct) >= len(cells):
        return apply(reading, cells)
    values = apply(reading, distinct)
    return cells.replace_strict(distinct, values, default=None, return_dtype=values.dtype)
