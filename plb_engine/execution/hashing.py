"""Hashing a source's files or rows for its fingerprint, which reads all of them."""

import os
from collections import ChainMap
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl

from plb_engine.dataset.failures import reading
from plb_engine.dataset.files import file_digest
from plb_engine.dataset.sources import Shard
from plb_engine.execution.placement import Placement
from plb_engine.execution.scanning import Batch, Scanner, file_sizes

_WORTH_A_CLUSTER, _WORTH_A_THREAD = 10**9, 3 * 10**7
BATCH_ROWS = 250_000

RowSums = tuple[str, tuple[int, ...]]
"""A table's name, with a number of its rows and two sums of their hashes."""


class FileDigests:
    """Large files are hashed by other threads, while the job goes on.

    One file's hash cannot be split, and stored releases are kept under it.
    """

    def __init__(self, paths: Sequence[str], placement: Placement) -> None:
        self._is_wanted, self._pool = True, ThreadPoolExecutor(pl.thread_pool_size())
        sizes = [(path, os.path.getsize(path)) for path in paths]
        total, self._known = sum(size for _, size in sizes), dict[str, str]()
        if len(paths) > 1 and _is_worth_a_cluster(total, placement):
            from plb_engine.execution.cluster import hashing, tasks

            self._known = dict(ChainMap(*hashing.shared_out(tasks.digests, sizes, placement)))
        self.are_under_way = not self._known and total > _WORTH_A_THREAD
        begun = paths if self.are_under_way else ()
        self._futures = {path: self._pool.submit(checked_digest, path, lambda: self._is_wanted) for path in begun}

    def finished(self) -> dict[str, str]:
        """Those of small files are left out."""
        return self._known | {path: future.result() for path, future in self._futures.items()}

    def close(self) -> None:
        self._is_wanted = False
        self._pool.shutdown(cancel_futures=True)


def checked_digest(path: str, is_wanted: Callable[[], bool] = lambda: True) -> str:
    with reading(path):
        return file_digest(path, is_wanted)


def hash_shards(scanner: Scanner, shards: Sequence[Shard], placement: Placement) -> list[RowSums]:
    sizes = file_sizes(shards)
    if _is_worth_a_cluster(sum(sizes.values()), placement):
        from plb_engine.execution.cluster import hashing, tasks

        shares = hashing.shared_out(partial(tasks.row_sums, scanner, sizes), shards, placement)
    else:
        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            shares = list(pool.map(partial(hash_shard, scanner), shards))
    return [each for share in shares for each in share]


def hash_shard(scanner: Scanner, shard: Shard) -> list[RowSums]:
    return list(map(hash_rows, scanner.cleaned(shard, BATCH_ROWS)))


def hash_rows(batch: Batch) -> RowSums:
    name, rows = batch
    sums = (pl.struct(pl.all()).hash(seed).cast(pl.Int128).sum().alias(str(seed)) for seed in (1, 2))
    return name, (rows.height, *rows.cast({pl.selectors.enum(): pl.String}).select(*sums).row(0))


def _is_worth_a_cluster(size: int, placement: Placement) -> bool:
    """Workers on this machine would be no faster than its threads."""
    return placement.is_cluster and placement.workers is None and size > _WORTH_A_CLUSTER
