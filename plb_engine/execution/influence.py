"""What each person adds to some estimates, and the sums of its products over people: their sampling covariance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Norm
from plb_engine.execution.cells import NO_CELL, whole_numbers
from plb_engine.execution.grid import ONE, Floats, Ints, add_up, run_numbers
from plb_engine.execution.measures import Measure, part_totals
from plb_engine.execution.narrowing import widened
from plb_engine.execution.numbering import equal_rows
from plb_engine.execution.partition import Partition
from plb_engine.execution.people import People
from plb_engine.execution.vectors import Pairs, lengths, scale, scale_factors
from plb_sql.facts import PERIOD, UNIT

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ROOT = 1 << 14
"""The grid that influences are on, so that their products are on that of ONE."""
_MOST_STEPS = 2.0**34


@dataclass(frozen=True, eq=False)
class LinearForm:
    """For each person and cell of a measure's one level, a weighted sum of that person's totals there."""

    measure: Measure
    weights: Floats
    """As [part, cell], for totals that are counted in rows."""
    position: pl.Expr | None = None
    cuts: Ints | None = None
    """With these, the parts come a second time, of only the rows whose position is below their cell's cut."""

    @property
    def fits(self) -> bool:
        """Otherwise one row in a cell that has no weight or cut could end a run."""
        parts, size = sum(group.width for group in self.measure.groups), self.measure.size
        has_cuts = self.position is not None and self.cuts is not None and self.cuts.shape == (size,)
        is_whole = len(self.measure.levels) == 1 and (has_cuts or self.position is None)
        return is_whole and self.weights.shape == (parts * (1 + has_cuts), size)


@dataclass(frozen=True)
class Product:
    """Of the forms at two positions: in each cell, or in each cell of the first `across` each of the second."""

    first: int
    second: int
    across: bool = False


def total_products(
    partition: Partition, forms: Sequence[LinearForm], products: Sequence[Product], norm: Norm, most_cells: int
) -> tuple[Ints, Ints]:
    """The products' totals end to end; and in each form's cells, the people for whom it is not zero.

    Claim: one person moves a product's totals by at most ONE in the norm, and a form's counts by at most `most_cells`
    times ONE in L1. Why: their vector in each form depends on their own rows alone, and is scaled to a length of _ROOT.
    The length of all products of two vectors' entries is the product of the lengths, and a cell by cell product has
    only some of those entries. Their counts are equal shares of that limit.
    """
    from scipy.sparse import csr_array

    is_linked = len({form.measure.rows.identity for form in forms}) > 1
    if is_linked and partition.rows_are_units:
        partition = _with_row_ids(partition)
    owners, entries, counts = [], [], []
    for form in forms:
        people = partition.people(form.measure.rows)
        pairs, steps = _steps(partition, form)
        person, is_present = run_numbers(pairs.person_edges), steps != 0
        cells = np.bincount(person[is_present], minlength=len(pairs.person_edges))[person]
        each = np.minimum(ONE, most_cells * ONE // np.maximum(cells, 1)) * is_present
        counts.append(add_up(pairs.cell, each, form.measure.size))
        factors = scale_factors(lengths([steps], pairs.person_edges, norm), _ROOT)
        entries.append((scale(steps, factors[person]), pairs.cell))
        first_rows = pairs.rows[pairs.row_edges[:-1]]
        owners.append(_ids(people)[first_rows] if is_linked else pl.DataFrame([people.of_rows()[first_rows]]))
    everyone = pl.concat(owners, how="vertical_relaxed")
    numbers = equal_rows(everyone).numbers if is_linked else everyone.to_series().to_numpy()
    height, own = int(numbers.max(initial=0)) + 1, np.split(numbers, np.cumsum([len(each) for each in owners])[:-1])
    vectors = [
        csr_array((values, (person, cell)), (height, form.measure.size))
        for form, person, (values, cell) in zip(forms, own, entries, strict=True)
    ]
    totals = [_total(vectors[each.first], vectors[each.second], each.across) for each in products]
    return np.concatenate(totals), np.concatenate(counts)


def _total(first: "csr_array", second: "csr_array", across: bool) -> Ints:
    totals = (first.T @ second).toarray() if across else first.multiply(second).sum(axis=0)
    return np.asarray(totals, np.int64).ravel()


def _steps(partition: Partition, form: LinearForm) -> tuple[Pairs, Ints]:
    """Each pair's value on the grid. Only zero is rounded to zero, so that no spread is lost to rounding."""
    measure, people = form.measure, partition.people(form.measure.rows)
    cell = measure.cells.locate(people)
    if (of_base := measure.levels[0].of_base) is not None:
        cell = np.append(of_base, NO_CELL)[cell]
    pairs = Pairs.of(people.of_rows(), cell, measure.size)
    ways: list[Callable[[Ints], Ints]] = [pairs.totals]
    if form.position is not None and form.cuts is not None:
        is_below = whole_numbers(people.evaluate(form.position).to_series()) < np.append(form.cuts, 0)[cell]
        ways.append(lambda values: pairs.totals(values * is_below))
    parts = (part for total in ways for group in part_totals(partition, measure, total) for part in group)
    values = np.zeros(len(pairs.cell))
    with np.errstate(all="ignore"):
        for part, weights in zip(parts, form.weights, strict=True):
            values += (np.minimum(part, ONE) if measure.once_per_cell else part) * weights[pairs.cell]
        values = np.nan_to_num(values * (_ROOT / ONE))
    return pairs, (np.sign(values) * np.rint(np.abs(values)).clip(1, _MOST_STEPS)).astype(np.int64)


def _ids(people: People) -> pl.DataFrame:
    """People are numbered afresh for other rows, so only their ids can match them."""
    return widened(people.frame.select(name for name in (UNIT, PERIOD) if name in people.frame.columns)).collect()


def _with_row_ids(partition: Partition) -> Partition:
    """Rows that are units have no ids. No SQL can name these, which only pass through to the rows that it makes."""
    tables, start = {}, 0
    for name, table in partition.tables.items():
        tables[name] = table.frame.with_columns(pl.int_range(start, start + pl.len(), dtype=pl.Int64).alias(UNIT))
        start += table.frame.height
    return Partition(tables)
