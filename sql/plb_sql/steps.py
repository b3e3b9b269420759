"""The picklable steps of `Rows.build`.

Claim: if each row of a step's inputs depends on one unit's rows alone, so does each row of its output.
Why: `Filter` and `MarkRows` work row by row, `Stack` changes no row, and `GroupRows`, `Extend` and `Join` are given
UNIT and PERIOD among their keys whenever they bring two private rows together. No step depends on the order of rows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from plb_sql.facts import PERIOD, UNIT
from plb_sql.limits import MAX_FAN_OUT, MAX_JOINED_ROWS
from plb_sql.query import Ordering, RowTest, sort_arguments

_FEW = 4

Frames = Mapping[str, pl.LazyFrame]
RowSource = Callable[[Frames], pl.LazyFrame]


class ScanColumns(NamedTuple):
    """Some columns of one scan, by their declared names."""

    columns: frozenset[str]
    prefix: str


@dataclass(frozen=True, eq=False)
class Scan:
    """A table, with a prefix that keeps its columns apart from those of the query's other tables."""

    table: str
    prefix: str
    public_rows: pl.DataFrame | None
    tests: tuple[RowTest, ...] = ()
    """A row that fails one reaches no other step, so it makes no difference whether the reader has dropped it."""
    limited: tuple[str, ...] = ()
    """UNIT and PERIOD, if a unit with more than `max_unit_rows` is left out. That comes before the tests."""
    max_unit_rows: int = 0
    is_late: bool = False
    """Whether `WithResults` gives the rows, for which `public_rows` only stands in."""

    def __call__(self, frames: Frames) -> pl.LazyFrame:
        rows = frames[self.table] if self.public_rows is None else self.public_rows.lazy()
        rows = frames.get(self.table, rows) if self.is_late else rows
        if self.limited:  # Held, so that no later expression is moved ahead of the limit.
            rows = _held(rows.filter(pl.len().over(self.limited) <= self.max_unit_rows))
        if self.prefix:
            own = [name for name in rows.collect_schema() if name not in (UNIT, PERIOD)]
            rows = rows.rename({name: self.prefix + name for name in own})
        return rows.filter(test.holds for test in self.tests) if self.tests else rows


@dataclass(frozen=True, eq=False)
class WithResults:
    """A query's rows, once the noisy results that they are joined to are known. Those are public by then."""

    source: RowSource
    results: Mapping[str, pl.DataFrame]

    def __call__(self, frames: Frames) -> pl.LazyFrame:
        return self.source({**frames, **{name: rows.lazy() for name, rows in self.results.items()}})


@dataclass(frozen=True, eq=False)
class Filter:
    source: RowSource
    test: pl.Expr

    def __call__(self, frames: Frames) -> pl.LazyFrame:
        return self.source(frames).filter(self.test)


@dataclass(frozen=True, eq=False)
class MarkRows:
    """Adds a column that each row decides alone."""

    source: RowSource
    name: str
    value: pl.Expr = field(default_factory=lambda: pl.lit(True))

    def __call__(self, frames: Frames) -> pl.LazyFrame:
        return self.source(frames).with_columns(self.value.alias(self.name))


@dataclass(frozen=True, eq=False)
class Stack:
    first: RowSource
    second: RowSource

    def __call__(self, frames: Frames) -> pl.LazyFrame:
        return pl.concat([self.first(frames), self.second(frames)], how="diagonal")


@dataclass(frozen=True, eq=False)
class GroupRows:
    source: RowSource
    inputs: Mapping[str, pl.Expr]
    """Columns to add first, in order."""
    keys: tuple[str, ...]
    totals: Mapping[str, pl.Expr]

    def __call__(self, frames: Frames) -> pl.LazyFrame:
        return _with_inputs(self.source(frames), self.inputs).group_by(self.keys).agg(**self.totals)


@dataclass(frozen=True, eq=False)
class Extend:
    """Adds a window's column. Rows that tie in `order` are sorted by all they hold, so only equal ones can swap.

    Columns count in the frame's order, since their names differ between two uses of one WITH query.
    """

    source: RowSource
    inputs: Mapping[str, pl.Expr]
    order: tuple[Ordering, ...]
    name: str
    value: pl.Expr | Callable[[pl.DataFrame], pl.Series]
    siblings: frozenset[str]
    """The columns of the same SELECT's earlier windows. They break no tie, so that all its windows see one order."""

    def __call__(self, frames: Frames) -> pl.LazyFrame:
        rows = self.source(frames)
        types = [(name, dtype) for name, dtype in rows.collect_schema().items() if name not in self.siblings]
        ties = [pl.col(name) for name, _ in types] + [1 / pl.col(name) for name, dtype in types if dtype.is_float()]
        # The reciprocals tell 0.0 from -0.0.
        by, descending, nulls_last = sort_arguments([*self.order, *(Ordering(tie, False, False) for tie in ties)])
        rows = _with_inputs(rows, self.inputs).sort(
            by, descending=descending, nulls_last=nulls_last, maintain_order=True
        )
        if isinstance(self.value, pl.Expr):
            return rows.with_columns(self.value.alias(self.name)).drop(self.inputs)
        held = rows.collect(engine="in-memory")
        return held.with_columns(self.value(held).alias(self.name)).drop(self.inputs).lazy()


def _with_inputs(rows: pl.LazyFrame, inputs: Mapping[str, pl.Expr]) -> pl.LazyFrame:
    for name, expr in inputs.items():
        rows = rows.with_columns(expr.alias(name))
    return rows


@dataclass(frozen=True, eq=False)
class Join:
    left: RowSource
    right: RowSource
    shared: tuple[str, ...]
    """UNIT and PERIOD, when both sides are private."""
    keys: tuple[tuple[pl.Expr, pl.Expr], ...]
    keep_unmatched: bool
    test: pl.Expr | None = None
    tested_columns: frozenset[str] = frozenset()
    origins: tuple[ScanColumns | None, ...] = ()
    """What each left key is made of."""
    mark: str | None = None
    """For EXISTS and IN: each left row is kept once, and gains only this column, which is true if it matches."""
    most_matches: int | None = None
    """For a noisy result, the rows that may match one key. Limits rest on it, so further ones are dropped."""
    nulls_equal: bool = False
    """For a window's noisy result, in which NULL is a partition like any other."""
    multiplies: bool = False
    """Whether the rows that it adds for a unit can grow with the unit's own."""
    limited: tuple[str, ...] = ()
    """UNIT and PERIOD, if a unit is left out when the join would add more than `max_unit_rows` to its rows."""
    max_unit_rows: int = MAX_JOINED_ROWS
    caps_fan_out: bool = False
    """Whether it is also left out when it would get more than MAX_FAN_OUT rows for each that it has in a table."""

    def __call__(self, frames: Frames) -> pl.LazyFrame:
        # With no key at all, a constant pairs each row with every row of a lookup table.
        pairs = self.keys if self.keys or self.shared else ((pl.lit(0), pl.lit(0)),)
        keys = {f"__key_{position}": pair for position, pair in enumerate(pairs)}
        left = self.left(frames).with_columns(**{name: pair[0] for name, pair in keys.items()})
        right = self.right(frames).with_columns(**{name: pair[1] for name, pair in keys.items()})
        on = [*self.shared, *keys]
        if self.most_matches:
            ordered = right.sort(pl.all())
            right = _held(ordered.filter(pl.int_range(pl.len()).over(on) < self.most_matches))
        if self.mark and self.test is None:
            left, right = _held(left), _held(right.select(on))
            if _FEW * left.collect().height < right.collect().height:  # Looking keys up is quicker than listing them.
                right = right.join(left, on=on, how="semi")
            found = right.unique().with_columns(pl.lit(True).alias(self.mark))
            return left.join(found, on=on, how="left").drop(*keys)
        if self.limited:
            left = _held(left)
            right = _held(right.join(left, on=on, how="semi") if self.shared else right)
            left = left.join(self._explosive_units(left, right, on, frames), on=self.limited, how="anti")
        if self.test is None:
            rows = left.join(right, on=on, how="left" if self.keep_unmatched else "inner", nulls_equal=self.nulls_equal)
            return rows.drop(*keys)
        if self.keep_unmatched:
            left, right = _held(left), _held(right)
        rows = left.join(right, on=on).filter(self.test)
        if self.keep_unmatched:
            alike = partial(left.join, rows, on=_exactly(left, {*on, *self.tested_columns}), nulls_equal=True)
            matched = alike(how="semi").with_columns(pl.lit(True).alias(self.mark)) if self.mark else rows
            rows = pl.concat([matched, alike(how="anti")], how="diagonal")
        return rows.drop(*keys)

    def _explosive_units(self, left: pl.LazyFrame, right: pl.LazyFrame, on: list[str], frames: Frames) -> pl.LazyFrame:
        """The units whose rows would multiply past a limit. They are left out, so that no one person can end a run."""
        unit = self.limited
        ours, theirs = _counted(left, [*dict.fromkeys([*unit, *on])], "__l"), _counted(right, on, "__r")
        pairs = pl.col("__l") * pl.col("__r").fill_null(1)
        added = pairs - (pl.max_horizontal("__l", "__r") if self.shared else pl.col("__l"))
        sizes = ours.join(theirs, on=on, how="left").group_by(unit).agg(__pairs=pairs.sum(), __added=added.sum())
        is_explosive = pl.col("__added") > self.max_unit_rows
        if self.caps_fan_out:
            sizes = _held(sizes.filter(is_explosive | (pl.col("__pairs") > MAX_FAN_OUT)))  # few units, if any
            scanned = (scan(frames).join(sizes, on=unit, how="semi") for scan in private_scans(self))
            read = pl.concat(_counted(rows, unit, "__read") for rows in scanned)
            sizes = sizes.join(read.group_by(unit).max(), on=unit)
            is_explosive |= pl.col("__pairs") > MAX_FAN_OUT * pl.col("__read")
        return sizes.filter(is_explosive)


def _held(rows: pl.LazyFrame) -> pl.LazyFrame:
    """For rows that are used more than once. Left lazy, even if cached, the plan would double with each join."""
    return rows.collect(engine="in-memory").lazy()


def _counted(rows: pl.LazyFrame, keys: Sequence[str], name: str) -> pl.LazyFrame:
    return rows.group_by(keys).agg(pl.len().cast(pl.Int64).alias(name))


def inputs_of(step: RowSource) -> dict[str, RowSource]:
    names = ("left", "right") if isinstance(step, Join) else ("first", "second") if isinstance(step, Stack) else ()
    return {name: getattr(step, name) for name in names or (() if isinstance(step, Scan) else ("source",))}


def rebuilt(step: Any, changes: Mapping[str, object]) -> RowSource:
    changed: RowSource = replace(step, **changes)
    return changed


def private_scans(step: RowSource) -> list[Scan]:
    match step:
        case Scan(public_rows=None):
            return [step]
        case Filter() | MarkRows() | GroupRows() | Extend():
            return private_scans(step.source)
        case Stack(first, second) | Join(first, second):
            return private_scans(first) + private_scans(second)
    return []


def has_one_row_each(step: RowSource, unit: tuple[str, ...]) -> bool:
    match step:
        case Filter() | MarkRows() | Extend():
            return has_one_row_each(step.source, unit)
        case Join(left, right):
            return has_one_row_each(left, unit) and bool(step.mark or (step.shared and has_one_row_each(right, unit)))
    return isinstance(step, GroupRows) and set(step.keys) <= set(unit)


def _exactly(left: pl.LazyFrame, deciding: set[str]) -> list[pl.Expr]:
    """Rows that agree on every deciding column match alike, so no row number, and no row order, is needed."""
    return [
        pl.col(name).cast(pl.String) if dtype.is_float() else pl.col(name)  # a join would equate 0.0 and -0.0
        for name, dtype in left.collect_schema().items()
        if name in deciding
    ]
