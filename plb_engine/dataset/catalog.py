"""A dataset's tables as SQL sees them."""

from dataclasses import replace
from datetime import date
from functools import cache, partial

import polars as pl

from plb_engine.dataset.expressions import sql_table
from plb_engine.dataset.failures import reading
from plb_engine.dataset.headers import header_key
from plb_engine.dataset.parts import open_readers
from plb_engine.dataset.sources import open_source, scan
from plb_engine.dataset.spec import DatabaseTable, DatasetSpec, TableSpec
from plb_engine.dataset.via import ancestry, key_family, parent_keys
from plb_engine.errors import InputError
from plb_sql.facts import UNIT, Table


def sql_tables(
    spec: DatasetSpec, *, period: date | None = None, read: dict[str, str] | None = None
) -> dict[str, Table]:
    """Every table by name. A public table is read and cleaned when it is first used; no private row is.

    `read` is given the fingerprint of each public table as it is read.
    """
    return {
        name: replace(
            _with_keys(spec, table, period),
            per=None if period else table.per,
            given=f"({table.per}\n) = DATE '{period}'" if period and table.per else None,
            public_rows=pl.DataFrame() if table.public else None,
            read_rows=cache(partial(_public_rows, table, {} if read is None else read)) if table.public else None,
            has_zone=cache(partial(_has_zone, table)),
        )
        for name, table in spec.tables.items()
    }


def _with_keys(spec: DatasetSpec, table: TableSpec, period: date | None) -> Table:
    via, unique, root = table.via, parent_keys(spec.tables, table.name), ancestry(spec.tables, table.name)[0]
    keys = {name: key_family(spec.tables, table.name, name) for name in unique.union([via.column] if via else ())}
    own = {name: name.lower() for name, column in table.columns.items() if column.within_unit and table.has_people}
    keyed = replace(sql_table(table), keys={**own, **keys}, unique=unique)
    if via is None:
        return keyed
    unit = via.column if keys[via.column] == (root.name, root.unit) else UNIT
    return replace(keyed, unit=unit, inherits_period=bool(root.per) and period is None)


def _has_zone(table: TableSpec, column: str) -> bool | None:
    """A stored type is as public as a column's name. What text holds is not, unless `format` says."""
    # A database copies every column that it is asked for, while a file's header is found by all the declared names.
    wanted = [column] if isinstance(table.source, DatabaseTable) else table.stored_columns
    try:
        readers = open_readers(table, wanted)
    except InputError as error:
        why = f"The direction of AT TIME ZONE depends on how `{column}` is stored, which only the source can say."
        fix = f"Cast it to TIMESTAMPTZ or TIMESTAMP, and a plan or a rehearsal needs no source. Otherwise: {error.fix}"
        raise InputError(f"{why} {error.reason}", place=error.place, fix=fix, code=error.code) from None
    keys, pattern = set(map(header_key, table.names_of(column))), table.columns[column].format
    declared = None if pattern is None else pattern.startswith("unix") or "%z" in pattern
    types = [dtype for reader, _ in readers for name, dtype in reader.columns if header_key(name) in keys]
    # A column is of type Null only for lack of values, and whether a file has any is private.
    typed = [each for each in types if each != pl.Null] or [pl.Datetime()] * len(types)
    zones = {each.time_zone is not None if isinstance(each, pl.Datetime) else declared for each in typed}
    return zones.pop() if len(zones) == 1 else None


def _public_rows(table: TableSpec, read: dict[str, str]) -> pl.DataFrame:
    source = open_source(table)
    read[table.name], shards = source.fingerprint(), source.whole()
    with reading(table.place):
        frames = [frame for shard in shards for frame in scan(shard, table.columns, integer_units=False, flags=False)]
        return pl.concat(frames).collect()
