"""Give each row of a table with `via` the unit and period of its parent row, before rows are gathered by unit.

Claim: a row goes to the one unit whose row in the parent table has its key, or is left out. So one unit's rows in all
tables can be added or removed with no change to anybody else's. Why: the parent's keys are read whatever the query
and the period are, equal keys meet in one `_Parents`, and it refuses a key that it has twice.
Checked by: tests/scale/test_foreign_keys.py.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import polars as pl

from plb_engine.dataset.pruning import without_other_folders
from plb_engine.dataset.selection import EVERYTHING
from plb_engine.dataset.sources import Shard
from plb_engine.dataset.spec import TableSpec
from plb_engine.dataset.via import ancestry
from plb_engine.errors import InputError
from plb_engine.execution.buckets import Bucket, Buckets, joined
from plb_engine.execution.narrowing import widened
from plb_engine.execution.scanning import Batch, Reading, Scanner, rows_in
from plb_engine.execution.sizing import Sizes
from plb_engine.execution.spilling import Spill
from plb_sql.facts import PERIOD, UNIT

_PARENTS, _OWNER = "__parents", "__owner"
"""The name of batches of parents' keys, and their column of units. Until rows are adopted, UNIT holds the key."""
_KEY_BYTES = 80
"""About what a parent's key, unit and period take while they are sorted."""

Load = Callable[[], Iterable[Batch]]


@dataclass(frozen=True, eq=False)
class Leg(Scanner):
    """One table on the way from the person to a table with `via`. Its batches are split by their key."""

    key: str | None = None
    """The column that the next table refers to. The last leg has none, and gives the rows themselves."""
    output: Sequence[str] = ()
    """For the last leg, the columns that the job wants."""

    @property
    def table(self) -> TableSpec:
        return next(iter(self.tables.values()))

    def batches(self, shard: Shard, max_rows: int) -> Iterator[Batch]:
        via = self.table.via
        for name, rows in super().batches(shard, max_rows):
            yield (name, _keyed(rows, via.column)) if via else self._passed_on(rows)

    def adopt(self, parents: "_Parents", batches: Iterable[Batch]) -> Iterator[Batch]:
        return (self._passed_on(parents.adopt(rows)) for _, rows in batches if parents.keys.height)

    def adopt_among(self, batches: Iterable[Batch]) -> list[Batch]:
        """For batches that hold some of the parents' keys, and all the rows that have those."""
        held = list(joined(batches))
        parents = _Parents(self.table, (batch for batch in held if batch[0] == _PARENTS))
        return list(self.adopt(parents, (batch for batch in held if batch[0] != _PARENTS)))

    def _passed_on(self, rows: pl.DataFrame) -> Batch:
        name = self.table.name
        if self.key is not None:
            owners = rows.select(self.key, pl.col(UNIT).alias(_OWNER), *{PERIOD}.intersection(rows.columns))
            return _PARENTS, _keyed(owners, self.key).drop(self.key)
        if (periods := self.selections[name].periods) is not None:
            starts = pl.Series(periods, dtype=pl.Date).cast(pl.Datetime("us"))
            rows = rows.filter(pl.col(PERIOD).cast(pl.Datetime("us")).is_in(starts.implode()))
        return name, rows.select(self.output)


def _keyed(rows: pl.DataFrame, key: str) -> pl.DataFrame:
    keys = widened(rows.select(key)).collect().to_series()
    return rows.with_columns(keys.alias(UNIT)).drop_nulls(UNIT)


class _Parents:
    def __init__(self, child: TableSpec, batches: Iterable[Batch]) -> None:
        frames = [rows for _, rows in batches]
        self.keys = pl.concat(frames).sort(UNIT).rechunk() if frames else pl.DataFrame({UNIT: []})
        if (self.keys[UNIT][1:] == self.keys[UNIT][:-1]).any():
            assert child.via is not None
            raise InputError(
                f"A value of `{child.via.table}.{child.via.key}` is on more than one row, so a row of `{child.name}` "
                "could belong to several people.",
                place=child.place,
                fix="In `via`, name a key that is unique, or remove the repeated rows.",
                code="repeated-key",
            )

    def adopt(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not (rows[UNIT][:-1] <= rows[UNIT][1:]).all():
            rows = rows.sort(UNIT)  # A search for keys in order takes a tenth of the time.
        nearest = self.keys[self.keys[UNIT].search_sorted(rows[UNIT]).clip(upper_bound=self.keys.height - 1)]
        is_found = nearest[UNIT] == rows[UNIT]
        return rows.with_columns(nearest.drop(UNIT).rename({_OWNER: UNIT})).filter(is_found)


Chain = Sequence[tuple[Leg, Sequence[Shard]]]


def chains(wanted: Reading, max_rows: int) -> Iterator[Chain]:
    """The way to each table with `via`. One that the job does not read has no shards, but its parents are checked."""
    tables = {name: source.table for name, source in wanted.sources.items()}
    for name in (name for name, table in tables.items() if table.via):
        way = ancestry(tables, name)
        legs = [_leg(wanted, parent, max_rows, key=child.via.key) for parent, child in pairwise(way) if child.via]
        if name in wanted.columns:
            yield [*legs, _leg(wanted, way[-1], max_rows)]
        elif not any(each.via and each.via.table == name for each in tables.values()):
            yield [*legs, (Leg({name: replace(way[-1], source=())}, {}, False, {}), [])]


def _leg(wanted: Reading, table: TableSpec, max_rows: int, key: str | None = None) -> tuple[Leg, list[Shard]]:
    name, scanner = table.name, wanted.scanner
    selection = EVERYTHING if key else scanner.selections[name]
    columns = frozenset([key] if key else scanner.columns[name]).union([table.via.column] if table.via else ())
    output = () if key else scanner.empty[name].columns
    leg = Leg(
        {name: replace(table, source=())}, {name: columns}, scanner.integer_units, {name: selection}, {}, key, output
    )
    return leg, without_other_folders(wanted.sources[name], selection).shards(max_rows)


def adopted_here(
    chain: Chain, fill: Callable[[Buckets, Sequence[Load]], None], sizes: Sizes, spill: Spill
) -> list[Load]:
    """The last table's rows, to be read in any order. Keys too many for memory are split, and the rows with them."""
    loads = _reads(*chain[0], sizes)
    for (_, parents), (leg, shards) in pairwise(chain):
        room = sizes.room // 4
        needed = sum(map(rows_in, parents)) * _KEY_BYTES
        count = 1 if needed <= room else math.ceil(needed * sizes.threads / room)
        keys = Buckets(count, 0, sizes.partition_rows, spill, room)
        fill(keys, loads)
        if count == 1:
            found = _Parents(leg.table, keys.buckets[0].drain())
            loads = [partial(_adopt_load, leg, found, load) for load in _reads(leg, shards, sizes)]
        else:
            rows = Buckets(count, 0, sizes.partition_rows, spill, room)
            fill(rows, _reads(leg, shards, sizes))
            loads = [partial(_adopt_bucket, leg, *pair, sizes) for pair in zip(keys.buckets, rows.buckets, strict=True)]
    return loads


def _reads(leg: Leg, shards: Sequence[Shard], sizes: Sizes) -> list[Load]:
    return [partial(leg.batches, shard, sizes.shard_rows) for shard in shards]


def _adopt_load(leg: Leg, parents: _Parents, load: Load) -> Iterator[Batch]:
    return leg.adopt(parents, load())


def _adopt_bucket(leg: Leg, keys: Bucket, rows: Bucket, sizes: Sizes) -> Iterator[Batch]:
    yield from leg.adopt(_Parents(leg.table, keys.drain()), joined(rows.drain(), sizes.shard_rows))
    for file in filter(None, (keys.file, rows.file)):
        file.remove()
