"""Add up the `weight_*` columns of a frame by its other columns."""

import numpy as np
import polars as pl

from plb_engine.execution.grid import Ints, run_edges, run_totals, sort_with_positions


def add_by_key(frames: list[pl.DataFrame]) -> pl.DataFrame:
    frame = pl.concat(frames)
    weights = [name for name in frame.columns if name.startswith("weight_")]
    keys = frame.drop(weights)
    packed = _packed(keys)
    if packed is None:
        return frame.lazy().group_by(keys.columns).agg(pl.all().sum()).collect(engine="streaming")
    # With many distinct keys, sorting integers is several times as fast as hashing them.
    packed, order = sort_with_positions(packed, np.arange(frame.height))
    edges = run_edges(packed)
    totals = [pl.Series(name, run_totals(frame[name].to_numpy().take(order), edges)) for name in weights]
    return keys[order.take(edges[:-1])].with_columns(totals)


def _packed(keys: pl.DataFrame) -> Ints | None:
    """One integer for each row that sorts as its keys do, if they are all integers and few enough."""
    if keys.is_empty() or not all(column.dtype in (pl.Int32, pl.Int64) and not column.has_nulls() for column in keys):
        return None
    packed, size = np.zeros(keys.height, np.int64), 1
    for column in keys:
        values = column.to_numpy()
        low = int(values.min())
        span = int(values.max()) - low + 1
        size *= span
        if size >= 1 << 62:
            return None
        packed *= span
        packed += values
        packed -= low
    return packed
