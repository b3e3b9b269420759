"""The map step: a shard becomes batches of cleaned rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import polars as pl

from plb_engine.dataset.cleaning import Cleaner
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
        return sum(source.size.rows for source in self._needed)

    @cached_property
    def scanner(self) -> Scanner:
        tables = {name: replace(self.sources[name].table, source=()) for name in self.columns}
        integer_units = all(self.sources[name].integer_units for name in self.columns)
        return Scanner(tables, self.columns, integer_units, self.period)

    def shards(self, max_rows: int) -> list[Shard]:
        return [shard for source in self._needed for shard in source.shards(max_rows)]

    @cached_property
    def _needed(self) -> list[Source]:
        sources = [self.sources[table] for table in self.columns]
        return sources if self.period is None else [_within(source, self.period) for source in sources]


def _within(source: Source, period: date) -> Source:
    """Without the files whose Hive folders put all their rows in other periods."""
    clean = Cleaner(replace(source.table, unit=None), (), integer_units=False, period=period, flags=False)
    names = clean.stored_columns
    folders = [
        tuple(part.constants[name] for name in names) if set(names) <= part.constants.keys() else None
        for part in source.parts
    ]

    def may_hold_rows(values: tuple[str | None, ...]) -> bool:
        row = pl.LazyFrame([values], schema=dict.fromkeys(names, pl.String), orient="row")
        return clean(row).collect().height > 0

    skipped = {values for values in set(folders) if values and not may_hold_rows(values)}
    return replace(source, parts=[p for p, values in zip(source.parts, folders, strict=True) if values not in skipped])


def rows_in(shard: Shard) -> int:
    return sum(part.reader.rows for part in shard.parts)
