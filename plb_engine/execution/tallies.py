"""Sparse totals: rows carry weights whose sum is bounded for each person, and are added up by value."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from plb_engine.execution.cells import Cells, GridCells, Level, new_token
from plb_engine.execution.grid import LENGTH_EDGES, ONE, Flags, Ints, add_up, on_grid
from plb_engine.execution.keyed import add_by_key
from plb_engine.execution.measures import length_histogram
from plb_engine.execution.numbering import equal_rows
from plb_engine.execution.partition import Partition
from plb_engine.execution.people import PERSON, People
from plb_engine.execution.vectors import scale, scale_factors
from plb_sql.query import Rows

CELL = "cell"
VALUES = "^value_.*$"
_OWN_WEIGHT = "own weight"


@dataclass(frozen=True, eq=False)
class Tally:
    """The rows that have a cell and pass `where`, by cell and by the values of some expressions."""

    rows: Rows
    values: tuple[pl.Expr, ...]
    where: pl.Expr | None = None
    cells: Cells = field(default_factory=GridCells)
    once_per_value: bool = False
    """Whether a person's repeats of the same cell and values count as one row."""
    points: int = 0
    """If set, the one value is a whole number, and is held from 0 to one less than this."""
    weight: pl.Expr | None = None
    """What each row weighs, from 0 to 1, for a tally of points. By default, 1."""
    token: int = field(default_factory=new_token, init=False)


def weight_column(position: int = 0) -> str:
    """Merging adds the columns named so, and groups by the others."""
    return f"weight_{position}"


def value_column(position: int = 0) -> str:
    return f"value_{position}"


def count_tallied_rows(partition: Partition, tally: Tally) -> Ints:
    """How many people have a total weight of tallied rows in each bin of LENGTH_EDGES."""
    frame = _tallied(partition, tally)
    partition.shelve("tally")
    return length_histogram(People(frame).row_counts * ONE if tally.weight is None else _weight_of_people(frame))


def _row_weights(frame: pl.DataFrame, bound: int) -> Ints:
    """Claim: a person's weights add up to at most the bound. Why: they are equal shares of it, or are scaled to it."""
    if _OWN_WEIGHT not in frame.columns:
        return People(frame).row_weights(ONE, bound)
    factors = scale_factors(_weight_of_people(frame), min(bound, int(LENGTH_EDGES[-1])))
    return scale(frame[_OWN_WEIGHT].to_numpy(), factors.take(People(frame).of_rows()))


def _weight_of_people(frame: pl.DataFrame) -> Ints:
    people = People(frame)
    return add_up(people.of_rows(), frame[_OWN_WEIGHT].to_numpy(), len(people.row_counts))


def total_weights(partition: Partition, tally: Tally, bounds: Sequence[int]) -> pl.DataFrame:
    """CELL, the values, and for each bound the total weight of their rows."""
    frame = _tallied(partition, tally)
    weights = [pl.Series(weight_column(i), _row_weights(frame, bound)) for i, bound in enumerate(bounds)]
    return add_by_key([frame.drop(PERSON, _OWN_WEIGHT, strict=False).with_columns(weights)])


@dataclass(frozen=True, eq=False)
class Blocks:
    """A level's cells, each with the tally's points cut into `count` blocks. A point's block is `point >> shift`."""

    level: Level
    shift: int
    count: int

    @classmethod
    def of(cls, tally: Tally, level: Level, shift: int) -> "Blocks":
        return cls(level, shift, ((tally.points - 1) >> shift) + 1)

    def locate(self, frame: pl.DataFrame) -> Ints:
        block: Ints = self.level.project(frame[CELL].to_numpy()) * self.count
        block += frame[value_column()].to_numpy() >> self.shift
        return block


def total_blocks(partition: Partition, tally: Tally, bound: int, levels: Sequence[Blocks]) -> tuple[Ints, ...]:
    """The same weights for each level, as [cell, block]."""
    frame = _tallied(partition, tally)
    weights = _row_weights(frame, bound)
    return tuple(
        add_up(own.locate(frame), weights, own.level.size * own.count).reshape(-1, own.count) for own in levels
    )


def total_in_blocks(
    partition: Partition, tally: Tally, bound: int, levels: Sequence[Blocks], wanted: Sequence[Flags]
) -> pl.DataFrame:
    """`total_weights` within some of those blocks, with the cells of all levels numbered as one."""
    frame, totals, first = _tallied(partition, tally), [], 0
    weights = _row_weights(frame, bound)
    for own, is_wanted in zip(levels, wanted, strict=True):
        rows = np.flatnonzero(is_wanted.ravel().take(own.locate(frame)))
        cells, points = (frame[name].to_numpy().take(rows) for name in (CELL, value_column()))
        found = {CELL: own.level.project(cells) + first, value_column(): points, weight_column(): weights[rows]}
        totals.append(add_by_key([pl.DataFrame(found)]))
        first += own.level.size
    return pl.concat(totals)


def count_values(totals: pl.DataFrame, level: Level) -> Ints:
    """From the result of `total_weights`, the values in a level's cells as [bound, cell]. Each counts up to ONE."""
    if level.of_base is not None:
        totals = add_by_key([totals.with_columns(pl.Series(CELL, level.project(totals[CELL].to_numpy())))])
    weights = totals.select("^weight_.*$").iter_columns()
    return np.array([add_up(totals[CELL].to_numpy(), np.minimum(each.to_numpy(), ONE), level.size) for each in weights])


def _tallied(partition: Partition, tally: Tally) -> pl.DataFrame:
    """The tallied rows: their values, CELL and, unless each row is a unit, PERSON."""

    def build() -> pl.DataFrame:
        people = partition.people(tally.rows)
        values = [tally.values[0].fill_null(0).clip(0, tally.points - 1)] if tally.points else tally.values
        frame = people.evaluate(*values, pl.lit(True) if tally.where is None else tally.where)
        frame.columns = [*map(value_column, range(len(tally.values))), "passes"]
        frame = frame.with_columns(pl.Series(CELL, tally.cells.locate(people)))
        if tally.weight is not None:
            weight = people.evaluate(tally.weight.cast(pl.Float64)).to_series().to_numpy()
            frame = frame.with_columns(pl.Series(_OWN_WEIGHT, on_grid(weight, 0)))
        if not people.are_rows:
            frame = frame.with_columns(people.frame[PERSON])
        passes = frame.drop_in_place("passes") & (frame[CELL] >= 0)
        frame = frame if passes.all(ignore_nulls=False) else frame.filter(passes)
        return frame.rechunk()[equal_rows(frame).examples] if tally.once_per_value and not people.are_rows else frame

    is_read_twice = tally.rows.max_rows is None  # First to choose a bound.
    return partition.remember("tally", tally.token, build) if is_read_twice else build()
