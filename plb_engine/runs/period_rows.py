"""What the operator's side knows of some periods' rows: a fingerprint, and whether they have arrived.

Neither takes any SQL: every declared column of every row of those periods counts, in every private table.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

import polars as pl

from plb_engine.dataset.selection import EVERYTHING, Selection
from plb_engine.dataset.sources import Source
from plb_engine.errors import InputError
from plb_engine.execution.buckets import Buckets
from plb_engine.execution.foreign_keys import Load, adopted_here, chains
from plb_engine.execution.narrowing import widened
from plb_engine.execution.scanning import Batch, Reading
from plb_engine.execution.spilling import private_spill
from plb_sql.facts import PERIOD, UNIT

_BATCH_ROWS, _MEMORY = 250_000, 500 * 10**6


@dataclass(frozen=True)
class PeriodRows:
    fingerprint: str
    is_empty: bool


def period_rows(sources: Mapping[str, Source], periods: Sequence[date]) -> PeriodRows:
    """Sums of hashes of cleaned rows, so that their order, their files and those files' types make no difference."""
    columns = {name: frozenset(source.table.columns) for name, source in sources.items() if not source.table.public}
    totals = {name: [0, 0, 0] for name in columns}
    for name, rows in _batches(sources, columns, Selection(among=tuple(periods))):
        labelled = rows.cast({pl.selectors.enum(): pl.String})
        sums = (pl.struct(pl.all()).hash(seed).cast(pl.Int128).sum().alias(str(seed)) for seed in (1, 2))
        totals[name] = [
            sum(pair) for pair in zip(totals[name], (rows.height, *labelled.select(*sums).row(0)), strict=True)
        ]
    return PeriodRows(repr(totals), not any(count for count, *_ in totals.values()))


def require_arrived(sources: Mapping[str, Source], period: date) -> None:
    """For a period with no row. It is only a quiet one if a later period has some."""
    columns = {name: frozenset[str]() for name, source in sources.items() if not source.table.public}
    if not any((rows[PERIOD].cast(pl.Date) > period).any() for _, rows in _batches(sources, columns, EVERYTHING)):
        raise InputError(
            f"The source has no row in the period {period}, or later.",
            fix="Run again once its rows have arrived. This check is not private: do not pass it on.",
            code="period-not-arrived",
        )


def _batches(sources: Mapping[str, Source], columns: dict[str, frozenset[str]], kept: Selection) -> Iterator[Batch]:
    """A row of a table with `via` has its parent's unit and period."""
    wanted = Reading(sources, columns, dict.fromkeys(columns, kept))
    scanner = replace(wanted.scanner, integer_units=False)  # A later file must not change how ids are spelt.
    for shard in wanted.shards(_BATCH_ROWS):
        yield from scanner.cleaned(shard, _BATCH_ROWS)
    if scanner.roots:
        with private_spill() as spill:
            for chain in chains(wanted, _BATCH_ROWS):
                for load in adopted_here(chain, _fill, wanted.sizes(_MEMORY, 1), spill):
                    yield from ((name, widened(rows).cast({UNIT: pl.String}).collect()) for name, rows in load())


def _fill(buckets: Buckets, loads: Sequence[Load]) -> None:
    for load in loads:
        buckets.add(load())
