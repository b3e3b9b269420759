"""The map step: a shard becomes batches of cleaned rows."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from plb_engine.dataset.cleaning import Cleaner
from plb_engine.dataset.pruning import is_ruled_out, without_other_folders
from plb_engine.dataset.selection import EVERYTHING, Selection
from plb_engine.dataset.sources import Shard, Source, reading, scan
from plb_engine.dataset.spec import TableSpec
from plb_engine.dataset.via import ancestry
from plb_engine.execution.footprint import Footprint
from plb_engine.execution.grid import Ints
from plb_engine.execution.narrowing import compacted, narrowed
from plb_engine.execution.sizing import COPIES_OF_TOTALS, VIEW_BYTES, Sizes
from plb_engine.execution.streaming import MOST_FLAGS, Foreseen, total_batches

Batch = tuple[str, pl.DataFrame]
"""A table's name, and some of its cleaned rows."""

_COPIES_OF_TEXT = 2
"""Cleaning copies text more often than numbers."""


@dataclass(frozen=True, eq=False)
class Scanner:
    """Cleans shards alike in any process. It holds no rows."""

    tables: Mapping[str, TableSpec]
    columns: Mapping[str, frozenset[str]]
    integer_units: bool
    selections: Mapping[str, Selection]
    roots: Mapping[str, TableSpec] = field(default_factory=dict)
    """For each table with `via`, the one that names the person."""

    def batches(self, shard: Shard, max_rows: int) -> Iterator[Batch]:
        """For rows that will be kept."""
        selection = self.selections[shard.table.name]
        for name, rows in self.cleaned(shard, max_rows):
            yield name, narrowed(compacted(rows) if selection.tests or selection.periods else rows)

    def total(self, shards: Iterable[Shard], sizes: Sizes, foreseen: Foreseen) -> tuple[Ints, ...]:
        batches = (batch for shard in shards for batch in self.cleaned(shard, sizes.shard_rows))
        slices = ((name, piece) for name, rows in batches for piece in rows.iter_slices(sizes.partition_rows))
        return total_batches(slices, self.empty, foreseen)

    def cleaned(self, shard: Shard, max_rows: int) -> Iterator[Batch]:
        name = shard.table.name
        columns, selection = sorted(self.columns[name]), self.selections[name]
        is_oversized = rows_in(shard) > 2 * max_rows
        with reading(shard.table.place):
            if is_ruled_out(shard, selection):
                return
            for rows in scan(shard, columns, integer_units=self.integer_units, selection=selection):
                if is_oversized:
                    yield from ((name, batch) for batch in rows.collect_batches(chunk_size=max_rows))
                else:
                    yield name, rows.collect(engine="streaming")

    @cached_property
    def empty(self) -> dict[str, pl.DataFrame]:
        """Each table with no rows."""
        schemas = {name: self._schema(table, self.columns[name], name) for name, table in self.tables.items()}
        inherited = {name: self._schema(root, (), name) for name, root in self.roots.items()}
        return {name: pl.DataFrame(schema={**own, **inherited.get(name, {})}) for name, own in schemas.items()}

    def _schema(self, table: TableSpec, columns: Collection[str], name: str) -> pl.Schema:
        selection = Selection(period=self.selections[name].period)
        clean = Cleaner(table, columns, integer_units=self.integer_units, selection=selection, flags=True)
        return clean(pl.LazyFrame(schema=dict.fromkeys(clean.stored_columns, pl.String))).collect_schema()

    @property
    def has_people(self) -> bool:
        return any(table.has_people for table in self.tables.values())


@dataclass(frozen=True, eq=False)
class Reading:
    """Which columns and rows of which tables a job needs."""

    sources: Mapping[str, Source]
    columns: Mapping[str, frozenset[str]]
    selections: Mapping[str, Selection] = field(default_factory=dict)
    foreseen: Foreseen | None = None
    """Set if it holds all that the job will ask for."""
    footprint: Footprint = field(default_factory=Footprint)

    def streamed(self, sizes: Sizes) -> Foreseen | None:
        """What to total as the rows are read, if they need not be kept, and every thread has room for the totals."""
        if self.foreseen is None or self.scanner.has_people:
            return None
        fits = self.foreseen.bytes * COPIES_OF_TOTALS * sizes.threads <= sizes.room
        return self.foreseen if fits and all(len(own) <= MOST_FLAGS for own in self.foreseen.flags.values()) else None

    def sizes(self, memory: int, threads: int) -> Sizes:
        return Sizes.within(memory, self._row_bytes, threads, self.footprint)

    @cached_property
    def _row_bytes(self) -> int:
        """A guess at the widest table's cleaned row."""
        return max(
            sum(VIEW_BYTES if each == pl.String else 8 if each.is_numeric() else 2 for each in empty.dtypes)
            + _COPIES_OF_TEXT * self.sources[name].text_bytes(self.columns[name])
            for name, empty in self.scanner.empty.items()
        )

    @property
    def rows(self) -> int:
        return sum(self.sources[table].rows for table in self.columns)

    @cached_property
    def scanner(self) -> Scanner:
        every = {name: replace(source.table, source=()) for name, source in self.sources.items()}
        tables = {name: every[name] for name in self.columns}
        roots = {name: ancestry(every, name)[0] for name, table in every.items() if table.via}
        integer_units = all(self.sources[roots.get(name, every[name]).name].integer_units for name in {*tables, *roots})
        selections = {name: self.selections.get(name, EVERYTHING) for name in self.columns}
        return Scanner(tables, self.columns, integer_units, selections, {n: roots[n] for n in tables if n in roots})

    def shards(self, max_rows: int) -> list[Shard]:
        """Of the tables that name their units. The others are read through `foreign_keys`."""
        own = {name: each for name, each in self.scanner.selections.items() if name not in self.scanner.roots}
        sources = [without_other_folders(self.sources[name], each) for name, each in own.items()]
        return [shard for source in sources for shard in source.shards(max_rows)]


def rows_in(shard: Shard) -> int:
    return sum(part.reader.rows for part in shard.parts)


def file_sizes(shards: Sequence[Shard]) -> dict[str, int]:
    places = (part.reader.place for shard in shards for part in shard.parts if part.reader.place != shard.table.place)
    return {place: os.path.getsize(place) for place in places if os.path.isfile(place)}
