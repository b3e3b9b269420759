"""A partition: cleaned rows that hold everything about some of the people."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl

from plb_engine.execution.grid import Ints, run_edges, sort_with_positions
from plb_sql.facts import PERIOD, UNIT
from plb_sql.query import Rows

T = TypeVar("T")
_LARGEST_REUSED_BYTES = 31 << 20
_NUMBER = "__unit_number"


@dataclass(frozen=True, eq=False)
class People:
    """Rows arranged so that person i has rows `edges[i]:edges[i + 1]`. Without edges, each row is its own unit."""

    frame: pl.DataFrame
    edges: Ints | None

    @property
    def count(self) -> int:
        return self.frame.height if self.edges is None else len(self.edges) - 1

    @cached_property
    def row_counts(self) -> Ints:
        return np.ones(self.frame.height, np.int64) if self.edges is None else np.diff(self.edges)

    def person_of_rows(self) -> Ints:
        return np.repeat(np.arange(self.count), self.row_counts)

    def evaluate(self, *exprs: pl.Expr) -> pl.DataFrame:
        """One column for each expression, row for row; constants are repeated."""
        named = {f"__value_{position}": expr for position, expr in enumerate(exprs)}
        return self.frame.lazy().with_columns(**named).select(list(named)).collect(engine="in-memory")


def arrange_by_person(frame: pl.DataFrame) -> People:
    """Bring each unit's rows together. Rows that are already arranged cost only a check."""
    if UNIT not in frame.columns:
        return People(frame, None)
    ids = _ids(frame)
    is_exact = ids.dtypes == [pl.Int64]
    order_by = (ids.to_series() if is_exact else ids.hash_rows()).to_numpy().view(np.int64)
    if np.any(order_by[1:] < order_by[:-1]):
        least = int(order_by.min())
        if int(order_by.max()) - least < 1 << 63:
            order_by, order = sort_with_positions(order_by - least, np.arange(frame.height))
        else:
            order = np.argsort(order_by)
            order_by = order_by.take(order)
        frame = frame[order]
    edges = run_edges(order_by)
    if not is_exact and len(_unit_edges(frame, ids.columns)) != len(edges):
        frame = frame.sort(ids.columns)  # Two units share a hash, and must not be bounded as one.
        edges = _unit_edges(frame, ids.columns)
    return People(frame, edges)


def _ids(frame: pl.DataFrame) -> pl.DataFrame:
    """The columns that tell units apart."""
    if _NUMBER in frame.columns and not frame[_NUMBER].has_nulls():
        return frame.select(_NUMBER)
    return frame.select(name for name in (UNIT, PERIOD) if name in frame.columns)


def _unit_edges(frame: pl.DataFrame, ids: list[str]) -> Ints:
    is_new = pl.any_horizontal(pl.col(ids).ne_missing(pl.col(ids).shift()))
    return np.append(np.flatnonzero(frame.select(is_new).to_series().to_numpy()), frame.height)


class Partition:
    """Cleaned tables, and the work that the next stage is likely to want again."""

    def __init__(self, tables: Mapping[str, pl.DataFrame]) -> None:
        # Once a block this large is freed, glibc reuses smaller ones, rather than take fresh pages for each array.
        np.empty(_LARGEST_REUSED_BYTES, np.uint8)
        self._tables = {name: arrange_by_person(frame.rechunk()) for name, frame in tables.items()}
        self._slots: dict[str, tuple[Hashable, Any]] = {}

    @property
    def tables(self) -> Mapping[str, People]:
        return self._tables

    def shelve(self, slot: str) -> None:
        """Say that the next task will want this slot, and that it holds no row numbers. In memory it is kept anyway."""

    def remember(self, slot: str, token: Hashable, compute: Callable[[], T]) -> T:
        """Keep the latest result in each slot, so that memory does not grow with the number of queries."""
        held = self._slots.get(slot)
        if held is None or held[0] != token:
            held = self._slots[slot] = (token, compute())
        result: T = held[1]
        return result

    def _numbered(self, table: People) -> pl.DataFrame:
        """Numbers spare text ids a second hashing. Tables would number people apart, so only a lone one gets them."""
        if len(self.tables) > 1 or table.edges is None or _ids(table.frame).dtypes == [pl.Int64]:
            return table.frame
        return table.frame.with_columns(pl.Series(_NUMBER, table.person_of_rows()))

    def people(self, rows: Rows) -> People:
        def build() -> People:
            # Other slots hold row numbers, and rows that are built again may come in another order.
            self._slots.clear()
            frames = {name: self._numbered(table).lazy() for name, table in self.tables.items()}
            return arrange_by_person(rows.build(frames).collect(engine="in-memory"))

        return self.remember("people", rows.identity, build)
