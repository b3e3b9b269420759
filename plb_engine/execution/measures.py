"""A measure, and the two passes over it: count people by length, then total their bounded vectors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Norm
from plb_engine.errors import EngineBug
from plb_engine.execution import bernstein
from plb_engine.execution.cells import Cells, Level, new_token, stack_levels
from plb_engine.execution.grid import LENGTH_EDGES, ONE, Floats, Ints, add_up, on_grid, run_totals
from plb_engine.execution.partition import Partition
from plb_engine.execution.vectors import Pairs, lengths, scale, scale_factors
from plb_sql.query import Rows


@dataclass(frozen=True, eq=False)
class Group:
    """Totals that are bounded and noised as one vector. Whatever these say, a row adds an L1 length of at most ONE."""

    addend: pl.Expr
    """What a row adds: a Boolean, or a Float64 fraction of ONE. Null adds nothing."""
    otherwise: pl.Expr | None = None
    """A Boolean for one more part, which counts only rows whose addend is zero."""
    is_signed: bool = False
    counts_rows: bool = False
    """Whether a row adds either nothing or exactly ONE to one part."""
    ratios: tuple[pl.Expr, ...] = ()
    """Fractions in [0, 1] by which the addend is split, into Bernstein polynomials of `degrees`."""
    degrees: tuple[int, ...] = ()
    splits_weight: bool = False
    """Whether it is a weighted mean, of which only the ratio of the parts is wanted."""

    @property
    def width(self) -> int:
        """How many totals it has in each cell."""
        return len(bernstein.indexes(self.degrees)) + (self.otherwise is not None)


@dataclass(frozen=True, eq=False)
class Measure:
    """Groups of totals, over the cells of all levels, that scale each person by one factor."""

    rows: Rows
    cells: Cells
    levels: tuple[Level, ...]
    groups: tuple[Group, ...]
    once_per_cell: bool = False
    """Whether a person's total in a cell stops at ONE, as when counting people."""
    token: int = field(default_factory=new_token, init=False)

    def __post_init__(self) -> None:
        if not all(level.fits(self.cells) for level in self.levels):
            raise EngineBug("A level does not fit its cells.")

    @property
    def size(self) -> int:
        return sum(level.size for level in self.levels)

    def by_group(self, totals: Ints) -> list[Ints]:
        return np.split(totals, np.cumsum([group.width for group in self.groups])[:-1])


class _Vectors:
    """The vectors of a partition's people: for each group, for each part, a value for each (person, cell) pair."""

    def __init__(self, cell: Ints, person_edges: Ints, groups: list[list[Ints]]) -> None:
        self.cell, self.person_edges = cell, person_edges
        # Most columns have no NULLs, so the part that counts them is all zeros, and is left empty.
        self.groups = [[part if part.any() else np.zeros(0, np.int64) for part in group] for group in groups]
        self._lengths: dict[tuple[int, Norm], Ints] = {}

    def lengths(self, group: int, norm: Norm) -> Ints:
        if (group, norm) not in self._lengths:
            self._lengths[group, norm] = lengths(self.groups[group], self.person_edges, norm)
        return self._lengths[group, norm]


def count_lengths(partition: Partition, measure: Measure, norm: Norm) -> Ints:
    """For each group, how many people have a length in each bin of LENGTH_EDGES."""
    vectors = vectors_of(partition, measure)
    counts = np.array([length_histogram(vectors.lengths(group, norm)) for group in range(len(measure.groups))])
    partition.shelve("vectors")
    return counts


def count_units(partition: Partition, rows: Rows) -> Ints:
    return np.array([partition.people(rows).count])


def count_broad_people(partition: Partition, rows: Rows, cells: Cells, ratio: float) -> Ints:
    """How many people have a breadth (their row counts' L1 length over its L2) of at most `ratio`, and the rest."""
    pairs = partition.remember("pairs", (rows.identity, cells.token), lambda: _pairs(partition, rows, cells))
    counts = pairs.row_counts()
    total, squares = run_totals(counts, pairs.person_edges), run_totals(counts * counts, pairs.person_edges)
    return np.bincount(total > ratio * np.sqrt(squares), minlength=2)


def length_histogram(length: Ints | Floats) -> Ints:
    """Claim: each person adds 1 to at most one bin."""
    ordered = np.sort(length[length > 0])
    return np.diff(np.searchsorted(ordered, LENGTH_EDGES[:-1], side="right"), prepend=0, append=len(ordered))


def total_bounded(
    partition: Partition, measure: Measure, limits: Sequence[Mapping[Norm, int]], *, together: bool
) -> tuple[Ints, Ints]:
    """The totals of the scaled vectors, as [part, cell]; and what scaling took away, as [group, cap].

    Claim: one person moves a group's totals by no more than each of its limits, and its loss at the cap
    LENGTH_EDGES[i] by no more than that cap. Why: both are sums over people of values that depend on that person's
    rows alone; the vector is scaled by the least of its factors (in any group, if `together`), and the loss is cut.
    """
    vectors = vectors_of(partition, measure)
    factors = [
        np.min([scale_factors(vectors.lengths(group, norm), length) for norm, length in own.items()], axis=0)
        for group, own in enumerate(limits)
    ]
    factors = [np.min(factors, axis=0)] * len(factors) if together else factors
    totals = [
        each
        for group, own in zip(vectors.groups, factors, strict=True)
        for each in scaled_totals(vectors.cell, vectors.person_edges, group, own, measure.size)
    ]
    losses = [capped_losses(vectors.lengths(group, Norm.L1), own) for group, own in enumerate(factors)]
    return np.array(totals), np.array(losses)


def scaled_totals(cell: Ints, person_edges: Ints, group: list[Ints], factors: Floats, size: int) -> Iterator[Ints]:
    """Few people are scaled, so it is quickest to total everyone and take away what those few lose."""
    heavy = np.flatnonzero(factors < 1)
    starts, counts = person_edges[heavy], person_edges[heavy + 1] - person_edges[heavy]
    pairs = np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
    for part in group:
        if not part.size:
            yield np.zeros(size, np.int64)
            continue
        own = part.take(pairs)
        lost = add_up(cell.take(pairs), own - scale(own, np.repeat(factors[heavy], counts)), size)
        yield add_up(cell, part, size) - lost


def capped_losses(mass: Ints, factors: Floats) -> Ints:
    clipped = factors < 1
    losses = np.sort(scale(mass[clipped], 1 - factors[clipped]))
    within = np.searchsorted(losses, LENGTH_EDGES)
    capped: Ints = np.append(0, np.cumsum(losses))[within] + (len(losses) - within) * LENGTH_EDGES
    return capped


def total_limited(partition: Partition, measure: Measure, lengths: Mapping[Norm, int]) -> Ints:
    """The totals, as [part, cell], with each group held to these lengths. None may be shorter than one row's."""
    if not partition.rows_are_units:
        return total_bounded(partition, measure, [lengths] * len(measure.groups), together=True)[0]
    return at_levels(measure, total_rows(partition, measure))


def total_rows(partition: Partition, measure: Measure) -> Ints:
    """The totals of rows that are units, and so need no bound, as [part, base cell]."""
    cell = measure.cells.locate(partition.people(measure.rows))  # NO_CELL lands in a spare last cell.
    groups = part_totals(partition, measure, lambda values: add_up(cell, values, measure.cells.size + 1)[:-1])
    return np.array([part for group in groups for part in group])


def at_levels(measure: Measure, base: Ints) -> Ints:
    if all(level.of_base is None for level in measure.levels):
        return np.tile(base, len(measure.levels))
    stacked = stack_levels(measure.levels, np.arange(measure.cells.size))
    return np.array([add_up(stacked, np.tile(part, len(measure.levels)), measure.size) for part in base])


def part_totals(partition: Partition, measure: Measure, total: bernstein.Total) -> list[list[Ints]]:
    def exprs(group: Group) -> Iterator[pl.Expr]:
        yield from (ratio.cast(pl.Float64) for ratio in group.ratios)
        yield (addend := group.addend.fill_null(strategy="zero"))
        if group.otherwise is not None:
            yield (group.otherwise & ~addend.cast(pl.Boolean)).fill_null(False)

    columns = partition.people(measure.rows).evaluate(*chain(*map(exprs, measure.groups))).iter_columns()
    values = []
    for group in measure.groups:
        ratios, addend = [on_grid(next(columns).to_numpy(), 0) for _ in group.ratios], next(columns)
        parts = bernstein.split(_integers(addend, 0 if ratios else -ONE), ratios, group.degrees, total)
        if group.otherwise is not None:
            parts.append(total(_integers(next(columns), 0)))
        values.append(parts)
    return values


def _integers(column: pl.Series, least: int) -> Ints:
    """Most flags are the same in every row, and then take no memory."""
    if column.dtype != pl.Boolean:
        return on_grid(column.to_numpy(), least)
    if (is_any := column.any()) == column.all() or column.is_empty():
        return np.broadcast_to(np.int64(ONE * is_any), len(column))
    return column.to_numpy().astype(np.int64) * ONE


def _pairs(partition: Partition, rows: Rows, cells: Cells) -> Pairs:
    people = partition.people(rows)
    return Pairs.of(people.of_rows(), cells.locate(people), cells.size)


def vectors_of(partition: Partition, measure: Measure) -> _Vectors:
    def build() -> _Vectors:
        token = measure.rows.identity, measure.cells.token
        pairs = partition.remember("pairs", token, lambda: _pairs(partition, measure.rows, measure.cells))
        groups = part_totals(partition, measure, pairs.totals)
        if len(measure.levels) > 1 or measure.levels[0].of_base is not None:
            copies = len(measure.levels)
            person, cell = np.tile(pairs.person_of_pairs(), copies), stack_levels(measure.levels, pairs.cell)
            pairs = Pairs.of(person, cell, measure.size)
            groups = [[pairs.totals(np.tile(part, copies)) for part in group] for group in groups]
        if measure.once_per_cell:
            groups = [[np.minimum(part, ONE) for part in group] for group in groups]
        return _Vectors(pairs.cell, pairs.person_edges, groups)

    return partition.remember("vectors", measure.token, build)
