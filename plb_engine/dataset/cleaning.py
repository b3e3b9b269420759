"""Stored rows become cleaned rows. A row's values depend on that row alone, and no cell can raise."""

from collections.abc import Collection, Mapping
from datetime import date

import polars as pl

from plb_engine.dataset.cells.date_patterns import USUAL_CENTURY, century_within
from plb_engine.dataset.cells.dates import clean_date, clean_timestamp
from plb_engine.dataset.cells.ids import clean_unit
from plb_engine.dataset.cells.labels import clean_category, is_missing_code
from plb_engine.dataset.cells.numbers import EITHER_MARK, clean_bool, clean_float, clean_int, fits_int64
from plb_engine.dataset.cells.shortcuts import apply, by_distinct
from plb_engine.dataset.cells.text import clean_text, is_blank, only, spelt
from plb_engine.dataset.expressions import compile_setting, sql_table
from plb_engine.dataset.selection import EVERYTHING, Selection
from plb_engine.dataset.spec import ColumnSpec, TableSpec
from plb_engine.errors import InputError
from plb_sql.facts import OOD, PERIOD, UNIT, Kind, Value
from plb_sql.query import RowTest

PARSED_KINDS = (Kind.BOOL, Kind.INT, Kind.FLOAT, Kind.DATE, Kind.TIMESTAMP)
"""The kinds whose cells can be unreadable."""


def unreadable_column(name: str) -> str:
    """The name of the flag that marks a column's unreadable cells."""
    return f"__unreadable_{name}"


def _value_column(name: str) -> str:
    return f"__value_{name}"


def column(name: str) -> pl.Expr:
    """A column by its name, even a name such as `*` that Polars would take for a pattern."""
    return pl.selectors.by_name(name).as_expr() if name == "*" or name.startswith("^") else pl.col(name)


class Cleaner:
    """Cleans some of a table's columns, with its unit and period, and keeps the selected rows."""

    def __init__(
        self,
        table: TableSpec,
        columns: Collection[str],
        *,
        integer_units: bool,
        selection: Selection = EVERYTHING,
        flags: bool,
    ) -> None:
        self._table, self._integer_units, self._selection = table, integer_units, selection
        self._per = compile_setting(table.per, sql_table(table), table.place) if table.per else None
        needed = {*columns, *selection.columns, *(self._per.columns if self._per else ())}
        self._columns = [spec for name, spec in table.columns.items() if name in needed]
        self._flagged = [spec for spec in self._columns if _is_parsed(spec)]
        self._output = [
            *(spec.name for spec in self._columns if spec.name in columns),
            *([UNIT] if table.unit else []),
            *([PERIOD] if self._per and selection.period is None else []),
            *(unreadable_column(spec.name) for spec in self._flagged if flags and spec.name in columns),
        ]
        self.stored_columns = [name for name in table.stored_columns if name in needed or name == table.unit]

    def __call__(self, rows: pl.LazyFrame, carried: Collection[str] = ()) -> pl.LazyFrame:
        """`carried` names other columns of `rows`, which pass through as they are."""
        types, decimal = rows.collect_schema(), self._table.csv.decimal
        declared = [self._table.columns[name] for name in self.stored_columns if name in self._table.columns]
        rows = rows.with_columns(without_codes(spec, types[spec.name], decimal) for spec in declared if spec.missing)
        rows = rows.with_columns(
            *(parsed(spec, types[spec.name], decimal).alias(_value_column(spec.name)) for spec in self._columns),
            *self._unit(types),
        ).with_columns(
            *(_without_coded_dates(spec).alias(spec.name) for spec in self._columns),
            *(_unreadable(spec, types[spec.name]).alias(unreadable_column(spec.name)) for spec in self._flagged),
        )
        if self._table.unit:
            rows = rows.filter(pl.col(UNIT).is_not_null())
        if self._per:
            rows = rows.with_columns(self._per.expr.alias(PERIOD)).filter(self._in_period(self._per))
        if self._selection.tests:
            rows = self._selected(rows)
        output = [*self._output, *carried]
        return rows.select(map(column, output)) if output else rows.drop(pl.selectors.all())

    def _selected(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """A misread cell rules nothing out, so that the check for dirty columns sees what a filter may have lost."""

        def may_hold(test: RowTest) -> pl.Expr:
            return pl.any_horizontal(test.holds, *(_misread(self._table.columns[name]) for name in test.columns))

        aliases = {test.prefix + name: name for test in self._selection.tests for name in test.columns}
        alternatives = (pl.all_horizontal(map(may_hold, tests)) for tests in self._selection.alternatives)
        rows = rows.with_columns(column(name).alias(alias) for alias, name in aliases.items())
        return rows.filter(pl.any_horizontal(alternatives))

    def _unit(self, types: Mapping[str, pl.DataType]) -> list[pl.Expr]:
        if (name := self._table.unit) is None:
            return []
        if self._integer_units:
            return [column(name).cast(pl.Int64, strict=False).alias(UNIT)]
        return [clean_unit(column(name), types[name], self._table.csv.decimal).alias(UNIT)]

    def _in_period(self, per: Value) -> pl.Expr:
        periods = self._selection.periods
        if periods is None:
            return pl.col(PERIOD).is_not_null()
        if per.facts.kind not in (Kind.DATE, Kind.TIMESTAMP):
            fix = "Write `per` as, for example, date_trunc('month', day), or remove `period`."
            raise InputError("`period` is a date, and `unit.per` is not.", place=self._table.place, fix=fix)
        starts = pl.Series(periods, dtype=pl.Date).cast(per.facts.dtype)
        return pl.col(PERIOD) == starts[0] if len(starts) == 1 else pl.col(PERIOD).is_in(starts.implode())


def _is_parsed(spec: ColumnSpec) -> bool:
    return spec.facts.kind in PARSED_KINDS


def _misread(spec: ColumnSpec) -> pl.Expr:
    if spec.facts.kind is Kind.CATEGORY:
        return column(spec.name).eq_missing(OOD)
    return pl.col(unreadable_column(spec.name)) if _is_parsed(spec) else pl.lit(False)


def without_codes(spec: ColumnSpec, dtype: pl.DataType, decimal: str | None) -> pl.Expr:
    """The stored cells, with null in place of each `missing` code."""
    cells = column(spec.name)
    if fits_int64(dtype) and all(isinstance(code, int) for code in spec.missing):
        return only(~cells.cast(pl.Int64).is_in(spec.missing), cells).alias(spec.name)
    is_code = by_distinct(lambda cell: is_missing_code(cell, dtype, spec.missing, decimal), cells, pl.Boolean())
    return only(~is_code, cells).alias(spec.name)


def parsed(spec: ColumnSpec, dtype: pl.DataType, decimal: str | None) -> pl.Expr:
    """The stored cells as the declared type."""
    cells, decimal = column(spec.name), decimal or (EITHER_MARK if spec.takes_either_mark else None)
    match spec.facts.kind:
        case Kind.BOOL:
            return clean_bool(cells, dtype, decimal)
        case Kind.INT:
            return clean_int(cells, dtype, decimal)
        case Kind.FLOAT:
            return clean_float(cells, dtype, decimal)
        case Kind.DATE:
            return clean_date(cells, dtype, spec.format, decimal, _century(spec), local=not spec.decides_period)
        case Kind.TIMESTAMP:
            return clean_timestamp(cells, dtype, spec.format, decimal, _century(spec))
        case Kind.TEXT:
            return clean_text(spelt(cells, dtype))
        case Kind.CATEGORY:
            return clean_category(cells, dtype, spec, decimal)


def _century(spec: ColumnSpec) -> date:
    bounds = [bound for bound in spec.facts.bounds or () if isinstance(bound, date)]
    return century_within(*bounds) if bounds and not spec.decides_period else USUAL_CENTURY


def _without_coded_dates(spec: ColumnSpec) -> pl.Expr:
    """A code such as 9999-12-31 means that date, however the file spells it."""
    value = pl.col(_value_column(spec.name))
    if spec.facts.kind not in (Kind.DATE, Kind.TIMESTAMP) or not spec.missing:
        return value
    codes = pl.Series([str(code) for code in spec.missing])
    moments = apply(lambda code: clean_timestamp(code, pl.String(), spec.format, None, _century(spec)), codes)
    return only(~value.is_in(moments.drop_nulls().cast(spec.facts.dtype).implode()), value)


def is_always_readable(kind: Kind, dtype: pl.DataType) -> bool:
    if dtype in (pl.Null, pl.Boolean):
        return dtype == pl.Null or kind in (Kind.BOOL, Kind.INT, Kind.FLOAT)
    return dtype.is_numeric() and kind in (Kind.INT, Kind.FLOAT)


def _unreadable(spec: ColumnSpec, dtype: pl.DataType) -> pl.Expr:
    if is_always_readable(spec.facts.kind, dtype):
        return pl.lit(False)
    left_over = only(pl.col(_value_column(spec.name)).is_null(), column(spec.name))
    if dtype.is_temporal():
        return left_over.is_not_null()
    return ~is_blank(spelt(left_over, dtype))
