"""Totals by key, of which there may be as many as rows. Those that outgrow memory are added up on disk, in pieces.

Claim: rows that agree on the columns `by` end in one piece. Why: a row's bucket follows from their hash alone.
"""

import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, Concatenate, ParamSpec, TypeVar

import polars as pl

from plb_engine.execution.buckets import Buckets, refined
from plb_engine.execution.keyed import add_by_key
from plb_engine.execution.merging import merge, merge_frames
from plb_engine.execution.partition import Partition
from plb_engine.execution.runner import Data
from plb_engine.execution.sizing import Sizes, frame_bytes
from plb_engine.execution.spilling import Spill, SpillFile
from plb_sql.facts import UNIT

T = TypeVar("T")
P = ParamSpec("P")
_BUCKETS = 32
_TOTALS = "totals"
_SHORT_ROW_BYTES = 64


class PartitionedData(Data):
    """Adds up what a runner's partitions give."""

    def __init__(self, sizes: Sizes, spill: Spill) -> None:
        self._sizes, self._spill = sizes, spill

    @abstractmethod
    def results(self, task: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[T]: ...

    def total(self, task: Callable[Concatenate[Partition, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return merge(self.results(task, args, kwargs))

    def in_pieces(self, by: str, task: Callable[..., pl.DataFrame], *args: object) -> Iterable[pl.DataFrame]:
        return _merged(self.results(task, args, {}), by, self._sizes.merged_rows, self._spill)


class _OnDisk:
    def __init__(self, file: SpillFile) -> None:
        self._file = file
        weakref.finalize(self, file.remove)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        yield from (piece for _, piece in self._file.batches())


def _merged(results: Iterable[pl.DataFrame], by: str, most_rows: int, spill: Spill) -> Iterable[pl.DataFrame]:
    """At least one piece, which can be gone through again."""
    buckets = Buckets(_BUCKETS, 0, most_rows, spill)

    def put_away(totals: pl.DataFrame) -> None:
        buckets.add([(_TOTALS, totals.with_columns(totals.select(by).hash_rows().alias(UNIT)))])

    waiting: list[pl.DataFrame] = []
    most_bytes = most_rows * _SHORT_ROW_BYTES
    for frame in results:
        if len(frame):  # Fewer long keys fit, but never fewer than one partition gave.
            fitting = most_bytes * len(frame) // max(frame_bytes(frame), 1)
            most_rows = min(most_rows, max(fitting, len(frame)))
        waiting.append(frame)
        if sum(map(len, waiting)) > most_rows:
            waiting = [add_by_key(waiting)]
            if len(waiting[0]) > most_rows // 2:
                put_away(waiting[0])
                waiting = [waiting[0].clear()]
    if not buckets.overflowed:
        return [add_by_key(waiting)] if waiting[1:] else waiting
    put_away(pl.concat(waiting))
    file = spill.new_file()
    for bucket in buckets.buckets:
        for own in refined(bucket, 1, most_rows // 2, spill):
            if own.rows:
                # A batch may repeat keys, so even a lone one is added up.
                batches = chain([waiting[0].clear()], (rows.drop(UNIT) for _, rows in own.drain()))
                file.append((_TOTALS, merge_frames(batches, most_rows)))
            if own.file is not None:
                own.file.remove()
    return _OnDisk(file)
