"""A job's filters and period, brought down to the readers. Only rows that cleaning would drop are left unread."""

from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import replace

import polars as pl

from plb_engine.dataset.cleaning import Cleaner
from plb_engine.dataset.formats.columnar import ColumnarReader, LazyReader
from plb_engine.dataset.formats.delimited import DelimitedReader
from plb_engine.dataset.formats.json_lines import JsonReader
from plb_engine.dataset.parts import SourcePart
from plb_engine.dataset.selection import Selection
from plb_engine.dataset.sources import Shard, Source, scan
from plb_engine.dataset.spec import TableSpec

_POSITION = "__position"


def without_other_folders(source: Source, selection: Selection) -> Source:
    """Leave out the files whose Hive folders rule out all their rows.

    Text is checked as it is read, and a refusal must not depend on the SQL. So what only `WHERE` rules out is read too.
    """
    kept = _passing(source, selection)
    if len(kept) < len(source.parts) and selection.tests:
        for part in sorted(
            set(_passing(source, Selection(period=selection.period, among=selection.among))) - set(kept), key=_place
        ):
            if isinstance(part.reader, DelimitedReader | JsonReader):
                deque(part.read([], {}), maxlen=0)
    return replace(source, parts=kept)


def _place(part: SourcePart) -> str:
    return part.reader.place


def _passing(source: Source, selection: Selection) -> list[SourcePart]:
    alike: dict[tuple[str, ...], list[SourcePart]] = defaultdict(list)
    for part in source.parts:
        alike[tuple(part.constants)].append(part)
    kept = []
    for names, parts in alike.items():
        clean = _judge(*_judged_by(source.table, selection, names))
        if clean.stored_columns:
            folders = pl.LazyFrame([dict(part.constants) for part in parts], dict.fromkeys(names, pl.String))
            passing = clean(folders.with_row_index(_POSITION), carried=[_POSITION]).collect()[_POSITION]
            parts = [parts[position] for position in passing]
        kept += parts
    return kept


def is_ruled_out(shard: Shard, selection: Selection) -> bool:
    """Where columns are stored apart, those that decide are read alone, and only until a row passes."""
    table, selection = _judged_by(shard.table, selection, shard.table.columns)
    readers = [part.reader for part in shard.parts]
    if not readers or not all(
        isinstance(each, ColumnarReader) and not isinstance(each, LazyReader) for each in readers
    ):
        return False
    if not selection.tests and not table.per:
        return False
    (rows,) = scan(replace(shard, table=table), (), integer_units=False, selection=selection, flags=False)
    return rows.head(1).collect(engine="streaming").height == 0


def _judged_by(table: TableSpec, selection: Selection, names: Collection[str]) -> tuple[TableSpec, Selection]:
    """The table without its unit, and what can be told of the selection from some of its columns."""
    table = replace(table, unit=None)
    has_period = selection.periods is not None and set(_judge(table, Selection()).stored_columns).issubset(names)
    return table if has_period else replace(table, per=None), selection.judged_by(names)


def _judge(table: TableSpec, selection: Selection) -> Cleaner:
    return Cleaner(table, (), integer_units=False, selection=selection, flags=False)
