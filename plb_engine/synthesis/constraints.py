"""A dataset's constraints, as they bear on synthetic rows. All of this is public."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property

import numpy as np
import polars as pl
import sqlglot
from sqlglot import exp

from plb_engine.dataset.constraints import over_one_row
from plb_engine.dataset.expressions import compile_setting, field_name
from plb_engine.errors import InputError
from plb_engine.execution.grid import Flags
from plb_engine.execution.marginals import Clique, cell_count
from plb_engine.synthesis.binning import Column
from plb_engine.synthesis.cells import Cells, Labels, Ranges, as_numbers, has_ranges
from plb_engine.synthesis.grids import Number, first_grid, just_above, just_below
from plb_engine.synthesis.junction_tree import model_cells
from plb_sql.facts import OOD, Facts, Kind, Table, Value

_PLACE = "constraints"
_PROBES = 50_000
_MOST_CUTS = 8
_MASK_CELLS, _DRAWS_A_CELL = 10_000, 32
_ALIKE = ({Kind.INT, Kind.FLOAT}, {Kind.DATE, Kind.TIMESTAMP}, {Kind.BOOL})


@dataclass(frozen=True, eq=False)
class Rule:
    sql: str
    condition: Value
    mending: pl.Expr | None
    """For `column = expression`: that column, set to the expression in rows that break the rule."""

    @property
    def is_broken(self) -> pl.Expr:
        return self.condition.expr.not_().fill_null(False)


@dataclass(frozen=True, eq=False)
class Constraints:
    table: Table
    sqls: Sequence[str]
    ancestors: Sequence[Table] = ()
    """From the first table down. Rows that are checked hold these tables' columns under their `field_name`."""

    @cached_property
    def rules(self) -> list[Rule]:
        return [self._rule(sql) for sql in self.sqls]

    def _rule(self, written: str) -> Rule:
        sql, row = over_one_row(written, self.table, [*self.ancestors, self.table], _PLACE)
        condition = compile_setting(sql, row, _PLACE)
        return Rule(written, condition, _mending(sql, condition, row, self.table.columns))

    @cached_property
    def _facts(self) -> dict[str, Facts]:
        above = {field_name(each.name, name): facts for each in self.ancestors for name, facts in each.columns.items()}
        return {**self.table.columns, **above}

    @cached_property
    def columns(self) -> list[str]:
        return [name for name in self._facts if any(name in rule.condition.columns for rule in self.rules)]

    @cached_property
    def spanning(self) -> list[Rule]:
        """The rules that name another table."""
        return [rule for rule in self.rules if not rule.condition.columns <= self.table.columns.keys()]

    def mended(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Twice over, so that one equation may depend on a later one."""
        for mending in [rule.mending for rule in self.rules if rule.mending is not None] * 2:
            rows = rows.with_columns(mending)
        return rows

    def broken(self, rows: pl.DataFrame) -> Flags:
        return _holds(rows, pl.any_horizontal(rule.is_broken for rule in self.rules))

    def check(self, modelled: Collection[str]) -> None:
        """Refuse constraints that rows could not be made for. `modelled` leaves out ids and keys."""
        for rule in self.rules:
            if not rule.condition.columns or not rule.condition.columns <= set(modelled):
                fix = "Constrain other columns: synthetic rows get fresh ids."
                raise InputError(f"`{rule.sql}` must use a column, and not the unit or a key.", place=_PLACE, fix=fix)
        fix = "Check it against the columns' values and bounds."
        for rule in self.rules:
            is_closed = all(_is_closed(self._facts[name]) for name in rule.condition.columns)
            if is_closed and not _holds(self._probes, rule.condition.expr).any():
                raise InputError(f"No row was found that makes `{rule.sql}` true.", place=_PLACE, fix=fix)
        if self.rules and self.witnesses.is_empty():
            raise InputError("No row was found that meets all the constraints together.", place=_PLACE, fix=fix)

    @cached_property
    def witnesses(self) -> pl.DataFrame:
        """Values of the constrained columns that break no rule, with as few NULL or `<OOD>` as were found."""
        gaps = pl.sum_horizontal((pl.all().cast(pl.String) == OOD).fill_null(True))
        return self._probes.filter(~self.broken(self._probes)).filter(gaps == gaps.min())

    def with_turning_points(self, name: str, cells: Cells) -> Cells:
        """A column's range, cut where a rule turns from true to false, so that no bin lies on both sides."""
        if name not in self.columns or not isinstance(cells, Ranges):
            return cells
        probes, rng = self._probes.head(_PROBES // 50), np.random.default_rng(0)

        def broken_at(number: Number) -> pl.DataFrame:
            value = Ranges(cells.facts, [number], number).draw(np.zeros(len(probes), np.intp), rng)
            return probes.with_columns(value.alias(name)).select(
                rule.is_broken.alias(str(at)) for at, rule in enumerate(self.rules) if rule.mending is None
            )

        cuts = _mentioned(self._text, cells.facts, cells.starts[0], cells.high)
        turning = (cut for cut in cuts if not broken_at(cut).equals(broken_at(just_below(cut))))
        return Ranges(cells.facts, [cells.starts[0], *itertools.islice(turning, _MOST_CUTS)], cells.high)

    def allowed_cells(self, columns: Mapping[str, Column], offsets: Collection[str] = ()) -> dict[Clique, Flags]:
        """For each rule over few enough of these columns' bins, the combinations in which some drawn row obeys it."""
        names, sizes = list(columns), [each.size for each in columns.values()]
        allowed: dict[Clique, Flags] = {}
        rng = np.random.default_rng(0)
        for rule in (rule for rule in self.rules if rule.condition.columns <= columns.keys() - set(offsets)):
            clique = tuple(sorted(map(names.index, rule.condition.columns)))
            if rule.mending is None and model_cells(sizes, [*allowed, clique]) <= _MASK_CELLS + sum(sizes):
                cells = np.arange(cell_count(sizes, clique)).repeat(_DRAWS_A_CELL)
                bins = zip(clique, np.unravel_index(cells, [sizes[at] for at in clique]), strict=True)
                rows = pl.DataFrame({names[at]: columns[names[at]].draw(each, rng) for at, each in bins})
                obeys = ~_holds(rows, rule.is_broken).reshape(-1, _DRAWS_A_CELL).all(axis=1)
                allowed[clique] = np.logical_and(allowed.get(clique, True), obeys)
        return {clique: cells for clique, cells in allowed.items() if cells.any() and not cells.all()}

    @property
    def _text(self) -> str:
        return " ".join([*self.sqls, *(sql for each in (*self.ancestors, self.table) for sql in each.slices.values())])

    @cached_property
    def _probes(self) -> pl.DataFrame:
        """Rows from all over the declared domain, and from around the values that the rules mention."""
        rng = np.random.default_rng(0)
        cells = {name: _probe_cells(self._facts[name], self._text) for name in self.columns}
        rows = {name: each.draw(rng.integers(each.size, size=_PROBES), rng) for name, each in cells.items()}
        return self.mended(pl.DataFrame(rows))


def _holds(rows: pl.DataFrame, condition: pl.Expr) -> Flags:
    return rows.with_columns(__holds=condition.fill_null(False))["__holds"].to_numpy()


def _is_closed(facts: Facts) -> bool:
    return facts.bounds is not None or facts.kind in (Kind.BOOL, Kind.CATEGORY)


def _probe_cells(facts: Facts, sql: str) -> Cells:
    if not has_ranges(facts):
        return Labels(facts, sorted(set(re.findall(r"'([^'<]*)'", sql))) if facts.kind is Kind.TEXT else ())
    moment = date if facts.kind is Kind.DATE else datetime
    wide = (-(10**6), 10**6) if facts.kind in _ALIKE[0] else (moment(1900, 1, 1), moment(2100, 1, 1))
    low, high = as_numbers(facts.bounds or wide, facts)
    return Ranges(facts, sorted({*first_grid(low, high, 64), *_mentioned(sql, facts, low, high)}), high)


def _mentioned(sql: str, facts: Facts, low: Number, high: Number) -> list[Number]:
    """Cuts on either side of each number or date in the text."""
    if facts.kind in _ALIKE[0]:
        values = [type(low)(float(number)) for number in re.findall(r"-?\d{1,18}(?:\.\d+)?", sql)]
    else:
        days = pl.Series(re.findall(r"\d{4}-\d\d-\d\d", sql), dtype=pl.String).str.to_date("%F", strict=False)
        values = as_numbers(days.drop_nulls().cast(facts.dtype).to_list(), facts)
    return sorted({cut for value in values for cut in (value, just_above(value)) if low < cut <= high})


def _mending(sql: str, condition: Value, table: Table, own: Collection[str]) -> pl.Expr | None:
    equation = sqlglot.parse_one(sql, dialect="duckdb").unnest()
    if not isinstance(equation, exp.EQ):
        return None
    names = {name.casefold(): name for name in own}
    for side, other in ((equation.left, equation.right), (equation.right, equation.left)):
        if isinstance(side, exp.Column) and (name := names.get(side.name.casefold())):
            value, facts = compile_setting(other.sql(dialect="duckdb"), table, _PLACE), table.columns[name]
            if name not in value.columns and (fitted := _as_column(value, facts)) is not None:
                is_mended = condition.expr.not_() & fitted.is_not_null()
                return pl.when(is_mended).then(fitted).otherwise(pl.col(name)).alias(name)
    return None


def _as_column(value: Value, facts: Facts) -> pl.Expr | None:
    """The value as a column with these facts would hold it, and NULL where it could not."""
    if facts.kind in (Kind.CATEGORY, Kind.TEXT):
        return value.expr.cast(pl.String).replace(OOD, None).cast(facts.dtype, strict=False)
    if not any({facts.kind, value.facts.kind} <= kinds for kinds in _ALIKE):
        return None
    fitted = value.expr.cast(facts.dtype, strict=False)
    return pl.when(fitted.is_between(*facts.bounds)).then(fitted) if facts.bounds else fitted
