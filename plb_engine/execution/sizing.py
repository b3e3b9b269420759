"""How large the pieces of work may be under a memory ceiling. No total depends on any of this."""

import contextlib
import math
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import psutil

from plb_engine.errors import InputError
from plb_engine.execution.footprint import Footprint

PROCESS_BYTES = 160 * 10**6
"""Python and its libraries, before any row."""
WORKING_BYTES_A_ROW = 40
"""About what a partition remembers between tasks, beside its columns."""
VIEW_BYTES = 16
"""With which a text cell points to its characters."""
COPIES_OF_TOTALS = 4
"""For each thread: those being made, those that wait, and their sums."""

_BUSY_PROCESS_BYTES = 240 * 10**6
"""With the smallest shards in flight, and the libraries that store a release."""
_LOWEST_CEILING = 300 * 10**6
_FEWEST_GROWING_ROWS = 500
_MOST_MERGED_ROWS = 4_000_000
_BYTES_A_MERGED_ROW = 200
_PARTITION_ROWS = 500_000
"""Few enough that a partition's working arrays stay in the processor's cache."""
_PARTITIONS_A_SHARD = 2
_FEWEST_PARTITION_ROWS = 20_000
_LEAST_IN_FLIGHT = 16 * 10**6
"""Rows of long text may come fewer at a time, down to these bytes."""
_COPIES_IN_FLIGHT = 4
"""A shard is held as stored, decoded, cleaned and split."""
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Sizes:
    threads: int
    partition_rows: int
    room: int
    """The bytes of partitions that may stay in memory."""
    partitions_a_shard: int = _PARTITIONS_A_SHARD
    merged_rows: int = _MOST_MERGED_ROWS
    """The most keys whose totals are added up at once, if they are short."""

    @property
    def shard_rows(self) -> int:
        return self.partition_rows * self.partitions_a_shard

    @classmethod
    def within(cls, memory: int, row_bytes: int, threads: int, footprint: Footprint) -> "Sizes":
        """At most half of what the totals leave goes to the shards in flight: first they get smaller, then fewer."""
        usable = max(memory - PROCESS_BYTES - footprint.bytes, (memory - footprint.bytes) // 4, 0)
        in_flight = (row_bytes + 8) * _COPIES_IN_FLIGHT * _PARTITIONS_A_SHARD
        rows = usable // 2 // in_flight
        with_totals = usable // 2 // max(footprint.totals * COPIES_OF_TOTALS, 1)
        fewest = min(_FEWEST_PARTITION_ROWS, _LEAST_IN_FLIGHT // in_flight + 1)
        threads = max(min(threads, rows // _FEWEST_PARTITION_ROWS, with_totals), 1)
        usual = min(max(rows // threads, fewest), _PARTITION_ROWS)
        grown = min(max(rows // threads // footprint.growth, usual // footprint.growth, _FEWEST_GROWING_ROWS), usual)
        merged = min(max(usable // 8 // _BYTES_A_MERGED_ROW, usual), _MOST_MERGED_ROWS)
        room = max(usable - threads * usual * in_flight // 2 - merged * _BYTES_A_MERGED_ROW, usable // 2)
        return cls(threads, grown, room, _PARTITIONS_A_SHARD * usual // grown, merged)


def require_room(needed: int, ceiling: int | None, subject: str, fix: str) -> None:
    """Refuse what needs more bytes than the ceiling has beside the process, or with none, than the machine has free."""
    limit = 2 * default_memory() if ceiling is None else max(ceiling, _LOWEST_CEILING)
    if (total := needed + _BUSY_PROCESS_BYTES) > limit:
        has = "the machine has free" if ceiling is None else "--memory allows"
        reason = f"{subject} needs about {math.ceil(total / 10**7) * 10:,}MB, and {has} {limit // 10**6:,}MB."
        raise InputError(reason, fix=fix, code="too-little-memory")


def default_memory() -> int:
    """Half of what is free now, within any container's limit."""
    limits = [psutil.virtual_memory().available]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits) // 2


def frame_bytes(frame: pl.DataFrame) -> int:
    """Polars leaves out the views of text cells."""
    return int(frame.estimated_size()) + VIEW_BYTES * frame.height * frame.dtypes.count(pl.String())
