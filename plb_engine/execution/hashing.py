"""Hashing a source's files for its fingerprint, which reads every byte of them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from plb_engine.dataset.failures import reading
from plb_engine.dataset.files import file_digest
from plb_engine.execution.placement import Placement

_WORTH_A_CLUSTER, _WORTH_A_THREAD = 10**9, 3 * 10**7


class FileDigests:
    """Large files are hashed by other threads, while the job goes on.

    One file's hash cannot be split, and stored releases are kept under it.
    """

    def __init__(self, paths: Sequence[str], placement: Placement) -> None:
        self._is_wanted, self._pool = True, ThreadPoolExecutor(pl.thread_pool_size())
        sizes = [(path, os.path.getsize(path)) for path in paths]
        total, self._known = sum(size for _, size in sizes), dict[str, str]()
        if placement.is_cluster and placement.workers is None and len(paths) > 1 and total > _WORTH_A_CLUSTER:
            from plb_engine.execution.cluster.hashing import digests_on_cluster

            self._known = digests_on_cluster(sizes, placement)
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
