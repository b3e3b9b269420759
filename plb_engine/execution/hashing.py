"""Hashing a source's files for its fingerprint, which reads every byte of them."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from plb_engine.dataset.failures import reading
from plb_engine.dataset.files import file_digest
from plb_engine.execution.placement import Placement

_WORTH_A_CLUSTER = 10**9


def file_digests(paths: Sequence[str], placement: Placement) -> dict[str, str]:
    """Several files at once. One file's hash cannot be split, and stored releases are kept under it."""
    if placement.is_cluster and placement.workers is None and len(paths) > 1:
        sizes = [(path, os.path.getsize(path)) for path in paths]
        if sum(size for _, size in sizes) > _WORTH_A_CLUSTER:
            from plb_engine.execution.cluster.hashing import digests_on_cluster

            return digests_on_cluster(sizes, placement)
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return dict(zip(paths, pool.map(checked_digest, paths), strict=True))


def checked_digest(path: str) -> str:
    with reading(path):
        return file_digest(path)
