"""What the operator's side knows of some periods' rows: a fingerprint, and whether they have arrived.

Neither takes any SQL: every declared column of every row of those periods counts, in every private table.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from itertools import chain
from operator import add

import polars as pl

from plb_engine.dataset.selection import Selection
from plb_engine.dataset.sources import Source
from plb_engine.errors import InputError
from plb_engine.execution.buckets import Buckets
from plb_engine.execution.foreign_keys import Load, adopted_here, chains
from plb_engine.execution.hashing import BATCH_ROWS, hash_rows, hash_shards
from plb_engine.execution.narrowing import widened
from plb_engine.execution.placement import Placement
from plb_engine.execution.scanning import Batch, Reading
from plb_engine.execution.spilling import private_spill
from plb_sql.facts import PERIOD, UNIT

_MEMORY = 500 * 10**6
_TABLE = "table"
_BUSY_ROWS, _BUSY_PERIODS = 20, 3
"""A table with so many rows in each of its latest periods, and then none, is loaded later than the others."""
_LONGEST_LAG = 7
"""In periods that other tables have. A table that is further behind has ended."""


@dataclass(frozen=True)
class PeriodRows:
    fingerprint: str
    has_empty_table: bool


def period_rows(sources: Mapping[str, Source], periods: Sequence[date], placement: Placement) -> PeriodRows:
    """Sums of hashes of cleaned rows, so that their order, their files and those files' types make no difference."""
    columns = {name: frozenset(source.table.columns) for name, source in sources.items() if not source.table.public}
    totals = {name: [0, 0, 0] for name in columns}
    wanted = Reading(sources, columns, dict.fromkeys(columns, Selection(among=tuple(periods))))
    scanner = replace(wanted.scanner, integer_units=False)  # A later file must not change how ids are spelt.
    own = hash_shards(scanner, wanted.shards(BATCH_ROWS), placement)
    for name, sums in chain(own, map(hash_rows, _adopted(wanted))):
        totals[name] = list(map(add, totals[name], sums))
    return PeriodRows(repr(totals), not all(count for count, *_ in totals.values()))


def require_arrived(sources: Mapping[str, Source], period: date) -> None:
    """For a period in which some table has no row. It is only a quiet one if a later period has some."""
    counts = _rows_by_period(sources)
    # A date that is still to come is a slip or a placeholder, and shows nothing about what has been loaded.
    tomorrow = datetime.now(UTC).date() + timedelta(days=1)
    counts = counts.filter(pl.col(PERIOD) <= max(period, tomorrow))
    age = pl.col(PERIOD).rank("dense", descending=True)
    is_latest = pl.col("age") < pl.col("age").min() + _BUSY_PERIODS
    busy = (is_latest & (pl.col("len") >= _BUSY_ROWS)).sum()
    tables = counts.with_columns(age=age).group_by(_TABLE).agg(pl.max(PERIOD), pl.min("age"), busy=busy)
    late = tables.filter(pl.col(PERIOD) < period, pl.col("age") <= 1 + _LONGEST_LAG, busy=_BUSY_PERIODS)[_TABLE]
    if not (tables[PERIOD] >= period).any():
        reason = f"The source has no row in the period {period}, or later."
    elif len(late):
        reason = f"The table `{late.sort()[0]}` was busy until now, but has no row in the period {period}, or later."
    else:
        return
    fix = "Run again once its rows have arrived. This check is not private: do not pass it on."
    raise InputError(reason, fix=fix, code="period-not-arrived")


def _rows_by_period(sources: Mapping[str, Source]) -> pl.DataFrame:
    wanted = Reading(sources, {name: frozenset() for name, source in sources.items() if not source.table.public})
    own = (batch for shard in wanted.shards(BATCH_ROWS) for batch in wanted.scanner.cleaned(shard, BATCH_ROWS))
    counts = [pl.DataFrame(schema={PERIOD: pl.Date, "len": pl.Int64, _TABLE: pl.String})]
    for name, rows in chain(own, _adopted(wanted)):
        counts.append(rows.group_by(pl.col(PERIOD).cast(pl.Date)).len().with_columns(pl.lit(name).alias(_TABLE)))
    return pl.concat(counts, how="vertical_relaxed").group_by(_TABLE, PERIOD).sum()


def _adopted(wanted: Reading) -> Iterator[Batch]:
    """The rows of tables with `via`, each of which has its parent's unit and period."""
    with private_spill() as spill:
        for legs in chains(wanted, BATCH_ROWS):
            for load in adopted_here(legs, _fill, wanted.sizes(_MEMORY, 1), spill):
                yield from ((name, widened(rows).cast({UNIT: pl.String}).collect()) for name, rows in load())


def _fill(buckets: Buckets, loads: Sequence[Load]) -> None:
    for load in loads:
        buckets.add(load())
