"""The runner for one process: partitions stay in memory if they fit, and are spilled if not."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import polars as pl
import psutil

from plb_engine.execution.buckets import Bucket, Buckets, coalesced, frames_of, partition_of, refined
from plb_engine.execution.foreign_keys import Load, adopted_here, chains
from plb_engine.execution.merging import merge
from plb_engine.execution.partition import Partition
from plb_engine.execution.pieces import PartitionedData
from plb_engine.execution.runner import Data, Progress, reporting
from plb_engine.execution.scanning import Reading, rows_in
from plb_engine.execution.sizing import PROCESS_BYTES, Sizes
from plb_engine.execution.spilled_partition import Spilled
from plb_engine.execution.spilling import Spill, private_spill
from plb_engine.execution.streaming import Foreseen, Streamed
from plb_engine.execution.stretches import Stretches

T = TypeVar("T")
Item = TypeVar("Item")


class _Held:
    """A partition in memory. What it remembers between tasks is dropped if the process outgrows its ceiling."""

    def __init__(self, partition: Partition, rows: int, is_crowded: Callable[[], bool]) -> None:
        self.rows, self._partition, self._is_crowded = rows, partition, is_crowded

    def run(self, task: Callable[[Partition], T]) -> T:
        result = task(self._partition)
        if self._is_crowded():
            self._partition = Partition(frames_of(self._partition))
        return result


class _Threads:
    def __init__(self, pool: ThreadPoolExecutor, sizes: Sizes, progress: Progress) -> None:
        self._pool, self._sizes, self._progress = pool, sizes, progress

    def map(self, stage: str, work: Callable[[Item], T], items: Sequence[Item], rows: Iterable[int]) -> Iterator[T]:
        """Results as they come. Few wait at once, and an item of very many rows runs alone."""
        return reporting(self._results(work, items, rows), stage, len(items), self._progress)

    def _results(self, work: Callable[[Item], T], items: Sequence[Item], rows: Iterable[int]) -> Iterator[T]:
        running: dict[Future[T], int] = {}

        def finished() -> Iterator[T]:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                del running[future]
                yield future.result()

        for item, count in zip(items, rows, strict=True):
            weight = max(count // self._sizes.shard_rows, 1)
            while running and sum(running.values()) + weight > 2 * self._sizes.threads:
                yield from finished()
            running[self._pool.submit(work, item)] = weight
        while running:
            yield from finished()


class LocalData(PartitionedData):
    def __init__(self, partitions: Sequence[_Held | Spilled], threads: _Threads, sizes: Sizes, spill: Spill) -> None:
        super().__init__(sizes, spill)
        self._partitions, self._threads = partitions, threads

    def results(self, task: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[T]:
        def run(stored: _Held | Spilled) -> T:
            return stored.run(lambda partition: task(partition, *args, **kwargs))

        return self._threads.map("Measuring", run, self._partitions, (each.rows for each in self._partitions))


@contextmanager
def load_locally(wanted: Reading, memory: int, progress: Progress) -> Iterator[Data]:
    cores = pl.thread_pool_size()
    # A spare thread keeps a core busy while another waits for Polars or for the interpreter.
    sizes = wanted.sizes(memory, cores + (cores > 1))
    with private_spill() as spill:
        pool = ThreadPoolExecutor(sizes.threads)
        try:
            threads = _Threads(pool, sizes, progress)
            if foreseen := wanted.streamed(sizes):
                yield _streamed(wanted, foreseen, threads, sizes)
            else:
                is_crowded = _crowding(memory - wanted.footprint.bytes)
                yield LocalData(_partitions(wanted, threads, sizes, spill, is_crowded), threads, sizes, spill)
        finally:
            spill.is_closing = True
            pool.shutdown(cancel_futures=True)


def _streamed(wanted: Reading, foreseen: Foreseen, threads: _Threads, sizes: Sizes) -> Streamed:
    groups = [[shard] for shard in wanted.shards(sizes.shard_rows)]
    totals = threads.map("Reading", lambda own: wanted.scanner.total(own, sizes, foreseen), groups, [0] * len(groups))
    return Streamed(foreseen, merge(totals))


def _partitions(
    wanted: Reading, threads: _Threads, sizes: Sizes, spill: Spill, is_crowded: Callable[[], bool]
) -> list[_Held | Spilled]:
    scanner, shards = wanted.scanner, wanted.shards(sizes.shard_rows)
    linked = list(chains(wanted, sizes.shard_rows))
    rows = sum(map(rows_in, [*shards, *(shard for chain in linked for shard in chain[-1][1])]))
    first = Stretches.for_rows(rows, 0, sizes.partition_rows, spill, sizes.room)

    def fill(buckets: Buckets, loads: Sequence[Load]) -> None:
        list(threads.map("Reading", lambda load: buckets.add(load()), loads, [0] * len(loads)))

    for chain in linked:
        fill(first, adopted_here(chain, fill, sizes, spill))
    fill(first, [partial(scanner.batches, shard, sizes.shard_rows) for shard in shards])
    first.settle()

    def store(bucket: Bucket) -> _Held | Spilled:
        partition = partition_of(bucket.drain(), scanner.empty)
        if first.overflowed:
            return Spilled(partition, bucket.rows, bucket.file or spill.new_file(), spill.new_file())
        return _Held(partition, bucket.rows, is_crowded)

    def arrange(bucket: Bucket) -> list[_Held | Spilled]:
        overflow = spill if first.overflowed else None
        return list(map(store, refined(bucket, 1, sizes.partition_rows, overflow, sizes.room // 2 // sizes.threads)))

    buckets = coalesced(first.buckets, sizes.partition_rows)
    usual = max(sum(bucket.rows for bucket in buckets) // len(buckets), 1)
    excess = (bucket.rows - usual for bucket in buckets)  # It is one person's, and no further split will shrink it.
    return [stored for some in threads.map("Arranging", arrange, buckets, excess) for stored in some]


def _crowding(memory: int) -> Callable[[], bool]:
    """Whether the job has outgrown its ceiling. What the caller held beforehand is not the job's."""
    process = psutil.Process()
    ceiling = memory + max(process.memory_info().rss - PROCESS_BYTES, 0)
    return lambda: process.memory_info().rss > ceiling
