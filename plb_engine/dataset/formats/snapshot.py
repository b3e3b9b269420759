"""The one path for every source that comes as a stream of batches: databases, lakes, statistical files, odd Arrow.

The wanted columns are read once, into a spool. So the fingerprint, the checks and the job all see the same rows,
though the source may change meanwhile, and a connection is no longer needed by the time that anything is charged.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import polars as pl

from plb_engine.dataset.batches import gathered
from plb_engine.dataset.formats.reader import SAMPLE_ROWS
from plb_engine.dataset.formats.request import ColumnRequest
from plb_engine.dataset.formats.spool import Extent, Spool

BATCH_ROWS = 2**16
"""What adapters ask their libraries for at a time."""


@dataclass(frozen=True)
class _SpooledBatch:
    rows: int
    extents: Mapping[str, Extent]


@dataclass(frozen=True, eq=False)
class SnapshotReader:
    place: str
    columns: Sequence[tuple[str, pl.DataType]]
    """A column that was not wanted was not read, and is of type Null."""
    batches: Sequence[_SpooledBatch]
    spool: Spool
    digest: str
    """Of the rows, in any order."""

    @property
    def rows(self) -> int:
        return sum(batch.rows for batch in self.batches)

    def read(self, positions: Mapping[str, int], hints: Mapping[str, pl.DataType]) -> Iterator[pl.LazyFrame]:
        return (self._frame(batch, positions).lazy() for batch in self.batches)

    def sample(self, positions: Mapping[str, int]) -> pl.DataFrame:
        ends = [self._frame(self.batches[0], positions).head(SAMPLE_ROWS)]
        if self.rows > SAMPLE_ROWS:
            last = self._frame(self.batches[-1], positions)
            ends.append(last.tail(min(SAMPLE_ROWS, self.rows - SAMPLE_ROWS)))
        return pl.concat(ends)

    def split(self, max_rows: int) -> list[Self]:
        return [replace(self, batches=[batch]) for batch in self.batches]

    def _frame(self, batch: _SpooledBatch, positions: Mapping[str, int]) -> pl.DataFrame:
        def cells(stored: str, dtype: pl.DataType) -> pl.Series:
            if stored not in batch.extents:
                return pl.Series(dtype=dtype).clear(batch.rows)
            return self.spool.read(batch.extents[stored])

        columns = [cells(*self.columns[position]).alias(name) for name, position in positions.items()]
        return pl.DataFrame(columns) if columns else pl.DataFrame(height=batch.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker cannot reach the spool, so it is sent its own rows."""
        frames = [
            pl.DataFrame([*map(self.spool.read, each.extents.values())], height=each.rows) for each in self.batches
        ]
        return _unpickled, (self.place, self.columns, frames)


def _unpickled(place: str, columns: Sequence[tuple[str, pl.DataType]], frames: list[pl.DataFrame]) -> SnapshotReader:
    spool = Spool()
    return SnapshotReader(place, columns, [_spooled(frame, spool) for frame in frames], spool, "")


def snapshot(
    place: str, stored: Sequence[str], frames: Iterable[pl.DataFrame], request: ColumnRequest
) -> SnapshotReader:
    """`stored` names all the source's columns. `frames` hold the wanted ones, and there is at least one frame."""
    types: dict[str, pl.DataType] = {}
    batches: list[_SpooledBatch] = []
    sums = [0, 0]
    for frame in islice(gathered(iter(frames), 2 * BATCH_ROWS), None if request.columns else 1):
        types |= {name: dtype for name, dtype in frame.schema.items() if types.get(name, pl.Null) == pl.Null}
        frame = frame.drop(pl.selectors.by_dtype(pl.Null) | pl.selectors.nested())
        if frame.height or not batches:
            batches.append(_spooled(frame, request.spool))
        sums = [total + more for total, more in zip(sums, _hash_sums(frame), strict=True)]
    fields = [name for name in types if name not in stored]
    names = [*(name for name in stored if not any(each.startswith(name + ".") for each in fields)), *fields]
    columns = [(name, types.get(name, pl.Null())) for name in names]
    digest = repr((sums, sum(batch.rows for batch in batches), sorted(types.items())))
    return SnapshotReader(place, columns, batches, request.spool, digest)


def _spooled(frame: pl.DataFrame, spool: Spool) -> _SpooledBatch:
    return _SpooledBatch(frame.height, {cells.name: spool.append(cells) for cells in frame})


def _hash_sums(frame: pl.DataFrame) -> list[int]:
    if not frame.width:
        return [0, 0]
    rows = frame.select(pl.selectors.by_name(sorted(frame.columns)))
    return [int(rows.hash_rows(seed).cast(pl.Int128).sum()) for seed in (1, 2)]
