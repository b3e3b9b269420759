"""The fixed-point grid on which every total is an exact integer."""

from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Flags: TypeAlias = NDArray[np.bool_]

ONE = 1 << 28
"""The most that one row adds to a total, in grid steps."""
MAX_ROWS = 1 << 34
"""The stated limit on rows. With it no total passes 2**62."""

_STEPS_OF_A_DECADE = (1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.4, 8)


def log_edges(first_decade: int, last_decade: int) -> Floats:
    """Round numbers, ten to a decade, from 10**first_decade to 10**last_decade."""
    steps = [float(f"{step}e{decade}") for decade in range(first_decade, last_decade) for step in _STEPS_OF_A_DECADE]
    return np.array([*steps, 10.0**last_decade])


LENGTH_EDGES: Ints = np.ceil(log_edges(-6, 7) * ONE).astype(np.int64)
"""The inclusive upper edges of the bins that people's lengths are counted in. All are below 2**53."""


def on_grid(fractions: Floats, least: int) -> Ints:
    """Fractions of ONE in grid steps. They are clamped to [least, ONE] here, last of all, even if they are NaN."""
    steps = np.fmax(fractions, least / ONE)
    np.fmin(steps, 1.0, out=steps)
    steps *= ONE
    return np.rint(steps, out=steps).astype(np.int64)


def bin_among(value: pl.Expr, cuts: pl.Series, *, right_closed: bool) -> pl.Expr:
    """How many of these strictly ascending cuts a value lies past, as Int64. Null stays null."""
    return value.bin_intervals(cuts.to_list(), labels=False, right_closed=right_closed).cast(pl.Int64)


def constant_of(values: Ints) -> int | None:
    """The one value of a broadcast array."""
    return int(values[0]) if len(values) and values.strides == (0,) else None


def add_up(cell: Ints, values: Ints, size: int) -> Ints:
    """The exact total of `values` in each cell."""
    totals = np.zeros(size, np.int64)
    if constant_of(values) != 0:
        np.add.at(totals, cell, values)
    return totals


def run_edges(ordered: Ints) -> Ints:
    """Where each run of equal values starts, followed by the array's length."""
    changes = np.ones(len(ordered) + 1, np.bool_)
    np.not_equal(ordered[1:], ordered[:-1], out=changes[1:-1])
    return np.flatnonzero(changes)


def run_numbers(edges: Ints) -> Ints:
    """The run that each value is in, if none is empty. `np.repeat` is slower, and holds up other threads."""
    numbers = np.zeros(edges[-1], np.int64)
    numbers[edges[1:-1]] = 1
    return np.cumsum(numbers, out=numbers)


def run_totals(values: Ints, edges: Ints) -> Ints:
    """The total of each run. It is exact whenever that total fits, even if the running sum wraps."""
    running = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=running[1:])
    return np.diff(running.take(edges))


def sort_with_positions(keys: Ints, positions: Ints) -> tuple[Ints, Ints]:
    """Sort keys that are not negative, using up their array, and arrange their ascending positions alike."""
    bits = int(positions[-1]).bit_length() if len(positions) else 0
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        order = np.argsort(keys)
        return keys.take(order), positions.take(order)
    # Sorting values with the position packed in is about twice as fast as argsort.
    keys <<= bits
    keys |= positions
    keys.sort()
    positions = keys & ((1 << bits) - 1)
    keys >>= bits
    return keys, positions
