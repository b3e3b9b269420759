"""What mechanisms see of the data: a function's results on every partition, added up."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Concatenate, ParamSpec, Protocol, TypeVar

import polars as pl

from plb_engine.execution.partition import Partition

T = TypeVar("T")
P = ParamSpec("P")

Progress = Callable[[str, int, int], None]
"""Told a stage's name, the pieces done and the pieces in all. For the operator only."""


class Data(Protocol):
    def total(self, task: Callable[Concatenate[Partition, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a deterministic, picklable task on each partition, and `merge` the results."""
        ...

    def in_pieces(self, by: str, task: Callable[..., pl.DataFrame], *args: object) -> Iterable[pl.DataFrame]:
        """The same for totals by key, in pieces that share no value of the columns whose names match `by`."""
        return [self.total(task, *args)]


class OnePartition(Data):
    """Cleaned tables that are all in memory."""

    def __init__(self, tables: Mapping[str, pl.DataFrame]) -> None:
        self._partition = Partition(tables)

    def total(self, task: Callable[Concatenate[Partition, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return task(self._partition, *args, **kwargs)


def reporting(results: Iterable[T], stage: str, total: int, progress: Progress) -> Iterator[T]:
    for done, result in enumerate(results, 1):
        progress(stage, done, total)
        yield result
