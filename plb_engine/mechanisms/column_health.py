"""Noisy shares of rows that were unreadable, clamped or out of domain."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import ONE, Floats
from plb_engine.execution.health import FLAGS_COUNTED
from plb_engine.kernel.context import Context

_FALSE_ALARM = Fraction(1, 100_000)


def release_health(context: Context, table: str, flags: Sequence[pl.Expr], spend: Spend) -> Floats:
    """For each flag, the share of a unit's rows that have it, on average; 0 where noise could explain it."""
    noisy, _ = context.flag_weights(table, flags).add_noise(spend)
    is_clear = noisy * ONE >= spend.noise(FLAGS_COUNTED * ONE).cutoff(_FALSE_ALARM / len(noisy))
    flagged = noisy[:-1] * is_clear[:-1]
    units = float(flagged.sum() + noisy[-1]) / FLAGS_COUNTED
    return np.minimum(flagged / max(units, 1), 1)
