"""The margins that tables have in common. All of this follows from their keys, and no cross of two tables is built."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, reduce

import numpy as np

from plb_engine.execution.grid import Flags, Floats, Ints
from plb_engine.queries.layout import Layout

Axis = Mapping[Hashable, Ints]
"""Keys that group one thing, such as its county and its state: the position of each key's value for each instance."""


class Overlaps:
    """Margins: the tables themselves, the grand total, and whatever two margins can both be added up to.

    They are numbered from coarse to fine, so the grand total is margin 0.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        refines: Flags,
        parents: Callable[[int, int], Ints],
        is_nested: Sequence[bool],
        tables: Sequence[tuple[int, Ints]],
    ) -> None:
        self.sizes = np.array(sizes, np.int64)
        self.refines = refines
        """As [fine, coarse]. Each margin refines itself."""
        self.parents = cache(parents)
        """For a fine margin and a coarse one, the coarse cell that holds each fine cell."""
        self.is_nested = is_nested
        """Whether a margin's own margins cross hierarchies only, as residuals need if they are to be orthogonal."""
        self.of_table = np.array([margin for margin, _ in tables])
        self.cells = [cells for _, cells in tables]
        """Where the cells of each table's margin lie among all the table's cells."""

    def add_up(self, values: Floats | Flags, fine: int, coarse: int) -> Floats:
        if fine == coarse:
            return values.astype(np.float64)
        return np.bincount(self.parents(fine, coarse), values, self.sizes[coarse]).astype(np.float64, copy=False)

    def below(self, margin: int) -> list[int]:
        return np.flatnonzero(self.refines[margin, :margin]).tolist()

    def next_below(self, margin: int) -> list[int]:
        """The finest of a margin's own margins."""
        below = self.below(margin)
        return [each for each in below if self.refines[below, each].sum() == 1]

    def shared_by(self, tables: Sequence[int]) -> list[tuple[int, list[int]]]:
        """From fine to coarse, each margin that some of these tables share with no finer one, and those tables."""
        shared: dict[tuple[int, ...], int] = {}
        holds = self.refines[self.of_table[list(tables)]]
        for margin in np.flatnonzero(holds.sum(axis=0) > 1)[::-1].tolist():
            shared.setdefault(tuple(np.compress(holds[:, margin], tables).tolist()), margin)
        return [(margin, list(members)) for members, margin in shared.items()]


def of_grids(axes: Sequence[Axis], tables: Sequence[Mapping[Hashable, int]]) -> Overlaps:
    """Each table is given as its keys, in order, with their numbers of values."""
    splits = [_Splits(axis) for axis in axes]
    own = np.array([[each.by_keys(table) for each in splits] for table in tables], np.int64)
    own = own.reshape(len(tables), len(axes))

    def shape(margin: Sequence[int]) -> list[int]:
        return [len(each.examples[split]) for each, split in zip(splits, margin, strict=True)]

    def meets(margin: Sequence[int], others: Ints) -> Ints:
        met = np.zeros_like(others)
        for at in np.flatnonzero(margin).tolist():
            kinds, inverse = np.unique(others[:, at], return_inverse=True)
            met[:, at] = np.array([splits[at].meet(margin[at], kind) for kind in kinds.tolist()])[inverse]
        return met

    found: set[tuple[int, ...]] = set()
    waiting = {(0,) * len(axes), *map(tuple, own.tolist())}
    while waiting:
        found.add(margin := waiting.pop())
        waiting |= set(map(tuple, meets(margin, own).tolist())) - found
    margins = sorted(found, key=lambda margin: (math.prod(shape(margin)), margin))
    matrix = np.array(margins, np.int64).reshape(len(margins), len(axes))
    refines = np.array([(meets(margin, matrix) == matrix).all(axis=1) for margin in margins])

    def parents(fine: int, coarse: int) -> Ints:
        strides = _strides(shape(margins[coarse]))
        steps = zip(splits, margins[fine], margins[coarse], strides, strict=True)
        return _outer_sum([each.labels[to][each.examples[of]] * stride for each, of, to, stride in steps if of])

    def cells(table: Mapping[Hashable, int], margin: Sequence[int]) -> Ints:
        strides = dict(zip(table, _strides(list(table.values())), strict=True))
        steps = [
            [axis[key][each.examples[split]] * strides[key] for key in axis if key in table]
            for axis, each, split in zip(axes, splits, margin, strict=True)
        ]
        return _outer_sum([np.sum(each, axis=0) for each in steps if each])

    is_nested = [
        all(splits[at].are_nested(set(matrix[below, at].tolist())) for at in np.flatnonzero(margin))
        for margin, below in zip(margins, refines, strict=True)
    ]
    numbers = {margin: number for number, margin in enumerate(margins)}
    placed = [(numbers[tuple(row)], cells(table, row)) for table, row in zip(tables, own.tolist(), strict=True)]
    return Overlaps([math.prod(shape(margin)) for margin in margins], refines, parents, is_nested, placed)


def of_listed_cells(layout: Layout) -> Overlaps:
    """For the grouping sets of one query whose keys were chosen privately."""
    found = {frozenset[int]()}
    for own in map(frozenset, layout.sets):
        found |= {own, *(own & other for other in found)}
    sets = sorted(found, key=lambda each: (len(each), sorted(each)))
    closed = Layout(layout.keys, [tuple(sorted(each)) for each in sets], layout.cells)

    def parents(fine: int, coarse: int) -> Ints:
        return np.arange(closed.sizes[fine]) if fine == coarse else closed.parent_cells(fine, coarse)

    refines = np.array([[coarse <= fine for coarse in sets] for fine in sets])
    is_nested = [bool((refines | refines.T)[np.ix_(below, below)].all()) for below in refines]
    tables = [
        (sets.index(frozenset(own)), np.arange(size)) for own, size in zip(layout.sets, layout.sizes, strict=True)
    ]
    return Overlaps(closed.sizes, refines, parents, is_nested, tables)


class _Splits:
    """The ways in which an axis is split into groups, each with a number. Split 0 has one group."""

    def __init__(self, axis: Axis) -> None:
        self._axis, self._numbers = axis, dict[bytes, int]()
        self.labels: list[Ints] = []
        """For each split, the group of each instance."""
        self.examples: list[Ints] = []
        """For each split, an instance of each group."""
        self.meet, self._by_keys = cache(self._meet), cache(self._crossed)
        self._number(np.zeros(len(next(iter(axis.values()))), np.int64))

    def by_keys(self, keys: Mapping[Hashable, int]) -> int:
        return self._by_keys(tuple(key for key in self._axis if key in keys))

    def are_nested(self, splits: set[int]) -> bool:
        return all(self.meet(one, other) in (one, other) for one in splits for other in splits)

    def _crossed(self, keys: tuple[Hashable, ...]) -> int:
        codes = (self._axis[key] for key in keys)
        return self._number(reduce(lambda label, code: label * (code.max() + 1) + code, codes, self.labels[0]))

    def _meet(self, one: int, other: int) -> int:
        """The finest split that both refine: groups that share an instance are joined."""
        first, second = self.labels[one], self.labels[other]
        for fine, labels, coarse, kept in ((one, first, other, second), (other, second, one, first)):
            if np.array_equal(kept[self.examples[fine]][labels], kept):
                return coarse
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        size = len(self.examples[one]) + len(self.examples[other])
        edges = coo_array((np.ones(len(first)), (first, second + len(self.examples[one]))), (size, size))
        return self._number(connected_components(edges, directed=False)[1][first])

    def _number(self, labels: Ints) -> int:
        _, examples, inverse = np.unique(labels, return_index=True, return_inverse=True)
        in_order = np.argsort(np.argsort(examples))[inverse]
        number = self._numbers.setdefault(in_order.tobytes(), len(self._numbers))
        if number == len(self.labels):
            self.labels.append(in_order)
            self.examples.append(np.sort(examples))
        return number


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[at + 1 :]) for at in range(len(shape))]


def _outer_sum(steps: Sequence[Ints]) -> Ints:
    total: Ints = reduce(np.add.outer, steps, np.zeros(1, np.int64)).ravel()
    return total
