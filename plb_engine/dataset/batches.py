"""Pacing for sources that arrive in batches."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import polars as pl

_ENOUGH_ROWS = 500_000
_ENOUGH_BYTES = 16 * 2**20


def gathered(batches: Iterator[pl.DataFrame], enough_rows: int = _ENOUGH_ROWS) -> Iterator[pl.DataFrame]:
    """Small batches joined, since each costs its consumer a query."""
    for _, alike in groupby(batches, key=lambda batch: batch.schema):
        held: list[pl.DataFrame] = []
        rows, size = 0, 0.0
        for batch in alike:
            held.append(batch)
            rows, size = rows + batch.height, size + batch.estimated_size()
            if rows >= enough_rows or size >= _ENOUGH_BYTES:
                yield pl.concat(held)
                held, rows, size = [], 0, 0.0
        if held:
            yield pl.concat(held)


def read_ahead(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Read the next batch while the consumer works on this one."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch
