"""The columns of a regression, built a block of whole people at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import polars as pl

from plb_engine.execution.cells import new_token
from plb_engine.execution.grid import Floats, Ints, run_edges
from plb_engine.execution.partition import Partition
from plb_engine.execution.people import People
from plb_sql.query import Rows

MAX_COLUMNS = 1024
_BLOCK_CELLS, _FEWEST_BLOCK_ROWS = 1 << 17, 512

Product = tuple[tuple[int, int | None], ...]
"""Factors to multiply: a variable's position, with the code that it must equal, or None for its value."""


@dataclass(frozen=True, eq=False)
class Design:
    """Rows in which a variable is null are left out."""

    rows: Rows
    variables: Sequence[pl.Expr]
    columns: Sequence[Product]
    token: int = field(default_factory=new_token, init=False)


def products(variables: Sequence[np.ndarray], columns: Sequence[Product]) -> Floats:
    """As [column, row]."""
    built = np.empty((len(columns), len(variables[0])))
    for out, product in zip(built, columns, strict=True):
        first, *others = [variables[at] if code is None else variables[at] == code for at, code in product] or [1.0]
        out[:] = first
        for factor in others:
            out *= factor
    return built


@dataclass(frozen=True, eq=False)
class PeopleBlock:
    """Some people with all their rows. It has several pieces only if it is one person, with very many."""

    counts: Ints
    pieces: Sequence[Callable[[], Floats]]
    """Each builds the columns of some rows, which are in order of person."""

    def by_person(self, values: Ints) -> Ints:
        """Each person's total of one piece's values, along the last axis."""
        if len(self.pieces) > 1:
            return np.asarray(values.sum(-1, keepdims=True))
        if values.shape[-1] == len(self.counts):
            return values
        return np.add.reduceat(values, np.cumsum(self.counts) - self.counts, axis=-1)

    def by_row(self, values: Floats, rows: int) -> Floats:
        """A person's value for each of one piece's rows."""
        return np.repeat(values, rows if len(self.pieces) > 1 else self.counts)


def people_blocks(partition: Partition, design: Design) -> Iterator[PeopleBlock]:
    people = partition.people(design.rows)
    values = people.evaluate(*design.variables)
    order, edges = partition.remember("design", design.token, lambda: _arranged(people, values))
    variables = [each.fill_null(0).to_numpy() for each in values]
    size = max(_BLOCK_CELLS // len(design.columns), _FEWEST_BLOCK_ROWS)

    def piece(start: int, end: int) -> Callable[[], Floats]:
        rows = slice(start, end) if order is None else order[start:end]
        return lambda: products([each[rows] for each in variables], design.columns)

    first = 0
    while first < len(edges) - 1:
        last = max(int(edges.searchsorted(edges[first] + size, side="right")) - 1, first + 1)
        cuts = [*range(edges[first], edges[last], size), edges[last]]
        yield PeopleBlock(np.diff(edges[first : last + 1]), [piece(*span) for span in pairwise(cuts)])
        first = last


def _arranged(people: People, values: pl.DataFrame) -> tuple[Ints | None, Ints]:
    """The complete rows in order of person, or None for all as they are; and where each person starts."""
    is_complete = values.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
    order = np.flatnonzero(is_complete.to_numpy())
    if people.are_rows:
        return None if is_complete.all() else order, np.arange(len(order) + 1)
    person = people.of_rows()[order]
    ranks = np.argsort(person, kind="stable")
    return order[ranks], run_edges(person[ranks])
