"""The map step: a shard becomes batches of cleaned rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import polars as pl

from plb_engine.dataset.cleaning import Cleaner
from plb_engine.dataset.pruning import shards_within
from plb_engine.dataset.sources import Shard, Source, reading, scan
from plb_engine.dataset.spec import TableSpec

Batch = tuple[str, pl.DataFrame]
"""A table's name, and some of its cleaned rows."""

_TEXT_BYTES = 32


@dataclass(frozen=True, eq=False)
class Scanner:
    """Cleans shards alike in any process. It holds no rows."""

    tables: Mapping[str, TableSpec]
    columns: Mapping[str, frozenset[str]]
    integer_units: bool
    period: date | None

    def batches(self, shard: Shard, max_rows: int) -> Iterator[Batch]:
        name = shard.table.name
        is_oversized = rows_in(shard) > 2 * max_rows
        with reading(shard.table.place):
            for rows in scan(shard, sorted(self.columns[name]), integer_units=self.integer_units, period=self.period):
                if is_oversized:
                    yield from ((name, batch) for batch in rows.collect_batches(chunk_size=max_rows))
                else:
                    yield name, rows.collect(engine="streaming")

    @cached_property
    def empty(self) -> dict[str, pl.DataFrame]:
        """Each table with no rows."""
        frames = {}
        for name, table in self.tables.items():
            clean = Cleaner(table, self.columns[name], integer_units=self.integer_units, period=self.period, flags=True)
            stored = pl.LazyFrame(schema=dict.fromkeys(clean.stored_columns, pl.String))
            frames[name] = pl.DataFrame(schema=clean(stored).collect_schema())
        return frames

    @property
    def row_bytes(self) -> int:
        """A guess at the widest table's cleaned row."""
        tables = self.empty.values()
        return max(sum(_TEXT_BYTES if t == pl.String else 8 if t.is_numeric() else 2 for t in f.dtypes) for f in tables)


@dataclass(frozen=True, eq=False)
class Reading:
    """Which columns of which tables a job needs."""

    sources: Mapping[str, Source]
    columns: Mapping[str, frozenset[str]]
    period: date | None = None

    @property
    def rows(self) -> int:
        return sum(self.sources[table].size.rows for table in self.columns)

    @cached_property
    def scanner(self) -> Scanner:
        tables = {name: replace(self.sources[name].table, source=()) for name in self.columns}
        integer_units = all(self.sources[name].integer_units for name in self.columns)
        return Scanner(tables, self.columns, integer_units, self.period)

    def shards(self, max_rows: int) -> list[Shard]:
        sources = [self.sources[table] for table in self.columns]
        if self.period is None:
            return [shard for source in sources for shard in source.shards(max_rows)]
        return [shard for source in sources for shard in shards_within(source, self.period, max_rows)]


def rows_in(shard: Shard) -> int:
    return sum(part.reader.rows for part in shard.parts)
