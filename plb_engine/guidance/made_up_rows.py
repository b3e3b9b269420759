"""Tables drawn from a dataset file alone. No private source is opened, so they say nothing about anyone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plb_engine.dataset.catalog import sql_tables
from plb_engine.dataset.spec import ColumnSpec, CsvOptions, DatasetSpec, TableSpec
from plb_engine.dataset.via import ancestry, linked_tables, parent_keys
from plb_sql.facts import Facts, Kind, Scalar, Table

_USUAL_ROWS_EACH = 5
_ROWS_AN_OPEN_KEY = 20
_NUMBERS = (0, 100)
_MOST_VARIATION = 100


@dataclass(frozen=True)
class Typical:
    """The size of a number that is skewed, as weights and incomes are."""

    mean: float
    deviation: float | None = None
    is_guess: bool = False

    def __str__(self) -> str:
        return " +/- ".join(f"{each:,.10g}" for each in (self.mean, self.deviation) if each is not None)


@dataclass(frozen=True)
class Habits:
    """What a dataset file cannot say about people, though errors depend on it."""

    loyalty: float = 0.5
    """The share of a person's rows that repeat their own value."""
    is_even: bool = False
    """Whether all have the same number of rows, give or take one. Otherwise some have many more than others."""
    typical: Mapping[str, Typical] = field(default_factory=dict)
    """Numbers that are not spread evenly."""
    variation: float = 1.3
    """The standard deviation of such a number over its mean, if that is not given."""


USUAL_HABITS = Habits()


def usual_people(spec: DatasetSpec, rows: int) -> int:
    """How many people to assume behind so many rows, if nobody says."""
    if spec.main.unit is None:
        return rows
    limit = spec.main.max_rows
    return max(round(rows / (_USUAL_ROWS_EACH if limit is None else min(_USUAL_ROWS_EACH, (limit + 1) / 2))), 1)


def with_made_up_rows(
    spec: DatasetSpec, rows: int, *, people: int | None = None, year: int | None = None, habits: Habits = USUAL_HABITS
) -> DatasetSpec:
    """The same dataset, with a frame of about `rows` made-up rows as each private table's source.

    The tables are about the same `people`. Values are spread evenly over their bounds or lists, and open keys have a
    long tail. Numbers without bounds lie between 0 and 100, and dates without bounds in `year`, by default this one.
    """
    maker = _Maker(habits, _public_values(spec), year or date.today().year)
    people = people or usual_people(spec, rows)
    tables = {name: each if each.public else maker.table(each, rows, people) for name, each in spec.tables.items()}
    frames = {name: source for name in linked_tables(tables) if isinstance(source := tables[name].source, pl.DataFrame)}
    tables |= {name: replace(tables[name], source=rows) for name, rows in linked(tables, frames, 0).items()}
    return replace(spec, tables=tables)


def linked(tables: Mapping[str, TableSpec], frames: Mapping[str, pl.DataFrame], first: int) -> dict[str, pl.DataFrame]:
    """The frames with keys that count up from `first`, and with a parent for every row of a table with `via`."""
    frames = dict(frames)
    for name in sorted(linked_tables(tables), key=lambda name: len(ancestry(tables, name))):
        table, rows, keys = tables[name], frames[name], parent_keys(tables, name)
        if via := table.via:
            parents = frames[via.table][via.key]
            rows = rows.with_columns(
                parents.gather(np.arange(rows.height) * len(parents) // rows.height).alias(via.column)
            )
        owner = via.column if via else table.unit
        rows = rows.unique(owner, keep="first", maintain_order=True) if owner in keys else rows
        numbers = pl.int_range(first, first + rows.height)
        frames[name] = rows.with_columns(
            numbers.cast(table.columns[key].facts.dtype).alias(key) for key in keys - {owner}
        )
    return frames


def _public_values(spec: DatasetSpec) -> dict[tuple[str, Kind], pl.Series]:
    """A column named like one of a lookup table takes its values, so that a join finds rows."""
    return {
        (column.name, table.columns[column.name].kind): column.drop_nulls().unique(maintain_order=True)
        for table in map(Table.opened, sql_tables(spec).values())
        if table.public_rows is not None
        for column in table.public_rows
        if column.count()
    }


class _Maker:
    def __init__(self, habits: Habits, lookups: Mapping[tuple[str, Kind], pl.Series], year: int) -> None:
        self._random, self._habits, self._lookups, self._year = np.random.default_rng(0), habits, lookups, year

    def table(self, table: TableSpec, rows: int, people: int) -> TableSpec:
        counts = self._row_counts(rows, people, table.max_rows) if table.unit else np.ones(rows, np.int64)
        person = np.repeat(np.arange(len(counts)), counts)
        first_row = (np.cumsum(counts) - counts)[person]
        cells = {}
        for name, column in table.columns.items():
            keeps = self._random.random(len(person)) < self._habits.loyalty
            cells[name] = self._values(column, len(person)).gather(np.where(keeps, first_row, np.arange(len(person))))
        if table.unit:
            cells[table.unit] = pl.Series(person + 1)
        return replace(table, source=pl.DataFrame(cells), csv=CsvOptions())

    def _row_counts(self, rows: int, people: int, limit: int | None) -> NDArray[np.int64]:
        """Everyone has a row, and the other rows go to people evenly or by geometric luck, up to the limit."""
        counts, limit = np.ones(min(people, rows), np.int64), limit or rows
        if self._habits.is_even:
            return np.minimum(np.diff(np.arange(len(counts) + 1) * rows // len(counts)), limit)
        luck = self._random.exponential(size=len(counts))
        while (spare := rows - counts.sum()) and (room := luck * (counts < limit)).any():
            counts = np.minimum(counts + self._random.multinomial(spare, room / room.sum()), limit)
        return counts

    def _values(self, column: ColumnSpec, size: int) -> pl.Series:
        facts = column.facts
        if facts.kind is Kind.CATEGORY:
            return self._among(pl.Series(facts.labels, dtype=facts.dtype), size)
        if facts.bounds is None and (column.name, facts.kind) in self._lookups:
            return self._among(self._lookups[column.name, facts.kind], size)
        if facts.kind is Kind.BOOL:
            return self._among(pl.Series([False, True]), size)
        if facts.kind is Kind.TEXT:
            ranks = (size / _ROWS_AN_OPEN_KEY + 2) ** self._random.random(size)
            return "made-up " + pl.Series(ranks.astype(np.int64)).cast(pl.String)
        low, high = pl.Series(self._bounds(facts), dtype=facts.dtype).to_physical()
        if usual := self._habits.typical.get(column.name):
            variation = self._habits.variation if usual.deviation is None else usual.deviation / usual.mean
            skew = math.sqrt(2 * math.log(math.hypot(1, min(variation, _MOST_VARIATION))))
            skewed = pl.Series(usual.mean * self._random.lognormal(-(skew**2) / 2, skew, size))
            skewed = skewed.clip(low, high) if facts.bounds else skewed
            return skewed if facts.kind is Kind.FLOAT else skewed.round().cast(pl.Int64, strict=False)
        if facts.kind is Kind.FLOAT:
            return pl.Series(self._random.uniform(low, high, size))
        return pl.Series(self._random.integers(low, high, size, endpoint=True)).cast(facts.dtype)

    def _among(self, values: pl.Series, size: int) -> pl.Series:
        return values.gather(self._random.integers(len(values), size=size))

    def _bounds(self, facts: Facts) -> tuple[Scalar, Scalar]:
        start, end = datetime(self._year, 1, 1), datetime(self._year, 12, 31)
        calendar = {Kind.DATE: (start.date(), end.date()), Kind.TIMESTAMP: (start, end)}
        return facts.bounds or calendar.get(facts.kind, _NUMBERS)
