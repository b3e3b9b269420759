"""Sparse totals: rows carry weights whose sum is bounded for each person, and are added up by value."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from plb_engine.execution.cells import Cells, GridCells, Level, new_token
from plb_engine.execution.grid import ONE, Ints, run_edges
from plb_engine.execution.measures import length_histogram
from plb_engine.execution.merging import add_by_key
from plb_engine.execution.partition import Partition
from plb_sql.query import Rows

CELL = "cell"
PERSON = "person"


@dataclass(frozen=True, eq=False)
class Tally:
    """The rows that have a cell and pass `where`, by cell and by the values of some expressions."""

    rows: Rows
    values: tuple[pl.Expr, ...]
    where: pl.Expr | None = None
    cells: Cells = field(default_factory=GridCells)
    once_per_value: bool = False
    """Whether a person's repeats of the same cell and values count as one row."""
    token: int = field(default_factory=new_token)


def weight_column(position: int = 0) -> str:
    """Merging adds the columns named so, and groups by the others."""
    return f"weight_{position}"


def value_column(position: int = 0) -> str:
    return f"value_{position}"


def count_tallied_rows(partition: Partition, tally: Tally) -> Ints:
    """How many people have a number of tallied rows in each bin of LENGTH_EDGES."""
    frame, counts = _tallied(partition, tally)
    return length_histogram(np.full(frame.height, ONE) if counts is None else counts * ONE)


def total_weights(partition: Partition, tally: Tally, bounds: Sequence[int]) -> pl.DataFrame:
    """CELL, the values, and for each bound the total weight of their rows.

    Claim: one person's weights add up to at most the bound. Why: each of their n rows weighs min(ONE, bound // n).
    """
    frame, counts = _tallied(partition, tally)
    if counts is None:
        totals = {weight_column(i): pl.len().cast(pl.Int64) * min(ONE, bound) for i, bound in enumerate(bounds)}
        return frame.lazy().group_by(frame.columns).agg(**totals).collect(engine="in-memory")
    weights = {weight_column(i): np.repeat(np.minimum(ONE, bound // counts), counts) for i, bound in enumerate(bounds)}
    weighted = frame.with_columns(**weights).lazy()
    return weighted.group_by(frame.columns).agg(pl.all().sum()).collect(engine="in-memory")


def at_level(totals: pl.DataFrame, level: Level) -> pl.DataFrame:
    """The result of `total_weights`, over a level's cells."""
    if level.of_base is None:
        return totals
    return add_by_key([totals.with_columns(pl.Series(CELL, level.project(totals[CELL].to_numpy())))])


def _tallied(partition: Partition, tally: Tally) -> tuple[pl.DataFrame, Ints | None]:
    """The tallied rows, person by person, and how many each person has (None if each row is a unit)."""

    def build() -> tuple[pl.DataFrame, Ints | None]:
        people = partition.people(tally.rows)
        frame = people.evaluate(*tally.values, pl.lit(True) if tally.where is None else tally.where)
        frame.columns = [*map(value_column, range(len(tally.values))), "passes"]
        frame = frame.with_columns(pl.Series(CELL, tally.cells.locate(people)))
        if people.edges is not None:
            frame = frame.with_columns(pl.Series(PERSON, people.person_of_rows()))
        frame = frame.filter(pl.col("passes") & (pl.col(CELL) >= 0)).drop("passes")
        if people.edges is None:
            return frame, None
        if tally.once_per_value:
            frame = frame.unique(maintain_order=True)
        return frame.drop(PERSON), np.diff(run_edges(frame[PERSON].to_numpy()))

    return partition.remember("tally", tally.token, build)
