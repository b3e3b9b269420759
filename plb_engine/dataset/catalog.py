"""A dataset's tables as SQL sees them."""

from dataclasses import replace
from datetime import date

import polars as pl

from plb_engine.dataset.expressions import sql_table
from plb_engine.dataset.failures import reading
from plb_engine.dataset.sources import open_source, scan
from plb_engine.dataset.spec import DatasetSpec, TableSpec
from plb_sql.facts import Table


def sql_tables(spec: DatasetSpec, *, period: date | None = None) -> dict[str, Table]:
    """Every table by name. Public tables are read and cleaned; no private row is."""
    return {
        name: replace(
            sql_table(table),
            per=None if period else table.per,
            given=f"({table.per}\n) = DATE '{period}'" if period and table.per else None,
            public_rows=_public_rows(table) if table.public else None,
        )
        for name, table in spec.tables.items()
    }


def _public_rows(table: TableSpec) -> pl.DataFrame:
    shards = open_source(table).whole()
    with reading(table.place):
        frames = [frame for shard in shards for frame in scan(shard, table.columns, integer_units=False, flags=False)]
        return pl.concat(frames).collect()
