"""What workers run. Every task is deterministic, so a lost result can be made again."""

import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any, SupportsIndex

import numpy as np
import polars as pl
from dask.sizeof import sizeof

from plb_engine.dataset.sources import Shard
from plb_engine.errors import RunFailure
from plb_engine.execution.buckets import Bucket, Buckets, frames_of, joined, partition_of, refined
from plb_engine.execution.failures import without_cells
from plb_engine.execution.foreign_keys import Leg
from plb_engine.execution.hashing import checked_digest, hash_shard
from plb_engine.execution.merging import merge
from plb_engine.execution.partition import Partition
from plb_engine.execution.pickling import pickled
from plb_engine.execution.process import private_polars
from plb_engine.execution.scanning import Batch, Scanner
from plb_engine.execution.sizing import WORKING_BYTES_A_ROW, Sizes, frame_bytes
from plb_engine.execution.streaming import Foreseen


@dataclass(frozen=True, eq=False, repr=False)
class Parcel:
    """Private values, with a size for Dask to spill by, and no repr for it to log."""

    value: Any
    size: int

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """Dask pickles beside a running task. It sends a pickle's buffers as they are, and copies the rest."""
        buffers: list[pickle.PickleBuffer] = []
        content = pickled(self.value, buffers.append)
        return _received, (content, buffers if int(protocol) >= 5 else list(map(bytearray, buffers)), self.size)


def _received(content: bytes, buffers: Sequence[Any], size: int) -> Parcel:
    return Parcel(pickle.loads(content, buffers=buffers), size)


sizeof.register(Parcel)(lambda parcel: parcel.size)


@cache
def versions() -> str:
    """What must match on every machine. Two that hashed a unit differently would bound one person twice."""
    probe = pl.DataFrame({"number": [2**40 + 7], "text": ["a unit, spelt out at some length"]})
    hashes = probe.select(pl.all().hash(1)).hash_rows().item()
    python = ".".join(map(str, sys.version_info[:2]))
    libraries = f"plb-engine {metadata.version('plb-engine')}, Polars {pl.__version__}, NumPy {np.__version__}"
    return f"{libraries}, Python {python}, hash {hashes:016x}"


def require_versions(expected: str) -> None:
    if versions() != expected:
        raise RunFailure(
            f"A worker has {versions()}, and this machine has {expected}.",
            fix="Install the same versions everywhere.",
            code="cluster-versions",
        )


def run(expected: str, call: Parcel, *inputs: Parcel) -> Any:
    """The one function that is submitted. Each task checks the versions, because workers may join at any time."""

    def work() -> Any:
        require_versions(expected)
        with private_polars:
            return pickle.loads(call.value)(*(each.value for each in inputs))

    return without_cells(work)


@dataclass(frozen=True, eq=False)
class Unread:
    """Shards that the task that needs them reads for itself, so that their rows are never held twice or moved."""

    scanner: Scanner
    sizes: Sizes
    shards: Sequence[Shard]
    file_sizes: Mapping[str, int]

    def __iter__(self) -> Iterator[Batch]:
        _require_files(self.file_sizes)
        for shard in self.shards:
            yield from self.scanner.batches(shard, self.sizes.shard_rows)


def _require_files(sizes: Mapping[str, int]) -> None:
    for path, size in sizes.items():
        if not os.path.exists(path) or os.path.getsize(path) != size:
            reason = "A worker lacks this file, or has another."
            fix = "Give every worker the same files at the same paths."
            raise RunFailure(reason, place=path, fix=fix, code="cluster-source")


def digests(sizes: Sequence[tuple[str, int]]) -> Parcel:
    """`sizes` has each file's path, and its bytes as the driver sees them."""
    _require_files(dict(sizes))
    return Parcel({path: checked_digest(path) for path, _ in sizes}, 0)


def row_sums(scanner: Scanner, sizes: Mapping[str, int], shards: Sequence[Shard]) -> Parcel:
    _require_files(sizes)
    return Parcel([each for shard in shards for each in hash_shard(scanner, shard)], 0)


def stream(unread: Unread, foreseen: Foreseen) -> Parcel:
    _require_files(unread.file_sizes)
    return Parcel(unread.scanner.total(unread.shards, unread.sizes, foreseen), foreseen.bytes)


def split(ways: int, depth: int, sizes: Sizes, *loads: Iterable[Batch]) -> Parcel:
    buckets = Buckets(ways, depth, sizes.partition_rows)
    buckets.add(batch for load in loads for batch in load)
    pieces = [[(name, frame.rechunk()) for name, frame in joined(each.drain())] for each in buckets.buckets]
    parcels = [Parcel(piece, _bytes_of(piece)) for piece in pieces]
    return Parcel(parcels, sum(parcel.size for parcel in parcels))


def adopt(leg: Leg, *loads: Iterable[Batch]) -> Parcel:
    batches = leg.adopt_among(batch for load in loads for batch in load)
    return Parcel(batches, _bytes_of(batches))


def _bytes_of(batches: Iterable[Batch]) -> int:
    return sum(frame_bytes(frame) for _, frame in batches)


def pick(way: int, pieces: Parcel) -> Parcel:
    piece: Parcel = pieces.value[way]
    return piece


class Block:
    """Several partitions, so that Dask has fewer things to track. What they remember is not spilled or sent."""

    def __init__(self, partitions: Iterable[Mapping[str, pl.DataFrame] | Partition]) -> None:
        self._partitions = list(partitions)

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, ([frames_of(each) if isinstance(each, Partition) else each for each in self._partitions],)

    def partitions(self) -> list[Partition]:
        partitions = [each if isinstance(each, Partition) else Partition(each) for each in self._partitions]
        self._partitions = list(partitions)
        return partitions


def arrange(scanner: Scanner, depth: int, sizes: Sizes, *loads: Iterable[Batch]) -> Parcel:
    whole = Bucket([batch for load in loads for batch in load])
    size = _bytes_of(whole.held) + WORKING_BYTES_A_ROW * whole.rows
    buckets = refined(whole, depth, sizes.partition_rows)
    return Parcel(Block(partition_of(bucket.drain(), scanner.empty) for bucket in buckets), size)


def total(task: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], block: Block) -> Parcel:
    merged = merge(task(partition, *args, **kwargs) for partition in block.partitions())
    return Parcel(merged, frame_bytes(merged) if isinstance(merged, pl.DataFrame) else sizeof(merged))
