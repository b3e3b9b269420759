"""A job's period, brought down to the readers. Only rows that cleaning would drop are left unread."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import polars as pl

from plb_engine.dataset.cleaning import Cleaner
from plb_engine.dataset.formats.columnar import ParquetReader
from plb_engine.dataset.parts import Part
from plb_engine.dataset.sources import Shard, Source
from plb_engine.dataset.spec import TableSpec
from plb_sql.facts import Kind

_WORTH_A_SEARCH = 3_000_000
"""The rows from which skipping some repays trying every date."""


def shards_within(source: Source, period: date, max_rows: int) -> list[Shard]:
    """Hive folders of other periods are left out, and Parquet is told which dates to look for."""
    table = replace(source.table, unit=None)
    names = _cleaner(table, (), period).stored_columns
    kept = replace(source, parts=_in_period_folders(source.parts, table, names, period))
    shards = kept.shards(max_rows)
    is_by_date = len(names) == 1 and table.columns[names[0]].facts.kind is Kind.DATE
    if not is_by_date or kept.size.rows < _WORTH_A_SEARCH or not (days := _first_and_last(table, names[0], period)):
        return shards
    return [replace(shard, parts=[_between(part, names[0], *days) for part in shard.parts]) for shard in shards]


def _cleaner(table: TableSpec, columns: Sequence[str], period: date) -> Cleaner:
    return Cleaner(table, columns, integer_units=False, period=period, flags=False)


def _in_period_folders(parts: Sequence[Part], table: TableSpec, names: list[str], period: date) -> list[Part]:
    clean = _cleaner(table, (), period)

    def may_hold_rows(values: tuple[str | None, ...]) -> bool:
        row = pl.LazyFrame([values], schema=dict.fromkeys(names, pl.String), orient="row")
        return clean(row).collect().height > 0

    folders = [tuple(part.constants[name] for name in names if name in part.constants) for part in parts]
    skipped = {values for values in set(folders) if 0 < len(values) == len(names) and not may_hold_rows(values)}
    return [part for part, values in zip(parts, folders, strict=True) if values not in skipped]


def _first_and_last(table: TableSpec, name: str, period: date) -> tuple[date, date] | None:
    """`per` may be any expression, so every readable date is tried. None if unreadable ones belong to the period."""
    every_day = pl.date_range(date.min, date.max, eager=True).extend_constant(None, 1).alias(name)
    days = _cleaner(table, [name], period)(every_day.to_frame().lazy()).collect().to_series().sort()
    return None if days.is_empty() or days.has_nulls() else (days[0], days[-1])


def _between(part: Part, name: str, first: date, last: date) -> Part:
    reader = part.reader
    if not isinstance(reader, ParquetReader) or part.dtype(name) != pl.Date:
        return part
    rows = reader.frame.filter(pl.nth(part.positions[name]).is_between(first, last))
    return replace(part, reader=replace(reader, frame=rows, length=reader.rows))
