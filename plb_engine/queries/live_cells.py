"""Which cells take part in a joint fit, and which keys nest. It follows from public facts and noisy totals.

Most NULL and OOD cells are empty, and their noise would only spoil the margins. So such a value of a key is left out
of every table, unless its noisy total stands clear of zero.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plb_engine.accounting.spend import Family
from plb_engine.execution.cells import Cells, GridCells, Level
from plb_engine.execution.grid import Flags, Floats, Ints
from plb_engine.mechanisms.totals import NoisyGroup
from plb_engine.queries.layout import Layout, is_spare
from plb_engine.queries.overlaps import Axis, Overlaps, of_grids, of_listed_cells
from plb_engine.queries.uncertain_totals import beyond_noise, stands_clear
from plb_sql.query import Key

NoisyTables = Mapping[int, NoisyGroup]
"""One group of totals, by the numbers of the tables that it was measured in."""

_DOUBTFUL = 3.0
"""Deviations from which a value that is left out is taken to hold some rows."""


@dataclass(frozen=True, eq=False)
class GroupedTable:
    """One grouping set of one query."""

    layout: Layout
    level: int

    @property
    def size(self) -> int:
        return self.layout.sizes[self.level]

    @property
    def measured_cells(self) -> tuple[Cells, tuple[Level]]:
        if self.layout.has_base:
            return self.layout.cells, (self.layout.level(self.level),)
        return self.layout.apart[self.level].cells, (Level(self.size),)

    @cached_property
    def keys(self) -> dict[Hashable, Key]:
        """Public keys, under names that are equal across queries only if their values are listed alike."""
        keys = (self.layout.keys[position] for position in self.layout.sets[self.level])
        return {(key.identity, len(key.public), key.public.hash().sum()): key for key in keys if key.public is not None}

    @property
    def shape(self) -> dict[Hashable, int]:
        return dict(zip(self.keys, self.layout.shape(self.level), strict=True))

    def margin(self, values: Floats | Flags, name: Hashable) -> Floats:
        others = tuple(at for at, other in enumerate(self.keys) if other != name)
        summed: Floats = values.reshape(self.layout.shape(self.level)).sum(axis=others)
        return summed


@dataclass(frozen=True, eq=False)
class LiveCells:
    overlaps: Overlaps
    flags: Sequence[Flags]
    """For each table, over the cells of its margin."""
    left_out: Sequence[Floats]
    """For each group of totals, how much of each part seems to lie under values that are left out."""


def expected_overlaps(tables: Sequence[GroupedTable]) -> Overlaps:
    """Before any noise is seen."""
    if not isinstance(tables[0].layout.cells, GridCells):
        return of_listed_cells(tables[0].layout)
    keys = _keys_of(tables)
    axes = _axes(keys, {name: _is_expected(key) for name, key in keys.items()}, {}, set())
    return of_grids(axes, [table.shape for table in tables])


def live_cells(
    tables: Sequence[GroupedTable],
    groups: Sequence[NoisyTables],
    occupied: Sequence[Flags],
    is_judged: Sequence[bool],
    family: Family,
) -> LiveCells:
    """`occupied` has the cells that other measurements found rows in.

    `is_judged` says where all of a table's totals were measured, so that a cell with none clear may be empty.
    """
    if not isinstance(tables[0].layout.cells, GridCells):
        flags = [np.ones(table.size, np.bool_) for table in tables]
        return LiveCells(of_listed_cells(tables[0].layout), flags, [np.zeros(1)] * len(groups))
    clear = [
        np.any([flags, *(stands_clear(group[at], family) for group in groups if at in group)], axis=0)
        for at, flags in enumerate(occupied)
    ]
    keys = _keys_of(tables)
    seen, doubts = _seen_values(tables, keys, groups, clear, family)
    values = {name: _is_expected(key) | seen[name] for name, key in keys.items()}
    apart: set[Hashable] = set()
    while True:
        axes = _axes(keys, values, seen, apart)
        nested = [name for axis in axes if len(axis) > 1 for name in axis]
        alone = [{name: len(values[name])} for name in nested]
        overlaps = of_grids(axes, [*(table.shape for table in tables), *alone])
        broken = {
            name for at, table in enumerate(tables) if _has_stray_cell(overlaps, at, clear[at]) for name in table.keys
        }
        for name, margin in zip(nested, overlaps.of_table[len(tables) :], strict=True):
            lineage = keys[name].lineage()
            if lineage and not lineage.is_complete and any(_disagree(overlaps, margin, g, family) for g in groups):
                broken.add(name)
        if not broken.intersection(nested):
            break
        apart.update(name for axis in axes if not broken.isdisjoint(axis) for name in axis)
    # Where noise cannot hide a single row, an empty cell is known to be empty.
    noisy = [each for group in groups for each in group.values()]
    is_exact = all(each.deviation * beyond_noise(each.values.size, len(each.values), family) < 0.5 for each in noisy)
    flags = []
    for at, table in enumerate(tables):
        doubtful = table.layout.is_ruled_out(table.level, by_several_keys=True)
        if is_exact:
            doubtful = table.layout.is_optional(table.level)
        is_live = (clear[at] | ~np.asarray(doubtful & is_judged[at])) & ~table.layout.zeros(table.level)
        flags.append(is_live[overlaps.cells[at]])
    return LiveCells(overlaps, _in_step(overlaps, flags), doubts)


def _keys_of(tables: Sequence[GroupedTable]) -> dict[Hashable, Key]:
    return {name: key for table in tables for name, key in table.keys.items()}


def _is_expected(key: Key) -> Flags:
    expected = ~is_spare(key)
    if (usual := key.links.get(key.identity)) is not None:
        expected &= np.isin(np.arange(len(expected)), usual.to_numpy())
    return expected


def _seen_values(
    tables: Sequence[GroupedTable],
    keys: Mapping[Hashable, Key],
    groups: Sequence[NoisyTables],
    clear: Sequence[Flags],
    family: Family,
) -> tuple[dict[Hashable, Flags], list[Floats]]:
    """The values of each key that stand clear of zero, and `LiveCells.left_out`."""
    seen, left_out = {}, [np.zeros(1)] * len(groups)
    is_usual = [~table.layout.is_optional(table.level) for table in tables]
    for name, key in keys.items():
        holders = [at for at, table in enumerate(tables) if name in table.keys]
        seen[name] = np.any([tables[at].margin(clear[at], name) > 0 for at in holders], axis=0)
        evidence = []
        for number, group in enumerate(groups):
            if not (measured := [at for at in holders if at in group]):
                continue
            sums, precisions = [], []
            for at in measured:
                counted = _beside(tables[at], is_usual[at] | clear[at], name)
                sums.append([tables[at].margin(part * counted, name) for part in group[at].values])
                precisions.append(1 / (max(counted.sum() / len(seen[name]), 1) * group[at].deviation ** 2))
            parts = np.average(sums, axis=0, weights=precisions)
            sizes = np.abs(parts.sum(axis=0)) * sum(precisions) ** 0.5
            seen[name] |= sizes > beyond_noise(parts.size * len(keys), len(parts), family)
            evidence.append((number, parts, sizes > _DOUBTFUL * len(parts) ** 0.5))
        for number, parts, is_doubtful in evidence:
            hidden = is_doubtful & ~seen[name] & ~_is_expected(key)
            left_out[number] = left_out[number] + np.abs(parts[:, hidden]).sum(axis=1)
    return seen, left_out


def _beside(table: GroupedTable, flags: Flags, name: Hashable) -> Flags:
    """The cells that differ from a flagged one in this key at most."""
    grid = flags.reshape(list(table.shape.values()))
    return np.broadcast_to(grid.any(axis=list(table.keys).index(name), keepdims=True), grid.shape).ravel()


def _axes(
    keys: Mapping[Hashable, Key], values: Mapping[Hashable, Flags], seen: Mapping[Hashable, Flags], apart: set[Hashable]
) -> list[Axis]:
    """Keys of one origin share an axis, unless they are to stay `apart`. Only their live `values` are on it."""
    by_origin: dict[Hashable, dict[Hashable, Ints]] = defaultdict(dict)
    for name, key in keys.items():
        if name not in apart and len(keys) > 1 and (lineage := key.lineage()):
            by_origin[lineage.origin, len(lineage.positions)][name] = lineage.positions.to_numpy().astype(np.int64)
    shared = (_live_instances(axis, values, seen) for axis in by_origin.values() if len(axis) > 1)
    axes = [axis for axis in shared if axis]
    for name in (name for name in keys if not any(name in axis for axis in axes)):
        live = np.flatnonzero(values[name])
        axes.append({name: live if live.size else np.array([len(values[name]) - 1])})
    return axes


def _live_instances(axis: Axis, values: Mapping[Hashable, Flags], seen: Mapping[Hashable, Flags]) -> Axis | None:
    """None if rows were seen under a value that no instance has."""
    is_live = np.all([values[name][codes] for name, codes in axis.items()], axis=0)
    for name, codes in axis.items() if seen else ():
        is_wanted = seen[name].copy()
        is_wanted[codes[is_live]] = False
        is_live |= is_wanted[codes]
        is_wanted[codes] = False
        if is_wanted.any():
            return None
    return {name: codes[is_live] for name, codes in axis.items()} if is_live.any() else None


def _has_stray_cell(overlaps: Overlaps, table: int, clear: Flags) -> bool:
    return bool(clear.sum() > clear[overlaps.cells[table]].sum())


def _disagree(overlaps: Overlaps, margin: int, group: NoisyTables, family: Family) -> bool:
    """Whether tables differ on this margin by more than noise, as cells beyond their column's bounds can make them."""
    holders = [at for at in group if overlaps.refines[overlaps.of_table[at], margin]]
    if len(holders) < 2:
        return False
    sums, variances = np.zeros((2, len(holders), overlaps.sizes[margin]))
    for row, at in enumerate(holders):
        cells, noisy = overlaps.cells[at], group[at]
        sums[row] = overlaps.add_up(noisy.values.sum(axis=0)[cells], overlaps.of_table[at], margin)
        variances[row] = overlaps.add_up(np.ones(len(cells)), overlaps.of_table[at], margin)
        variances[row] *= len(noisy.values) * noisy.deviation**2
    gaps = np.abs(sums - np.average(sums, axis=0, weights=1 / variances))
    deviations = np.sqrt(np.maximum(variances - 1 / (1 / variances).sum(axis=0), 0))
    return bool(np.any(gaps > beyond_noise(sums.size, 1, family) * deviations + 1e-6 * np.abs(sums)))


def _in_step(overlaps: Overlaps, flags: list[Flags]) -> list[Flags]:
    """A cell of a margin that is empty in one table is empty in all."""
    shared, count = overlaps.shared_by(range(len(flags))), sum(map(len, flags))
    while count > (count := sum(int(each.sum()) for each in flags)):
        for margin, members in shared:
            is_live = np.all([overlaps.add_up(flags[at], overlaps.of_table[at], margin) for at in members], axis=0)
            for at in members:
                flags[at] = flags[at] & is_live[overlaps.parents(overlaps.of_table[at], margin)]
    return flags
