"""The shuffle: batches are split by a hash of the unit, and gathered into partitions of whole people.

Claim: all of a unit's rows, from every table, end in one partition. Why: at each depth a row's bucket depends on its
cleaned unit alone, which has one type in all tables. Rows that are their own units may go anywhere.
"""

import itertools
import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from typing import Self

import numpy as np
import polars as pl

from plb_engine.execution.partition import Partition
from plb_engine.execution.scanning import Batch
from plb_engine.execution.sizing import WORKING_BYTES_A_ROW, frame_bytes
from plb_engine.execution.spilling import Spill, SpillFile
from plb_sql.facts import UNIT

_MOST_BUCKETS = 256
"""More would cut each shard into crumbs. Large buckets are split again instead."""


class Bucket:
    """Batches in memory, and those that did not fit in one file."""

    def __init__(self, batches: Iterable[Batch] = ()) -> None:
        self.held = list(batches)
        self.rows = sum(frame.height for _, frame in self.held)
        self.file: SpillFile | None = None

    def drain(self) -> Iterator[Batch]:
        """Each batch once, freeing its memory and its space in the file."""
        while self.held:
            yield self.held.pop()
        if self.file is not None:
            yield from self.file.batches()
            self.file.rewind()


class Buckets:
    """Threads may add at once. With `spill`, batches go to disk once they would take more than `room` bytes."""

    def __init__(self, count: int, depth: int, slice_rows: int, spill: Spill | None = None, room: int = 0) -> None:
        self.buckets = [Bucket() for _ in range(count)]
        self._depth, self._slice_rows, self._spill, self._room = depth, slice_rows, spill, room
        self._turns = itertools.cycle(self.buckets)
        self._lock = threading.Lock()

    @classmethod
    def for_rows(cls, rows: int, depth: int, partition_rows: int, spill: Spill | None, room: int) -> Self:
        count = min(max(math.ceil(rows / partition_rows), 1), _MOST_BUCKETS)
        return cls(count, depth, partition_rows, spill, room)

    @property
    def overflowed(self) -> bool:
        return self._spill is not None and self._room < 0

    def add(self, batches: Iterable[Batch]) -> None:
        for table, frame in batches:
            if self._spill is not None and self._spill.is_closing:
                raise CancelledError
            with self._lock:
                self._room -= frame_bytes(frame) + WORKING_BYTES_A_ROW * frame.height
                spill = self._spill if self.overflowed else None
            for bucket, piece in self._split(frame):
                self._put(bucket, (table, piece), spill)

    def _split(self, frame: pl.DataFrame) -> list[tuple[Bucket, pl.DataFrame]]:
        if len(self.buckets) == 1:
            return [(self.buckets[0], frame)]
        if UNIT not in frame.columns:
            return [(next(self._turns), piece) for piece in frame.iter_slices(self._slice_rows)]
        # NumPy sorts narrow integers by radix, in half the time that Polars takes to partition by them.
        count = len(self.buckets)
        position = (frame[UNIT].hash(self._depth) % count).to_numpy().astype(np.min_scalar_type(count - 1))
        ordered, sizes = frame.rechunk()[np.argsort(position, kind="stable")], np.bincount(position, minlength=count)
        places = zip(self.buckets, (np.cumsum(sizes) - sizes).tolist(), sizes.tolist(), strict=True)
        return [(bucket, ordered.slice(start, size)) for bucket, start, size in places if size]

    def _put(self, bucket: Bucket, batch: Batch, spill: Spill | None) -> None:
        with self._lock:
            bucket.rows += batch[1].height
            if spill is None:
                bucket.held.append(batch)
                return
            file = bucket.file = bucket.file or spill.new_file()
        file.append(batch)


def joined(batches: Iterable[Batch], max_rows: float = math.inf) -> Iterator[Batch]:
    """Small batches of the same table as one."""
    waiting: dict[str, list[pl.DataFrame]] = defaultdict(list)

    def flushed() -> Iterator[Batch]:
        # Shards narrow their integers to different widths.
        return ((name, pl.concat(waiting.pop(name), how="vertical_relaxed")) for name in list(waiting))

    rows = 0
    for table, frame in batches:
        waiting[table].append(frame)
        rows += frame.height
        if rows >= max_rows:
            yield from flushed()
            rows = 0
    yield from flushed()


def partition_of(batches: Iterable[Batch], empty: Mapping[str, pl.DataFrame]) -> Partition:
    return Partition({**empty, **dict(joined(batches))})


def frames_of(partition: Partition) -> dict[str, pl.DataFrame]:
    """Its rows, with their people numbered, without what it remembers."""
    return {name: people.frame for name, people in partition.tables.items()}


def refined(bucket: Bucket, depth: int, partition_rows: int, spill: Spill | None = None, room: int = 0) -> list[Bucket]:
    """Buckets that are each small enough for a partition, unless one person fills them."""
    if bucket.rows <= 2 * partition_rows:
        return [bucket]
    smaller = Buckets(math.ceil(bucket.rows / partition_rows), depth, partition_rows, spill, room)
    smaller.add(joined(bucket.drain(), 4 * partition_rows))
    if bucket.file is not None:
        bucket.file.remove()
    return [each for each in smaller.buckets if each.rows]


def coalesced(buckets: Iterable[Bucket], partition_rows: int) -> list[Bucket]:
    """At least one bucket. Those that a filter left nearly empty are joined, as each costs every later step a task."""
    kept = [Bucket()]
    for bucket in buckets:
        if bucket.file is None and kept[-1].file is None and kept[-1].rows + bucket.rows <= partition_rows // 2:
            kept[-1] = Bucket([*kept[-1].held, *bucket.drain()])
        else:
            kept.append(bucket)
    return [bucket for bucket in kept if bucket.rows] or kept[:1]
