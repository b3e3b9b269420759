"""SQL over noisy tables: its result, its intervals, and the units behind each row. All of it is post-processing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from plb_engine.execution.grid import Floats
from plb_engine.queries.empty_groups import likely_groups
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.gate_facts import units_clear_of_zero
from plb_engine.queries.measurement import aggregate_id
from plb_engine.queries.redraws import NoisyColumn, Versions, redrawn
from plb_engine.queries.result_table import (
    CELL,
    floats,
    interval_columns,
    noisy_cells,
    sampling_errors_of,
    without_noise_digits,
)
from plb_engine.queries.tabulation import Tabulation
from plb_sql.calls import COUNTS
from plb_sql.errors import SqlError
from plb_sql.facts import Kind
from plb_sql.query import PLACE, Composite, Function, Query, aggregate_column, key_column, unique_names
from plb_sql.sandbox import Sandbox, sandbox

_SIZES = (1, 2, 3, 4, 5, 6, 8, 10, 11, 12, 15, 20, 25, 30, 40, 50, 100, 200, 500, 1_000, 10_000, 100_000)
"""The counts of units that are told apart, if the cells have more than so many."""
_TURN, _FOUND = "__turn", "__found"


class _Part:
    def __init__(self, name: str, query: Query, tabulation: Tabulation) -> None:
        self.query, self.tabulation = query, tabulation
        self.cells, estimates = noisy_cells(query, tabulation)
        shown = np.flatnonzero(tabulation.shown)  # Parts with one tabulation must list its cells alike.
        self._places = np.searchsorted(shown, self.cells[CELL].to_numpy())
        self._columns = {f"{name} {column}": column for column in estimates}
        errors = sampling_errors_of(query, tabulation)
        self.noisy = {
            full: NoisyColumn(estimates[column], shown, tabulation, errors.get(column))
            for full, column in self._columns.items()
        }
        self._kept = self._otherwise = np.ones(self.cells.height, np.bool_)
        if query.row_count is not None:
            counts = tabulation.estimates[aggregate_id(query.aggregates[query.row_count])]
            self._kept, self._otherwise = likely_groups(counts.at(self.cells[CELL].to_numpy()))
        self.is_in_doubt = bool(np.any(self._kept != self._otherwise))

    def table(self, cells: pl.DataFrame, *, otherwise: bool = False) -> pl.DataFrame:
        """`otherwise` keeps the groups that were taken as empty, or leaves out those that may be."""
        return self.query.noisy_table(cells).filter(self._otherwise if otherwise else self._kept)

    def with_withheld(self, *, is_large: bool) -> pl.DataFrame:
        """With as many groups again, like those that may have been withheld: the least of them, or the largest."""
        if (threshold := self.tabulation.people_needed) is None:
            return self.table(self.cells)
        changes = [
            pl.col(key_column(place)) + "'"
            for place, key in enumerate(self.query.keys)
            if key.public is None and key.facts.kind is Kind.TEXT
        ]
        for place, aggregate in enumerate(self.query.aggregates):
            column = pl.col(name := aggregate_column(place))
            if aggregate.function in COUNTS:
                changes.append(pl.lit(threshold if is_large else 1, pl.Float64).alias(name))
            elif aggregate.function is Function.SUM:
                changes.append(pl.lit(0.0).alias(name))
            else:
                changes.append(column.max() + 1 if is_large else column.min() - 1)
        unseen = (self.cells if self.cells.height else self.cells.clear(1)).with_columns(changes)
        return self.query.noisy_table(pl.concat([self.cells, unseen]))

    @cached_property
    def units(self) -> Floats:
        return units_clear_of_zero(self.tabulation, self.cells)

    def version(self, values: Mapping[str, Floats], otherwise: bool) -> pl.DataFrame:
        moved = (floats(column, values[full][self._places]) for full, column in self._columns.items())
        return self.table(self.cells.with_columns(moved), otherwise=otherwise)

    def without(self, size: float) -> pl.DataFrame:
        """Less the cells of fewer units than this."""
        return self.query.noisy_table(self.cells).filter(self._kept & (self.units >= size))

    def nudged(self, size: float) -> pl.DataFrame:
        """With those cells moved a little, and unevenly, so that no two moves cancel."""
        steps = pl.Series(np.where(self.units < size, 1 + np.arange(self.cells.height) % 2, 0))
        moved = (pl.col(each) + steps * (pl.col(each).abs() * 1e-3).clip(1) for each in self._columns.values())
        return self.table(self.cells.with_columns(moved))


class NoisyResult:
    """`rows` is the SQL's result on the values as they are printed."""

    def __init__(self, composite: Composite, parts: Mapping[str, _Part], box: Sandbox) -> None:
        self._composite, self._parts, self._box = composite, parts, box
        self._columns = {name: column for part in parts.values() for name, column in part.noisy.items()}
        box.hold({name: part.table(part.cells) for name, part in parts.items()})
        rows = box.rows(composite.sql)
        self.keys = [name for name in rows.columns if name in composite.exact]
        is_sorted = composite.needs_sorting and self.keys
        self.rows = rows.sort(self.keys, nulls_last=True, maintain_order=True) if is_sorted else rows
        self._identifying = [PLACE] if composite.traced else self.keys
        shown = rows.drop(PLACE, strict=False)
        self._noisy = [c.name for c in shown if c.name not in self.keys and c.dtype not in (pl.String, pl.Boolean)]
        names = unique_names([(name, name in self._noisy) for name in shown.columns])
        self.names = dict(zip(shown.columns, names, strict=True))
        """What each column is called in the table."""

    def table(self) -> pl.DataFrame:
        """With intervals."""
        estimates = self.estimates()
        columns = []
        for old, name in self.names.items():
            each, kind = self.rows[old], _KINDS.get(self.rows[old].dtype, Kind.FLOAT)
            columns += interval_columns(name, estimates[old], kind) if old in estimates else [each.alias(name)]
        return pl.DataFrame(columns)

    def estimates(self) -> dict[str, Estimate]:
        """For the numbers and dates that noise decides."""
        return dict(zip(self._noisy, self._estimates(), strict=True))

    def rows_in_doubt(self, keys: list[str]) -> tuple[pl.Series, pl.DataFrame]:
        """Which rows are there whenever the noise is drawn again; and the others that then appear."""
        outcomes = [self.rows]

        def record(versions: Versions) -> Floats:
            for tables in self._tables(versions, otherwise=False):
                self._box.hold(tables)
                outcomes.append(self._box.rows(self._composite.sql))
            return np.zeros((len(next(iter(versions.values()))), 1))

        if self._columns:
            redrawn(self._columns, np.zeros(1), record)
        seen = pl.concat((_numbered(each, keys) for each in outcomes), how="diagonal_relaxed")
        identity = pl.struct(*keys, _TURN)
        is_sure = seen.select(pl.len().over(identity) == len(outcomes)).to_series().head(self.rows.height)
        return is_sure, seen.filter(identity.is_first_distinct()).slice(self.rows.height).drop(_TURN)

    def lacking(self) -> list[Tabulation]:
        """The tabulations that may have withheld groups, if such groups would be among the rows."""
        found = [part.tabulation for part in self._parts.values() if part.tabulation.people_needed is not None]
        for is_large in (False, True) if found else ():
            self._box.hold({name: part.with_withheld(is_large=is_large) for name, part in self._parts.items()})
            rows = self._box.rows(self._composite.sql)
            if rows.height > self.rows.height or not self._same_keys(rows):
                return found
        return []

    def _same_keys(self, rows: pl.DataFrame) -> bool:
        return not self.keys or rows.select(self.keys).sort(self.keys).equals(self.rows[self.keys].sort(self.keys))

    def behind(self) -> tuple[pl.DataFrame | None, Floats, dict[str, Floats]]:
        """For the gate: the cell that each row shows, if it shows one; its units; and the fewest behind each value.

        A row has n units if it outlasts all smaller cells. A value draws on those whose move or loss it shows.
        """
        every = np.unique(np.concatenate([part.units for part in self._parts.values()]))
        sizes = (
            every
            if len(every) <= len(_SIZES)
            else np.unique(every[np.searchsorted(every, (0, *_SIZES)).clip(max=len(every) - 1)])
        )
        value, own = self._numbers(self.rows), self._parts.get(self._composite.traced or "")
        units, reach = np.full(self.rows.height, np.inf), np.full(value.shape, np.inf)
        for size, next_size in pairwise([*sizes, np.inf]):
            moved = self._rerun({name: part.nudged(next_size) for name, part in self._parts.items()})
            is_drawn = ~np.isnan(moved) & (moved != value)
            if own is None:
                left = self._matching({name: part.without(next_size) for name, part in self._parts.items()})
                is_drawn |= np.isnan(self._numbers(left))
                units = np.where(left[_FOUND].is_null().to_numpy(), np.minimum(units, size), units)
            reach = np.where(is_drawn & ~np.isnan(value), np.minimum(reach, size), reach)
        reaches = {self.names[name]: each for name, each in zip(self._noisy, reach, strict=True)}
        if own is None:
            return None, np.minimum(units, every.max(initial=0)), reaches
        places = self.rows[PLACE].to_numpy()
        return own.cells[places], own.units[places], reaches

    def _estimates(self) -> Iterator[Estimate]:
        if not self._noisy:
            return
        value, columns = self._numbers(self.rows), self._columns

        def around(centre: Floats, otherwise: bool) -> Estimate:
            def recompute(versions: Versions) -> Floats:
                return np.array(list(map(self._rerun, self._tables(versions, otherwise=otherwise))))

            return redrawn(columns, centre, recompute) if columns and value.size else Estimate(centre, centre, centre)

        found = around(value, False)
        if any(part.is_in_doubt for part in self._parts.values()):
            tables = {name: part.table(part.cells, otherwise=True) for name, part in self._parts.items()}
            other = around(self._rerun(tables), True)
            is_moved = ~np.isnan(other.value) & (other.value != value)
            low, high = np.minimum(found.low, other.low), np.maximum(found.high, other.high)
            found = Estimate(value, np.where(is_moved, low, found.low), np.where(is_moved, high, found.high))
        found = self._allowing_for_withheld(found)
        if any(part.tabulation.is_adrift for part in self._parts.values()):
            found = Estimate(value, value - np.inf, value + np.inf)
        is_positive = not (self._composite.may_be_negative or any(np.any(c.estimate.low < 0) for c in columns.values()))
        for name, *ends in zip(self._noisy, found.value, found.low, found.high, strict=True):
            estimate = Estimate(*ends)
            if is_positive and self.rows[name].dtype.is_numeric() and not np.any(estimate.value < 0):
                estimate = estimate.within(0, np.inf)
            yield without_noise_digits(estimate) if self.rows[name].dtype.is_float() else estimate

    def _tables(self, versions: Versions, *, otherwise: bool) -> Iterator[dict[str, pl.DataFrame]]:
        drawn = (dict(zip(versions, values, strict=True)) for values in zip(*versions.values(), strict=True))
        return ({name: part.version(each, otherwise) for name, part in self._parts.items()} for each in drawn)

    def _allowing_for_withheld(self, found: Estimate) -> Estimate:
        """Nothing limits how many groups were withheld, so an end is open wherever they would push the value."""
        if not self._composite.minds_rare_groups or not any(p.tabulation.people_needed for p in self._parts.values()):
            return found
        low, high = found.low, found.high
        for is_large in (False, True):
            moved = self._rerun({name: part.with_withheld(is_large=is_large) for name, part in self._parts.items()})
            push = np.where(np.isclose(moved, found.value, rtol=1e-12, atol=0), 0, moved - found.value)
            low, high = np.where(push < 0, -np.inf, low), np.where(push > 0, np.inf, high)
        return Estimate(found.value, low, high)

    def _rerun(self, tables: Mapping[str, pl.DataFrame]) -> Floats:
        return self._numbers(self._matching(tables))

    def _matching(self, tables: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
        """The same rows on other values: those with equal keys, in turn. One that is gone is all NULL."""
        self._box.hold(tables)
        try:
            rows = self._box.rows(self._composite.uncut_sql)
        except SqlError:
            rows = self.rows.clear()
        rows = (rows if rows.columns == self.rows.columns else self.rows.clear()).with_columns(
            pl.lit(True).alias(_FOUND)
        )
        keys = self._identifying
        if keys and rows.select(keys).equals(self.rows.select(keys)):
            return rows
        rows = _numbered(rows.cast(self.rows.select(keys).schema, strict=False), keys)
        return self._identities.join(rows, [*keys, _TURN], "left", nulls_equal=True, maintain_order="left")

    @cached_property
    def _identities(self) -> pl.DataFrame:
        return _numbered(self.rows, self._identifying).select(*self._identifying, _TURN)

    def _numbers(self, rows: pl.DataFrame) -> Floats:
        """As [column, row], with dates in days and timestamps in seconds."""
        columns = [rows[name] for name in self._noisy]
        numbers = [
            each.to_physical().cast(pl.Float64).to_numpy() / (1e6 if each.dtype == pl.Datetime else 1)
            for each in columns
        ]
        return np.array(numbers).reshape(len(columns), rows.height)


_KINDS: dict[object, Kind] = {pl.Int64(): Kind.INT, pl.Date(): Kind.DATE, pl.Datetime("us"): Kind.TIMESTAMP}


def _numbered(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    turn = pl.int_range(pl.len())
    return rows.with_columns((turn.over(keys) if keys else turn).alias(_TURN))


@contextmanager
def noisy_result(composite: Composite, tabulations: Mapping[str, Tabulation]) -> Iterator[NoisyResult]:
    """Raises SqlError if the SQL fails on these values. `tabulations` has each part's, by its name."""
    parts = {name: _Part(name, query, tabulations[name]) for name, query in composite.parts.items()}
    with sandbox(composite.lookups) as box:
        yield NoisyResult(composite, parts, box)
