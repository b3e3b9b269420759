"""Add up the `weight_*` columns of a frame by its other columns."""

import polars as pl

from plb_engine.execution.numbering import equal_rows

_MOST_TEXT_TO_SORT = 500_000


def add_by_key(frames: list[pl.DataFrame]) -> pl.DataFrame:
    frame = pl.concat(frames)
    weights = [name for name in frame.columns if name.startswith("weight_")]
    keys = frame.drop(weights)
    if keys.height > _MOST_TEXT_TO_SORT and pl.String in keys.dtypes:
        return frame.lazy().group_by(keys.columns).agg(pl.all().sum()).collect(engine="streaming")
    groups = equal_rows(keys)
    totals = [pl.Series(name, groups.totals(frame[name].to_numpy())) for name in weights]
    return keys.rechunk()[groups.examples].with_columns(totals)
