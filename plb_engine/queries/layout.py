"""The cells of a GROUP BY: its base cells, and a level for each grouping set."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property

import numpy as np
import polars as pl

from plb_engine.execution.cells import Cells, GridCells, Level, ListedCells
from plb_engine.execution.grid import Flags, Ints
from plb_sql.facts import OOD, Kind
from plb_sql.query import Key

GroupingSet = tuple[int, ...]
Zeros = Callable[[GroupingSet], Flags]
_SMALL_CROSS = 10_000


def selection_values(keys: Sequence[Key]) -> tuple[pl.Expr, ...]:
    """What identifies a group when some keys are open. Public keys go by position, which sorts as they should."""
    return tuple(key.value if key.index is None else key.index for key in keys)


def is_spare(key: Key) -> Flags:
    """For each value of a public key, whether it is NULL or OOD."""
    assert key.public is not None
    spare = key.public.is_null()
    if key.facts.kind in (Kind.CATEGORY, Kind.TEXT):
        spare |= key.public.cast(pl.String).eq_missing(OOD)
    return spare.to_numpy()


class Layout:
    """Stacked arrays hold the cells of each grouping set in turn, each set in key order.

    `levels` map the base cells, which cross all the keys, to each set's. Without `has_base`, use the sets `apart`.
    """

    def __init__(
        self, keys: Sequence[Key], sets: Sequence[GroupingSet], cells: Cells, zeros: Zeros | None = None
    ) -> None:
        self.keys, self.sets, self.cells = keys, list(sets), cells
        self._zeros = zeros and cache(zeros)
        self._selected = cells.keys if isinstance(cells, ListedCells) else None
        if self._selected is None:
            self.sizes = [math.prod(self.shape(level)) for level in range(len(sets))]
        else:
            self.sizes = [level.size for level in self.levels]
        self.offsets = np.cumsum([0, *self.sizes])

    @classmethod
    def of_public(cls, keys: Sequence[Key], sets: Sequence[GroupingSet], zeros: Zeros | None = None) -> "Layout":
        shape = [len(key.public) for key in keys if key.public is not None]
        return cls(keys, sets, GridCells([key.index for key in keys if key.index is not None], shape), zeros)

    @cached_property
    def levels(self) -> list[Level]:
        return [self.level(at) for at in range(len(self.sets))]

    @property
    def has_base(self) -> bool:
        """Whether the cross of all the keys was asked for, or is small enough not to matter."""
        return self._selected is not None or self.cells.size <= max(*self.sizes, _SMALL_CROSS)

    @cached_property
    def apart(self) -> list["Layout"]:
        """Each set of public keys as a plain GROUP BY."""
        return [Layout.of_public([self.keys[at] for at in own], [tuple(range(len(own)))]) for own in self.sets]

    def shape(self, level: int) -> list[int]:
        return [len(self.key_values(position)) for position in self.sets[level]]

    @property
    def size(self) -> int:
        return int(self.offsets[-1])

    def span(self, level: int) -> slice:
        return slice(self.offsets[level], self.offsets[level + 1])

    @cached_property
    def finest(self) -> list[int]:
        """The levels that no other level refines."""
        return [i for i, own in enumerate(self.sets) if not any(set(own) < set(other) for other in self.sets)]

    def finest_above(self, level: int) -> int:
        return next(other for other in self.finest if set(self.sets[level]) <= set(self.sets[other]))

    def parent_cells(self, fine: int, coarse: int) -> Ints:
        """The coarse level's cell that holds each cell of the fine one."""
        if self._selected is not None:
            return self.levels[coarse].project(self._members(fine))
        cell = np.zeros(self.sizes[fine], np.int64)
        for position, size in zip(self.sets[coarse], self.shape(coarse), strict=True):
            cell = cell * size + self.codes(fine, position)
        return cell

    def codes(self, level: int, position: int) -> Ints:
        """For each cell of a level, the rank of one of its keys among that key's values."""
        if self._selected is not None:
            return self._base_codes(position, self._members(level))
        shape, at = self.shape(level), self.sets[level].index(position)
        return np.tile(np.repeat(np.arange(shape[at]), math.prod(shape[at + 1 :])), math.prod(shape[:at]))

    def key_values(self, position: int) -> pl.Series:
        """A key's values, by rank."""
        public = self.keys[position].public
        if public is not None:
            return public
        assert self._selected is not None
        return self._selected.to_series(position).unique().sort(nulls_last=True)

    def is_optional(self, level: int) -> Flags:
        """Cells that are shown only if clear of zero: a key is NULL or OOD, or no row is expected there."""
        optional = np.zeros(self.sizes[level], np.bool_)
        for position in self.sets[level] if self._selected is None else ():
            optional |= is_spare(self.keys[position])[self.codes(level, position)]
        return optional if self._selected is not None else optional | self.is_ruled_out(level)

    def zeros(self, level: int) -> Flags:
        """The cells that the job says cannot occur."""
        return np.zeros(self.sizes[level], np.bool_) if self._zeros is None else self._zeros(self.sets[level])

    def is_ruled_out(self, level: int, *, by_several_keys: bool = False) -> Flags | bool:
        linked: dict[Hashable, list[tuple[int, pl.Series]]] = defaultdict(list)
        for position in self.sets[level]:
            for name, indices in self.keys[position].links.items():
                linked[name].append((position, indices))
        is_ruled_out: Flags | bool = False
        for members in (each for each in linked.values() if len(each) > by_several_keys):
            shape = [len(self.key_values(position)) for position, _ in members]
            possible = np.ravel_multi_index([indices.to_numpy() for _, indices in members], shape)
            cells = np.ravel_multi_index([self.codes(level, position) for position, _ in members], shape)
            is_ruled_out |= ~np.isin(cells, possible)
        return is_ruled_out

    def level(self, at: int) -> Level:
        positions = self.sets[at]
        if len(positions) == len(self.keys):
            return Level(self.cells.size)
        base, cell, size = np.arange(self.cells.size), np.zeros(self.cells.size, np.int64), 1
        for position in positions:
            cell = cell * len(self.key_values(position)) + self._base_codes(position, base)
            size *= len(self.key_values(position))
            if self._selected is not None:
                occupied, cell = np.unique(cell, return_inverse=True)
                size = len(occupied)
        return Level(size, cell)

    def _members(self, level: int) -> Ints:
        """One base cell from each cell of a level."""
        size, of_base = self.levels[level].size, self.levels[level].of_base
        if of_base is None:
            return np.arange(size)
        members = np.zeros(size, np.int64)
        members[of_base] = np.arange(len(of_base))
        return members

    def _base_codes(self, position: int, base: Ints) -> Ints:
        if isinstance(self.cells, GridCells):
            shape = self.cells.shape
            return base // math.prod(shape[position + 1 :]) % shape[position]
        column = self.cells.keys.to_series(position)
        if self.keys[position].public is None:
            column = (column.rank("dense") - 1).fill_null(column.drop_nulls().n_unique())
        return column.to_numpy().astype(np.int64)[base]
