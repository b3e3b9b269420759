"""A table's rows: opened and checked once, cut into shards, and scanned as cleaned frames."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import polars as pl
import psutil

from plb_engine.dataset.batches import gathered, read_ahead
from plb_engine.dataset.cells.numbers import fits_int64
from plb_engine.dataset.cleaning import Cleaner, unreadable_column
from plb_engine.dataset.corrections import was_misread
from plb_engine.dataset.failures import reading
from plb_engine.dataset.fingerprint import fingerprint
from plb_engine.dataset.formats.columnar import ColumnarReader
from plb_engine.dataset.formats.snapshot import SnapshotReader
from plb_engine.dataset.odd_files import evenly_spaced
from plb_engine.dataset.parts import SourcePart, fewest_parts, open_parts
from plb_engine.dataset.sample_check import check_sample
from plb_engine.dataset.selection import EVERYTHING, Selection
from plb_engine.dataset.spec import TableSpec
from plb_engine.dataset.stray_rows import checked_to_the_end
from plb_sql.facts import Kind

__all__ = ["Shard", "Source", "open_source", "reading", "scan", "unreadable_column"]

_FILES_A_SHARD = 250


@dataclass(frozen=True, eq=False)
class Shard:
    """Some of a table's rows. It can be pickled, and holds paths rather than rows unless they are only in memory."""

    table: TableSpec
    parts: Sequence[SourcePart]


@dataclass(frozen=True, eq=False)
class Source:
    table: TableSpec
    parts: Sequence[SourcePart]
    held_bytes: int = 0
    """The memory that a database's or a lake's library took, and that the process keeps."""

    @property
    def integer_units(self) -> bool:
        """Whether every file stores the unit as integers that fit Int64."""
        unit = self.table.unit
        return unit is not None and all(fits_int64(part.dtype(unit)) for part in self.parts)

    @cached_property
    def rows(self) -> int:
        """An estimate for the operator's side only: it is not private."""
        with reading(self.table.place):
            return sum(part.reader.rows for part in self.parts)

    def text_bytes(self, columns: Collection[str]) -> int:
        """The usual length of the open text in a row's unit and `columns`, from a sample. It is not private either."""
        texts = [name for name in columns if self.table.columns[name].facts.kind is Kind.TEXT]
        longest = 0
        for part in self._sampled:
            if names := [name for name in {self.table.unit, *texts} if name and part.dtype(name) == pl.String]:
                lengths = part.sample(names).select(pl.all().str.len_bytes().fill_null(0).mean().fill_null(0))
                longest = max(longest, int(sum(lengths.row(0))))
        return longest

    @property
    def _sampled(self) -> list[SourcePart]:
        return [self.parts[position] for position in evenly_spaced(len(self.parts))]

    def fingerprint(self, digests: Mapping[str, str] | None = None) -> str:
        """A hash of the content, whatever the files' names, order and times. It must never be exported."""
        with reading(self.table.place):
            is_corrected = was_misread(self.table, self._sampled)
        return fingerprint(self.table, self.parts, digests or {}) + "'" * is_corrected

    def whole(self) -> list[Shard]:
        return [self._shard(self.parts)]

    def shards(self, max_rows: int) -> list[Shard]:
        """Shards of about `max_rows` rows at most. One that cannot be split is still scanned in bounded batches."""
        groups: list[list[SourcePart]] = [[]]
        rows = 0
        for piece in (piece for part in self.parts for piece in part.split(max_rows)):
            if groups[-1] and (rows + piece.reader.rows > max_rows or len(groups[-1]) == _FILES_A_SHARD):
                groups.append([])
                rows = 0
            groups[-1].append(piece)
            rows += piece.reader.rows
        return [self._shard(group) for group in groups]

    def _shard(self, parts: Sequence[SourcePart]) -> Shard:
        return Shard(replace(self.table, source=()), parts)


def open_source(table: TableSpec, undeclared: Collection[str] = ()) -> Source:
    """Find the files and their columns, and refuse a source that would be misread."""
    before = psutil.Process().memory_info().rss
    parts = open_parts(table, list(dict.fromkeys([*table.stored_columns, *undeclared])))
    has_snapshot = any(isinstance(part.reader, SnapshotReader) for part in parts)
    held = max(psutil.Process().memory_info().rss - before, 0) if has_snapshot else 0
    if table.paired_from:
        return Source(table, parts)
    with reading(table.place):
        check_sample(table, parts)
    return Source(table, [checked_to_the_end(table, part) for part in parts], held)


def scan(
    shard: Shard,
    columns: Collection[str],
    *,
    integer_units: bool,
    selection: Selection = EVERYTHING,
    flags: bool = True,
) -> Iterator[pl.LazyFrame]:
    """A shard's cleaned rows, in at least one frame. Collect each inside `reading`.

    The frames hold `columns`, UNIT if the table has one, PERIOD if it has `per` and no period is selected, and with
    `flags` an `unreadable_column` for each number, date and boolean column. Rows with no unit or period are left out.
    """
    clean = Cleaner(shard.table, columns, integer_units=integer_units, selection=selection, flags=flags)
    names, hints = clean.stored_columns, _hints(shard.table)
    lazy = [part for part in shard.parts if isinstance(part.reader, ColumnarReader)]
    with reading(shard.table.place):
        stored = [rows for part in fewest_parts(lazy) for rows in part.read(names, hints)]
        frames = [clean(pl.concat(alike)) for _, alike in groupby(stored, key=pl.LazyFrame.collect_schema)]
    if frames:
        yield pl.concat(frames)
    streamed = [part for part in shard.parts if not isinstance(part.reader, ColumnarReader)]
    if streamed:
        batches = (rows.collect() for part in streamed for rows in part.read(names, hints))
        for rows in read_ahead(gathered(batches)):
            yield clean(rows.lazy())


def _hints(table: TableSpec) -> dict[str, pl.DataType]:
    """The columns that a reader may type itself, because it would come to the same values."""
    kinds = {Kind.CATEGORY, Kind.INT} | (set() if table.csv.decimal == "," else {Kind.FLOAT})
    return {
        name: column.facts.dtype
        for name, column in table.columns.items()
        if column.facts.kind in kinds and name != table.unit and not column.missing
    }
