"""Find bounds for a number that has none."""

import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import ONE, bin_among
from plb_engine.execution.tallies import Tally
from plb_engine.kernel.context import Context
from plb_engine.tuning.value_range import SIZES, FoundBounds, choose_range
from plb_sql.query import Rows


def find_bounds(context: Context, rows: Rows, value: pl.Expr, spend: Spend) -> FoundBounds:
    """From a histogram of sizes, in which a person's rows share the weight of one. Infinities have no size."""
    size = bin_among(value.abs(), pl.Series(SIZES[:-1]), right_closed=True)
    place = pl.when(value == 0).then(2 * len(SIZES)).when(value < 0).then(size).otherwise(size + len(SIZES))
    tally = Tally(rows, (place.cast(pl.Int64),), value.is_finite().fill_null(False), points=2 * len(SIZES) + 1)
    (noisy,), deviation = context.weights(tally, ONE).add_noise(spend)
    return choose_range(noisy, deviation, spend.family)
