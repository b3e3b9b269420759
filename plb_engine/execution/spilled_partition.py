"""A partition that lives on disk, and comes into memory for one task at a time."""

import pickle
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

from plb_engine.execution.buckets import frames_of
from plb_engine.execution.partition import Partition
from plb_engine.execution.people import People
from plb_engine.execution.pickling import FramePickler
from plb_engine.execution.spilling import SpillFile

T = TypeVar("T")


class Spilled:
    """The rows, with their people already numbered; and the one piece of work that the latest task shelved."""

    def __init__(self, partition: Partition, rows: int, file: SpillFile, shelf: SpillFile) -> None:
        self.rows, self.file, self.shelf = rows, file, shelf
        self.shelved: tuple[str, Hashable] | None = None
        for batch in frames_of(partition).items():
            file.append(batch)

    def run(self, task: Callable[[Partition], T]) -> T:
        return task(_OnDemand(self))


class _OnDemand(Partition):
    """It reads the rows only if the shelf does not hold what the task needs."""

    def __init__(self, spilled: Spilled) -> None:
        super().__init__({})
        self._spilled = spilled

    @property
    def tables(self) -> Mapping[str, People]:
        self._tables = self._tables or dict(Partition(dict(self._spilled.file.mapped())).tables)
        return self._tables

    def shelve(self, slot: str) -> None:
        token, work = self._slots[slot]
        if self._spilled.shelved != (slot, token):
            with self._spilled.shelf.opened() as file:
                FramePickler(file, 5).dump(work)
            self._spilled.shelved = slot, token

    def remember(self, slot: str, token: Hashable, compute: Callable[[], T]) -> T:
        def take_from_shelf() -> T:
            with self._spilled.shelf.opened() as file:
                work: T = pickle.load(file)  # Written by this job, in its owner-only folder.
            return work

        return super().remember(slot, token, take_from_shelf if self._spilled.shelved == (slot, token) else compute)
