"""How large the pieces of work may be under a memory ceiling. No total depends on any of this."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import psutil

PROCESS_BYTES = 160 * 10**6
"""Python and its libraries, before any row."""
WORKING_BYTES_A_ROW = 40
"""About what a partition remembers between tasks, beside its columns."""

_PARTITION_ROWS = 500_000
"""Few enough that a partition's working arrays stay in the processor's cache."""
_PARTITIONS_A_SHARD = 2
_FEWEST_PARTITION_ROWS = 20_000
_COPIES_IN_FLIGHT = 4
"""A shard is held as stored, decoded, cleaned and split."""
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Sizes:
    threads: int
    partition_rows: int
    room: int
    """The bytes of partitions that may stay in memory."""

    @property
    def shard_rows(self) -> int:
        return self.partition_rows * _PARTITIONS_A_SHARD

    @classmethod
    def within(cls, memory: int, row_bytes: int, threads: int) -> "Sizes":
        """At most half of the memory goes to the shards in flight: first they get smaller, then fewer."""
        usable = max(memory - PROCESS_BYTES, memory // 4)
        in_flight = (row_bytes + 8) * _COPIES_IN_FLIGHT * _PARTITIONS_A_SHARD
        rows = usable // 2 // in_flight
        threads = max(min(threads, rows // _FEWEST_PARTITION_ROWS), 1)
        partition_rows = min(max(rows // threads, _FEWEST_PARTITION_ROWS), _PARTITION_ROWS)
        return cls(threads, partition_rows, max(usable - threads * partition_rows * in_flight // 2, usable // 2))


def default_memory() -> int:
    """Half of what is free now, within any container's limit."""
    limits = [psutil.virtual_memory().available]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits) // 2


def frame_bytes(frame: pl.DataFrame) -> int:
    """Polars leaves out the 16 bytes with which each text cell points to its characters."""
    return int(frame.estimated_size()) + 16 * frame.height * frame.dtypes.count(pl.String())
