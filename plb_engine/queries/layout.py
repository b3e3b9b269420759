"""The cells of a GROUP BY: its base cells, and a level for each grouping set."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from plb_engine.execution.cells import Cells, GridCells, Level, ListedCells
from plb_engine.execution.grid import Flags, Ints
from plb_sql.facts import OOD, Kind
from plb_sql.query import Key

GroupingSet = tuple[int, ...]


def selection_values(keys: Sequence[Key]) -> tuple[pl.Expr, ...]:
    """What identifies a group when some keys are open. Public keys go by position, which sorts as they should."""
    return tuple(key.value if key.index is None else key.index for key in keys)


class Layout:
    """Stacked arrays hold the cells of each grouping set in turn, each set in key order."""

    def __init__(self, keys: Sequence[Key], sets: Sequence[GroupingSet], cells: Cells) -> None:
        self.keys, self.sets, self.cells = keys, list(sets), cells
        self._selected = cells.keys if isinstance(cells, ListedCells) else None
        self.levels = [self._level(positions) for positions in self.sets]
        self.offsets = np.cumsum([0, *(level.size for level in self.levels)])

    @property
    def size(self) -> int:
        return int(self.offsets[-1])

    @property
    def has_margins(self) -> bool:
        return len(self.sets) > 1 or self.levels[0].of_base is not None

    def span(self, level: int) -> slice:
        return slice(self.offsets[level], self.offsets[level + 1])

    @cached_property
    def finest(self) -> list[int]:
        """The levels that no other level refines."""
        return [i for i, own in enumerate(self.sets) if not any(set(own) < set(other) for other in self.sets)]

    def finer(self, level: int, among: Sequence[int]) -> list[int]:
        return [other for other in among if set(self.sets[level]) <= set(self.sets[other])]

    def parent_cells(self, fine: int, coarse: int) -> Ints:
        """The coarse level's cell that holds each cell of the fine one."""
        return self.levels[coarse].project(self._members(fine))

    def codes(self, level: int, position: int) -> Ints:
        """For each cell of a level, the rank of one of its keys among that key's values."""
        return self._base_codes(position, self._members(level))

    def key_values(self, position: int) -> pl.Series:
        """A key's values, by rank."""
        public = self.keys[position].public
        if public is not None:
            return public
        assert self._selected is not None
        return self._selected.to_series(position).unique().sort(nulls_last=True)

    def is_optional(self, level: int) -> Flags:
        """Cells that are shown only if clear of zero: a key is NULL or OOD, or no row is expected there."""
        optional = np.zeros(self.levels[level].size, np.bool_)
        for position in self.sets[level] if self._selected is None else ():
            values = self.key_values(position)
            is_spare = values.is_null()
            if self.keys[position].facts.kind in (Kind.CATEGORY, Kind.TEXT):
                is_spare |= values.cast(pl.String).eq_missing(OOD)
            optional |= is_spare.to_numpy()[self.codes(level, position)]
        return optional if self._selected is not None else optional | self._is_ruled_out(level)

    def _is_ruled_out(self, level: int) -> Flags | bool:
        linked: dict[Hashable, list[tuple[int, pl.Series]]] = defaultdict(list)
        for position in self.sets[level]:
            for name, indices in self.keys[position].links.items():
                linked[name].append((position, indices))
        is_ruled_out: Flags | bool = False
        for members in linked.values():
            shape = [len(self.key_values(position)) for position, _ in members]
            possible = np.ravel_multi_index([indices.to_numpy() for _, indices in members], shape)
            cells = np.ravel_multi_index([self.codes(level, position) for position, _ in members], shape)
            is_ruled_out |= ~np.isin(cells, possible)
        return is_ruled_out

    def _level(self, positions: GroupingSet) -> Level:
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
