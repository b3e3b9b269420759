"""Read the sources once, into partitions that each hold whole people."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from typing import Concatenate, ParamSpec, TypeVar

import polars as pl

from plb_engine.dataset.sources import Shard, Source, reading, scan
from plb_engine.errors import InputError
from plb_engine.execution.grid import MAX_ROWS
from plb_engine.execution.merging import merge
from plb_engine.execution.partition import Partition
from plb_engine.execution.runner import Data
from plb_sql.facts import UNIT

T = TypeVar("T")
P = ParamSpec("P")
Progress = Callable[[str, int, int], None]

_PARTITION_ROWS = 250_000
"""Few enough that a partition's working arrays stay in the processor's cache."""
_SHARD_ROWS = 1_000_000


@dataclass(frozen=True, eq=False)
class Reading:
    """Which columns of which tables a job needs."""

    sources: Mapping[str, Source]
    columns: Mapping[str, frozenset[str]]
    period: date | None = None

    @property
    def rows(self) -> int:
        return sum(self.sources[table].size.rows for table in self.columns)

    @property
    def integer_units(self) -> bool:
        return all(self.sources[table].integer_units for table in self.columns)


class InMemory:
    def __init__(self, partitions: Sequence[Partition], pool: ThreadPoolExecutor, progress: Progress) -> None:
        self.partitions, self.pool, self.progress = partitions, pool, progress

    def total(self, task: Callable[Concatenate[Partition, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        results = self.pool.map(lambda partition: task(partition, *args, **kwargs), self.partitions)
        return merge(_reporting(results, "Measuring", len(self.partitions), self.progress))


@contextmanager
def load(wanted: Reading, progress: Progress) -> Iterator[Data]:
    if wanted.rows > MAX_ROWS:
        raise InputError(f"The source has more than the limit of {MAX_ROWS:,} rows.", code="too-many-rows")
    count = max(math.ceil(wanted.rows / _PARTITION_ROWS), 1)
    pool = ThreadPoolExecutor(pl.thread_pool_size())
    try:
        shards = [shard for table in wanted.columns for shard in wanted.sources[table].shards(_SHARD_ROWS)]
        split = list(
            _reporting(pool.map(lambda shard: _split(wanted, shard, count), shards), "Reading", len(shards), progress)
        )
        empty = {shard.table.name: pieces[0][1].clear() for shard, pieces in zip(shards, split, strict=True)}
        slots: list[dict[str, list[pl.DataFrame]]] = [
            {name: [frame] for name, frame in empty.items()} for _ in range(count)
        ]
        turn = 0
        for shard, pieces in zip(shards, split, strict=True):
            for position, piece in pieces:
                if position is None:
                    position, turn = turn % count, turn + 1
                slots[position][shard.table.name].append(piece)
        del split, pieces, piece

        def gather(slot: dict[str, list[pl.DataFrame]]) -> Partition:
            return Partition({name: pl.concat(slot.pop(name)) for name in list(slot)})

        yield InMemory(list(pool.map(gather, slots)), pool, progress)
    finally:
        pool.shutdown(cancel_futures=True)


def _split(wanted: Reading, shard: Shard, count: int) -> list[tuple[int | None, pl.DataFrame]]:
    """A shard's cleaned rows in pieces, each with its partition; rows that are their own units can go in any."""
    pieces: list[tuple[int | None, pl.DataFrame]] = []
    with reading(shard.table.place):
        columns = sorted(wanted.columns[shard.table.name])
        for lazy in scan(shard, columns, integer_units=wanted.integer_units, period=wanted.period):
            frame = lazy.collect(engine="streaming")
            if count == 1 or frame.is_empty():
                pieces.append((0, frame))
            elif UNIT in frame.columns:
                by_hash = frame.with_columns(__partition=(pl.col(UNIT).hash() % count).cast(pl.UInt32))
                parts = by_hash.partition_by("__partition", as_dict=True, include_key=False)
                pieces += [(position, piece) for (position,), piece in parts.items()]
            else:
                pieces += [(None, piece) for piece in frame.iter_slices(_PARTITION_ROWS)]
    return pieces


def _reporting(results: Iterable[T], stage: str, total: int, progress: Progress) -> Iterator[T]:
    for done, result in enumerate(results, 1):
        progress(stage, done, total)
        yield result
