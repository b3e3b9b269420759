"""Ways to spare most cells the slow, thorough reading. None changes a cell's value."""

from collections.abc import Callable, Sequence

import polars as pl

Reading = Callable[[pl.Expr], pl.Expr]
_MAX_REMEMBERED = 5000


def apply(reading: Reading, cells: pl.Series) -> pl.Series:
    return cells.to_frame("cell").select(reading(pl.col("cell"))).to_series()


def shared(reading: Reading, cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """`reading(cells)`, with `cells` worked out once. Polars would do so again at each mention."""
    return cells.map_batches(lambda batch: apply(reading, batch), dtype, is_elementwise=True)


def quick_then(quick: Sequence[Reading], thorough: Reading, cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Each cell's value by any `quick` reading that gives one, which they must agree on, or else by the `thorough`."""
    slow, order = _KnownCells(thorough), tuple(quick)

    def read(batch: pl.Series, readings: Sequence[Reading]) -> pl.Series:
        nonlocal order
        if not readings:
            return slow.read(batch)
        values = apply(readings[0], batch)
        if values.null_count() == batch.null_count():
            return values
        if values.null_count() == len(values):
            if len(readings) == len(quick):
                order = (*readings[1:], readings[0])  # The next batch is likely to be of the same kind.
            return read(batch, readings[1:])
        missed = values.is_null() & batch.is_not_null()
        return values.scatter(missed.arg_true(), read(batch.filter(missed), readings[1:]))

    return cells.map_batches(lambda batch: read(batch, order), dtype, is_elementwise=True)


def by_distinct(reading: Reading, cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """`reading(cells)`, worked out once for each distinct cell."""
    return cells.map_batches(_KnownCells(reading).read, dtype, is_elementwise=True)


class _KnownCells:
    """Remembers the values of cells from batch to batch. Threads share it, so what it knows is replaced whole."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._known: pl.DataFrame | None = None

    def read(self, cells: pl.Series) -> pl.Series:
        known, fresh = self._known, cells.unique()
        if 2 * len(fresh) >= len(cells):
            return apply(self._reading, cells)
        if known is not None:
            fresh = fresh.filter(~fresh.is_in(known["cell"].implode(), nulls_equal=True))
        if known is None or len(fresh):
            learnt = pl.DataFrame({"cell": fresh, "value": apply(self._reading, fresh)})
            known = learnt if known is None else pl.concat([known, learnt]).rechunk()
            self._known = known if known.height <= _MAX_REMEMBERED else None
        return cells.replace_strict(known["cell"], known["value"], default=None, return_dtype=known["value"].dtype)
