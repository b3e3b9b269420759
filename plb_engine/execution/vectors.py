"""Each person's sparse vector of totals by cell, its length, and scaling it down to a bound."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plb_engine.accounting.spend import Norm
from plb_engine.execution.grid import Floats, Ints, constant_of, run_edges, run_numbers, run_totals, sort_with_positions


@dataclass(frozen=True, eq=False)
class Pairs:
    """The distinct (person, cell) pairs of some rows, by person and then by cell."""

    cell: Ints
    person_edges: Ints
    """Person i has pairs `person_edges[i]:person_edges[i + 1]`. People with no pair are left out."""
    rows: Ints
    row_edges: Ints
    """Pair j has rows `rows[row_edges[j]:row_edges[j + 1]]`."""

    @classmethod
    def of(cls, person: Ints, cell: Ints, cells: int) -> "Pairs":
        """Group rows; those with a negative cell are dropped."""
        rows, kept_cell = np.arange(len(cell)), cell
        if cell.min(initial=0) < 0:
            rows = np.flatnonzero(cell >= 0)
            person, kept_cell = person[rows], cell[rows]
        cell_bits, row_bits = cells.bit_length(), len(cell).bit_length()
        key, rows = sort_with_positions((person << cell_bits) | kept_cell, rows)
        row_edges = run_edges(key)
        key = key.take(row_edges[:-1])
        # These are kept between stages, so they are stored narrow.
        narrow = np.int32 if max(cell_bits, row_bits) < 32 else np.int64
        cell, person_edges = key & ((1 << cell_bits) - 1), run_edges(key >> cell_bits)
        return cls(cell.astype(narrow), person_edges, rows.astype(narrow), row_edges.astype(narrow))

    def totals(self, values: Ints) -> Ints:
        """Each pair's total of a value that every row has."""
        if (constant := constant_of(values)) is not None:
            return self.row_counts() * constant if constant else np.zeros(len(self.cell), np.int64)
        return run_totals(values.take(self.rows), self.row_edges)

    def row_counts(self) -> Ints:
        return np.diff(self.row_edges).astype(np.int64)

    def person_of_pairs(self) -> Ints:
        return run_numbers(self.person_edges)


def lengths(parts: Sequence[Ints], person_edges: Ints, norm: Norm) -> Ints:
    """Each person's length over all the parts together, rounded up. An empty part counts as zeros.

    An L1 length is exact. For L2, a person's entries are first rounded up to 31 bits of their own L1 length, so that
    the squares add up exactly in 63 bits.
    """
    sizes = [np.abs(part) for part in parts if part.size]
    total = np.zeros(len(person_edges) - 1, np.int64)
    for size in sizes:
        total += run_totals(size, person_edges)
    if norm is Norm.L1:
        return total
    shift = np.maximum(np.frexp(total)[1] - 31, 0).astype(np.int64)
    pair_shift = shift.take(run_numbers(person_edges))
    squares = np.zeros_like(total)
    for size in sizes:
        np.negative(size, out=size)
        size >>= pair_shift  # An arithmetic shift of the negative rounds the magnitude up.
        size *= size
        squares += run_totals(size, person_edges)
    length: Ints = np.minimum(_ceil_sqrt(squares) << shift, total)
    return length


def _ceil_sqrt(squares: Ints) -> Ints:
    root = np.sqrt(squares).astype(np.int64)  # At most one short, or already enough.
    return np.where(root * root < squares, root + 1, root)


def scale_factors(length: Ints | Floats, bound: int) -> Floats:
    """What to multiply each person's vector by; `scale` then leaves it no longer than `bound`.

    Why: the factor is 1 only if the length is within the bound, which is below 2**53, so those entries stay exact.
    Otherwise five roundings, each within 2**-53, stand between an entry and entry * bound / length; the factor is
    lowered by 2**-48, and `scale` truncates towards zero. Each step is one IEEE operation on one person's integers.
    """
    return np.where(length <= bound, 1.0, bound / np.maximum(length, 1) * (1 - 2.0**-48))


def scale(values: Ints, factors: Floats) -> Ints:
    return (values * factors).astype(np.int64)
