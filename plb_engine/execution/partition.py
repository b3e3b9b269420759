"""A partition: cleaned rows that hold everything about some of the people."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import polars as pl

from plb_engine.errors import EngineBug
from plb_engine.execution.narrowing import widened
from plb_engine.execution.people import PERSON, People, numbered
from plb_sql.facts import PERIOD, UNIT
from plb_sql.query import Rows

T = TypeVar("T")


class Partition:
    """Cleaned tables, and the work that the next stage is likely to want again."""

    def __init__(self, tables: Mapping[str, pl.DataFrame]) -> None:
        self._tables = {name: numbered(frame) for name, frame in tables.items()}
        self._slots: dict[str, tuple[Hashable, Any]] = {}

    @property
    def tables(self) -> Mapping[str, People]:
        return self._tables

    @property
    def rows_are_units(self) -> bool:
        return all(table.are_rows for table in self.tables.values())

    def shelve(self, slot: str) -> None:
        """Say that the next task will want this slot, and that it holds no row numbers. In memory it is kept anyway."""

    def remember(self, slot: str, token: Hashable, compute: Callable[[], T]) -> T:
        """Keep the latest result in each slot, so that memory does not grow with the number of queries."""
        held = self._slots.get(slot)
        if held is None or held[0] != token:
            held = self._slots[slot] = (token, compute())
        result: T = held[1]
        return result

    def people(self, rows: Rows) -> People:
        def build() -> People:
            # Other slots hold row numbers, and rows that are built again may come in another order.
            self._slots.clear()
            frames = {name: widened(table.frame) for name, table in self.tables.items()}
            # Each table numbers people in its own way, so only a lone table's numbers may pass through the query.
            if len(rows.reads) > 1:
                frames = {name: frame.drop(PERSON, strict=False) for name, frame in frames.items()}
            built = rows.build(frames)
            whole = [self.tables[name] for name in rows.reads if built is frames[name]]
            if whole:
                return whole[0]
            self._require_owners(rows, built)
            return numbered(built.collect(engine="in-memory"))

        return self.remember("people", rows.identity, build)

    def _require_owners(self, rows: Rows, built: pl.LazyFrame) -> None:
        """Rows that lost their ids would pass for a unit each. This looks at schemas alone."""
        ids = {name for table in self.tables.values() for name in (UNIT, PERIOD) if name in table.frame.columns}
        if not ids.issubset(built.collect_schema()) or (self.rows_are_units and rows.max_rows != 1):
            raise EngineBug("A query's rows do not say whose they are.")
