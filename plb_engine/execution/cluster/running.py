"""Read, shuffle and total on Dask's workers. The driver sends paths and calls, and gets back totals."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeAlias, TypeVar

from distributed import Future

from plb_engine.dataset.sources import Shard
from plb_engine.execution.cluster import tasks
from plb_engine.execution.cluster.connecting import connected
from plb_engine.execution.cluster.session import Session
from plb_engine.execution.foreign_keys import Chain, Leg, chains
from plb_engine.execution.merging import merge
from plb_engine.execution.pieces import PartitionedData
from plb_engine.execution.placement import Placement
from plb_engine.execution.runner import Data, Progress, reporting
from plb_engine.execution.scanning import Reading, Scanner, file_sizes, rows_in
from plb_engine.execution.sizing import Sizes, default_memory
from plb_engine.execution.spilling import Spill, private_spill
from plb_engine.execution.streaming import Streamed

T = TypeVar("T")
Load: TypeAlias = "Future | tasks.Unread"

MOST_WAYS = 32
"""A task splits its rows no more ways than this, so the number of tasks grows little faster than the rows."""
_SHARDS_A_BLOCK = 4
_BLOCKS_A_THREAD = 4
_UNLIMITED_BYTES = 2**40


class ClusterData(PartitionedData):
    def __init__(
        self, session: Session, blocks: Sequence[Future], progress: Progress, sizes: Sizes, spill: Spill
    ) -> None:
        """`sizes` are the driver's, but for their threads, which are all the workers'."""
        super().__init__(sizes, spill)
        self._session, self._blocks, self._progress = session, blocks, progress

    def results(self, task: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[T]:
        session = self._session
        call = session.shared(session.call(tasks.total, task, args, kwargs))
        futures = (session.run("total", call, block) for block in self._blocks)
        results = map(session.result, session.finished(futures, 2 * _BLOCKS_A_THREAD * self._sizes.threads))
        return reporting(results, "Measuring", len(self._blocks), self._progress)


@contextmanager
def load_on_cluster(wanted: Reading, placement: Placement, progress: Progress) -> Iterator[Data]:
    with connected(placement) as client, private_spill() as spill:
        session = Session(client)
        workers = session.checked_workers(placement)
        threads = sum(worker["nthreads"] for worker in workers)
        limits = [(worker["memory_limit"] or _UNLIMITED_BYTES) // worker["nthreads"] for worker in workers]
        memory = min(*limits, placement.memory or _UNLIMITED_BYTES)
        on_workers = replace(wanted, footprint=replace(wanted.footprint, working=0, kept=0))
        sizes = on_workers.sizes(memory // _SHARDS_A_BLOCK, 1)
        try:
            if foreseen := wanted.streamed(sizes):
                unread = _unread(wanted.scanner, wanted.shards(sizes.shard_rows), sizes, threads)
                futures = (session.run("stream", session.call(tasks.stream, each, foreseen)) for each in unread)
                totals = map(session.result, session.finished(futures, 2 * threads))
                yield Streamed(foreseen, merge(reporting(totals, "Reading", len(unread), progress)))
            else:
                here = replace(wanted.sizes(placement.memory or default_memory(), 1), threads=threads)
                yield ClusterData(session, _blocks(session, wanted, sizes, threads, progress), progress, here, spill)
        finally:
            session.release()


def _unread(scanner: Scanner, shards: Sequence[Shard], sizes: Sizes, threads: int) -> list[tasks.Unread]:
    """A task's worth of shards each."""
    count = _block_count(shards, sizes, threads)
    groups = [shards[start::count] for start in range(min(count, len(shards)))]
    return [tasks.Unread(scanner, sizes, group, file_sizes(group)) for group in groups]


def _blocks(session: Session, wanted: Reading, sizes: Sizes, threads: int, progress: Progress) -> list[Future]:
    scanner, shards = wanted.scanner, wanted.shards(sizes.shard_rows)
    reads: list[Future] = []

    def run(task: Callable[..., object], arguments: tuple[object, ...], loads: Sequence[Load]) -> Future:
        own = [load for load in loads if isinstance(load, tasks.Unread)]
        made = [load for load in loads if not isinstance(load, tasks.Unread)]
        future = session.run(task.__name__, session.call(task, *arguments, *own), *made)
        if own:
            reads.append(future)
        return future

    def shuffle(loads: Sequence[Load], count: int, depth: int, leg: Leg | None = None) -> list[Future]:
        """`count` blocks of whole people, or of a leg's adopted rows, in as few rounds as MOST_WAYS allows."""
        if count == 1:
            return [run(tasks.adopt, (leg,), loads) if leg else run(tasks.arrange, (scanner, depth, sizes), loads)]
        ways = math.ceil(count ** (1 / math.ceil(math.log(count, MOST_WAYS))))
        shares = [loads[start::count] for start in range(min(count, len(loads)))]
        splits = [run(tasks.split, (ways, depth, sizes), share) for share in shares]
        pieces = ([session.submit("pick", tasks.pick, way, split) for split in splits] for way in range(ways))
        return [block for way in pieces for block in shuffle(way, math.ceil(count / ways), depth + 1, leg)]

    def adopted(chain: Chain) -> Sequence[Load]:
        loads: Sequence[Load] = _unread(*chain[0], sizes, threads)
        for (_, parents), (leg, own) in pairwise(chain):
            count = _block_count([*parents, *own], sizes, threads)
            loads = shuffle([*loads, *_unread(leg, own, sizes, threads)], count, 0, leg)
        return loads

    linked, unread = list(chains(wanted, sizes.shard_rows)), _unread(scanner, shards, sizes, threads)
    if scanner.has_people:
        count = _block_count([*shards, *(shard for chain in linked for shard in chain[-1][1])], sizes, threads)
        blocks = shuffle([*unread, *(load for chain in linked for load in adopted(chain))], count, 0)
    else:
        blocks = [block for load in unread for block in shuffle([load], 1, 0)]
    # A future that is still held would keep its rows on the worker.
    ended, total = session.finished(reads.pop() for _ in range(len(reads))), len(reads)
    for _ in reporting(ended, "Reading", total, progress):
        pass
    for _ in reporting(session.finished(blocks), "Arranging", len(blocks), progress):
        pass
    return blocks


def _block_count(shards: Sequence[Shard], sizes: Sizes, threads: int) -> int:
    """Few enough rows in each to fit, and enough blocks to share out evenly."""
    rows = sum(map(rows_in, shards))
    needed = max(math.ceil(rows / (_SHARDS_A_BLOCK * sizes.shard_rows)), _BLOCKS_A_THREAD * threads)
    return max(min(needed, math.ceil(rows / sizes.partition_rows)), 1)
