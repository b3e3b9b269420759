"""Rows that know whose they are."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from plb_engine.errors import EngineBug
from plb_engine.execution.grid import Ints
from plb_engine.execution.narrowing import widened
from plb_engine.execution.numbering import equal_rows
from plb_sql.facts import PERIOD, UNIT

PERSON = "__unit_number"
_SHORTEST_CHUNKS = 2_000


@dataclass(frozen=True, eq=False)
class People:
    """Rows in any order, with a small number for each unit in PERSON. Without that column, each row is a unit."""

    frame: pl.DataFrame
    _distinct: dict[Hashable, tuple[pl.DataFrame, np.ndarray]] = field(default_factory=dict)
    codes: dict[Hashable, np.ndarray] = field(default_factory=dict, init=False)
    """For `GridCells`, which works out each key once."""

    @property
    def are_rows(self) -> bool:
        return PERSON not in self.frame.columns

    def of_rows(self) -> Ints:
        return np.arange(self.frame.height) if self.are_rows else self.frame[PERSON].to_numpy().astype(np.int64)

    @cached_property
    def row_counts(self) -> Ints:
        """For each number. Some may have lost all their rows."""
        return np.bincount(self.of_rows())

    @property
    def count(self) -> int:
        return self.frame.height if self.are_rows else int(np.count_nonzero(self.row_counts))

    def row_weights(self, most: int, bound: int) -> Ints:
        """Claim: a unit's weights add up to at most `bound`. Why: each of its n rows weighs min(most, bound // n)."""
        if self.are_rows:
            return np.full(self.frame.height, min(most, bound))
        of_people: Ints = np.minimum(most, bound // np.maximum(self.row_counts, 1))
        return of_people.take(self.of_rows())

    def evaluate(self, *exprs: pl.Expr) -> pl.DataFrame:
        """One column for each expression, row for row; constants are repeated. None may look at another row."""
        rows = widened(self.frame).drop(PERSON, strict=False)  # A unit's number depends on who else is there.
        require_row_by_row(exprs, rows.collect_schema())
        named = {f"__value_{position}": expr for position, expr in enumerate(exprs)}
        return rows.with_columns(**named).select(list(named)).collect(engine="in-memory")

    def distinct(self, token: Hashable, *exprs: pl.Expr) -> tuple[pl.DataFrame, np.ndarray]:
        """The distinct rows of `evaluate`, and each row's position among them. The latest are kept under `token`."""
        if token not in self._distinct:
            values = self.evaluate(*exprs).rechunk()
            groups = equal_rows(values)
            self._distinct.clear()
            self._distinct[token] = values[groups.examples], groups.numbers
        return self._distinct[token]


def require_row_by_row(exprs: Iterable[pl.Expr], schema: pl.Schema) -> None:
    if not all(expr.meta.is_row_separable(schema=schema) for expr in exprs):
        raise EngineBug("A row's value would depend on other rows.")


def numbered(frame: pl.DataFrame) -> People:
    """Claim: rows get the same number exactly if they have the same unit and period. Rows that have one keep it."""
    if frame.height < _SHORTEST_CHUNKS * max(frame.n_chunks("all"), default=0):
        frame = frame.rechunk()
    if UNIT not in frame.columns or (PERSON in frame.columns and not frame[PERSON].has_nulls()):
        return People(frame)
    ids = frame.select(name for name in (UNIT, PERIOD) if name in frame.columns)
    return People(frame.with_columns(pl.Series(PERSON, equal_rows(ids).numbers)))
