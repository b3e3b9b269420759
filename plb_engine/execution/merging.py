"""Adding up the partitions' results. Only integers are added, so the order does not matter."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, TypeVar

import polars as pl

from plb_engine.execution.keyed import add_by_key

T = TypeVar("T")
_MIN_ROWS_TO_MERGE = 4_000_000


def merge(results: Iterable[T]) -> T:
    """Add arrays, tuples of arrays, or frames of keys and `weight_*` columns. There is at least one result."""
    stream: Any = iter(results)
    total = next(stream)
    if isinstance(total, pl.DataFrame):
        total = merge_frames(chain([total], stream))
    for result in stream:
        total = tuple(a + b for a, b in zip(total, result, strict=True)) if isinstance(total, tuple) else total + result
    merged: T = total
    return merged


def merge_frames(frames: Iterator[pl.DataFrame], least_rows: int = _MIN_ROWS_TO_MERGE) -> pl.DataFrame:
    """Merge whenever as many rows wait as were merged, which keeps both time and memory linear."""
    total = next(frames)
    waiting: list[pl.DataFrame] = []
    for frame in frames:
        waiting.append(frame)
        if sum(frame.height for frame in waiting) > max(total.height, least_rows):
            total, waiting = add_by_key([total, *waiting]), []
    return add_by_key([total, *waiting]) if waiting else total
