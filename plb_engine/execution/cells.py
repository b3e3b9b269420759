"""Which cell a row belongs to."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256

import numpy as np
import polars as pl

from plb_engine.errors import EngineBug
from plb_engine.execution.grid import Ints
from plb_engine.execution.people import People
from plb_sql.query import Rows, key_column

NO_CELL = -1
_CODE_BYTES = 24
"""About the most that is kept for each row."""
new_token = itertools.count().__next__
"""Names an object in a partition's memory, in a way that survives pickling. No changed copy may inherit it."""


def whole_numbers(column: pl.Series) -> np.ndarray:
    """A null or a NaN is 0. Left in, it would change the array's type, and one row could make a run fail."""
    whole = column if column.dtype.is_integer() else column.cast(pl.Int64, strict=False)
    return (whole.fill_null(0) if whole.has_nulls() else whole).to_numpy()


@dataclass(frozen=True, eq=False)
class GridCells:
    """Every combination of some public keys, the last one running fastest."""

    indexes: Sequence[pl.Expr] = ()
    shape: Sequence[int] = ()
    token: int = field(default_factory=new_token, init=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def locate(self, people: People) -> Ints:
        if not self.indexes:
            return np.zeros(people.frame.height, np.int64)
        first, *others = self._codes(people)
        cell = first.astype(np.min_scalar_type(self.size))  # Narrow arithmetic is several times as fast.
        for index, size in zip(others, self.shape[1:], strict=True):
            cell *= size
            cell += index
        return cell.astype(np.int64)

    def _codes(self, people: People) -> list[np.ndarray]:
        """Each row's position among each key's values. A job's tables share keys, so the latest stay with the rows."""
        codes = {name: people.codes.get(name) for name in self._names}
        if missing := {
            name: index for name, index in zip(self._names, self.indexes, strict=True) if codes[name] is None
        }:
            if sum(each.itemsize for each in people.codes.values()) >= _CODE_BYTES:
                people.codes.clear()
            for (text, size), column in zip(missing, people.evaluate(*missing.values()), strict=True):
                codes[text, size] = people.codes[text, size] = _within(whole_numbers(column), size)
        return [own for name in self._names if (own := codes[name]) is not None]

    @cached_property
    def _names(self) -> list[tuple[bytes, int]]:
        return [
            (sha256(index.meta.serialize()).digest(), size)
            for index, size in zip(self.indexes, self.shape, strict=True)
        ]


def _within(positions: np.ndarray, size: int) -> np.ndarray:
    if positions.min(initial=0) < 0 or int(positions.max(initial=0)) >= size:
        positions = positions.astype(np.int64).clip(0, size - 1)
    return positions.astype(np.min_scalar_type(size))


@dataclass(frozen=True, eq=False)
class OpenKeys:
    """Keys whose values are not known beforehand."""

    rows: Rows
    values: tuple[pl.Expr, ...]
    token: int = field(default_factory=new_token, init=False)

    def held_by(self, people: People) -> tuple[pl.DataFrame, np.ndarray]:
        """The distinct keys, and each row's position among them. A key does not show one row's sign of zero."""
        keys, positions = people.distinct(self.token, *self.values)
        floats = pl.selectors.float().as_expr()
        keys = keys.with_columns(pl.when((floats == 0) | floats.is_nan()).then(floats.abs()).otherwise(floats))
        return keys.rename({name: key_column(place) for place, name in enumerate(keys.columns)}), positions


@dataclass(frozen=True, eq=False)
class ListedCells:
    """The distinct rows of `keys`, which were chosen privately from `among`. Other rows have NO_CELL."""

    among: OpenKeys
    keys: pl.DataFrame
    token: int = field(default_factory=new_token, init=False)

    def __post_init__(self) -> None:
        if self.keys.is_duplicated().any():
            raise EngineBug("A key is listed twice.")

    @property
    def size(self) -> int:
        return self.keys.height

    def locate(self, people: People) -> Ints:
        held, positions = self.among.held_by(people)
        return places_among(held, self.keys).take(positions)


def places_among(keys: pl.DataFrame, listed: pl.DataFrame) -> Ints:
    """Each key's row in `listed`, or NO_CELL."""
    found = keys.join(
        listed.with_row_index("cell"), on=keys.columns, how="left", nulls_equal=True, maintain_order="left"
    )
    return found["cell"].cast(pl.Int64).fill_null(NO_CELL).to_numpy()


Cells = GridCells | ListedCells


@dataclass(frozen=True, eq=False)
class Level:
    """A grouping set: `size` cells, each the union of some base cells."""

    size: int
    of_base: Ints | None = None
    """The cell that each base cell falls in; None for the base cells themselves."""

    def fits(self, cells: Cells) -> bool:
        """Whether each base cell falls in one of its own, so that stacked levels share no cell."""
        if self.of_base is None:
            return self.size == cells.size
        return len(self.of_base) == cells.size and bool(np.all((self.of_base >= 0) & (self.of_base < self.size)))

    def project(self, base_cell: Ints) -> Ints:
        return base_cell if self.of_base is None else self.of_base.take(base_cell)


def stack_levels(levels: Sequence[Level], base_cell: Ints) -> Ints:
    """The cells that the given base cells fall in at each level in turn, with all levels numbered as one."""
    offsets = itertools.accumulate((level.size for level in levels), initial=0)
    return np.concatenate([level.project(base_cell) + offset for level, offset in zip(levels, offsets, strict=False)])
