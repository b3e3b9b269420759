"""Small cells, blanked alike in a job's CSV files, its reports and its export."""

from collections.abc import Sequence

import polars as pl

from plb_engine.release.decision import InvalidCandidate
from plb_engine.release.formats.job import ReceiptTable

SUPPRESSED = "suppressed"


def stored_table(result: ReceiptTable) -> pl.DataFrame:
    """A query's table, from a local receipt."""
    try:
        table = pl.DataFrame(dict(zip(result.columns, result.values, strict=True)))
    except pl.exceptions.PolarsError:
        raise InvalidCandidate("A table is malformed.") from None
    if any(dtype.is_nested() for dtype in table.dtypes):
        raise InvalidCandidate("A table holds more than plain values.")
    return table


def small_cells(units: Sequence[float | None] | pl.Series | None, min_cell_size: int) -> pl.Series:
    """A cell whose noisy count of units is unknown is small."""
    return pl.Series(SUPPRESSED, units, pl.Float64).fill_nan(0).fill_null(0) < float(min_cell_size)


def blanked(table: pl.DataFrame, is_small: pl.Series, result: ReceiptTable) -> pl.DataFrame:
    """A small cell keeps its keys only if they are public: a key found in the data would name its few people."""
    kept = () if result.has_open_keys else result.keys
    return pl.DataFrame([cells if cells.name in kept else _without(cells, is_small) for cells in table])


def _without(cells: pl.Series, is_small: pl.Series) -> pl.Series:
    # Polars would take some names for patterns.
    return cells.zip_with(~is_small, cells.alias("").clear(len(cells)))


def table_for_file(table: pl.DataFrame, result: ReceiptTable, min_cell_size: int) -> pl.DataFrame:
    """If any cell is small, the table blanked, with a last column that marks which."""
    is_small = small_cells(result.units, min_cell_size)
    if not is_small.any():
        return table
    name = SUPPRESSED
    while name in table.columns:
        name += "_"
    return blanked(table, is_small, result).hstack([is_small.alias(name)])
