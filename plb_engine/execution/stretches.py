"""A table that comes in order of its cleaned units need not be shuffled.

Claim: all of a unit's rows end in one bucket. Why: only the units strictly between a sorted batch's first and last stay
apart. They stay so only if every batch was sorted and no two ranges overlap but at their ends, and then no other batch
has them. All other rows are split by hash, as ever. This is judged on the rows that were read, never on a file's word.
"""

from itertools import pairwise
from typing import Any

import polars as pl

from plb_engine.execution.buckets import Bucket, Buckets
from plb_engine.execution.spilling import Spill
from plb_sql.facts import UNIT


class Stretches(Buckets):
    """Call `settle` when all rows have been added."""

    def __init__(self, count: int, depth: int, slice_rows: int, spill: Spill | None = None, room: int = 0) -> None:
        super().__init__(count, depth, slice_rows, spill, room)
        self._ranges: list[tuple[Any, Any]] = []
        self._insides: list[Bucket] = []
        self._is_in_order = count > 1

    def _split(self, frame: pl.DataFrame) -> list[tuple[Bucket, pl.DataFrame]]:
        units = frame.get_column(UNIT, default=None)
        # `is_sorted` would believe a flag that a file or a caller has set.
        if units is None or not (self._is_in_order and (units[:-1] <= units[1:]).all()):
            self._is_in_order = False
            return super()._split(frame)
        if frame.is_empty():
            return []
        starts, inside = (units[:-1] != units[1:]).arg_true() + 1, Bucket()
        with self._lock:
            self._ranges.append((units[0], units[-1]))
            self._insides.append(inside)
        if len(starts) < 2:
            return super()._split(frame)
        ends = pl.concat([frame[: starts[0]], frame[starts[-1] :]])
        return [(inside, frame[starts[0] : starts[-1]]), *super()._split(ends)]

    def settle(self) -> None:
        if self._is_in_order and all(last <= first for (_, last), (first, _) in pairwise(sorted(self._ranges))):
            self.buckets += self._insides
            return
        for inside in self._insides:
            for table, frame in inside.drain():
                for bucket, piece in super()._split(frame):
                    self._put(bucket, (table, piece), self._spill if self.overflowed else None)
            if inside.file is not None:
                inside.file.remove()
