"""Relations: rows that keep their unit, and the names by which SQL reaches their columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl
from sqlglot import exp

from plb_sql import unmatched
from plb_sql.calls import refuse_aggregates
from plb_sql.errors import SqlError, allow_only, suggestion
from plb_sql.facts import PERIOD, Facts, Kind, LateRows, Table, Value
from plb_sql.fan_out import FanOut
from plb_sql.limits import MAX_LATE_TEXT_BYTES, MAX_NESTING
from plb_sql.parsing import parse
from plb_sql.pushdown import filtered
from plb_sql.query import Composite
from plb_sql.row_facts import RowFacts
from plb_sql.steps import RowSource, Scan
from plb_sql.trees import UNIT_LEAF, Binder, Leaf, Role, identity, referent


@dataclass(frozen=True, eq=False)
class Name:
    table: str
    column: str
    tree: Callable[[], exp.Expr]
    """The bound tree, made on demand so that unused slices cost nothing."""
    merged: bool = False
    """USING has merged it with a namesake, so only `table.column` reaches it."""


@dataclass(frozen=True, eq=False)
class Relation:
    build: RowSource
    identity: str
    names: tuple[Name, ...]
    private_tables: frozenset[str]
    carried: tuple[str, ...]
    """UNIT and PERIOD, where they apply."""
    max_rows: int | None
    periods: frozenset[str] = frozenset()
    """The identities of trees that equal PERIOD."""
    pers: tuple[exp.Expr | None, ...] = ()
    """`unit.per` on each use of a table, or None where it takes its parent's period."""
    evaluated: tuple[exp.Expr, ...] = ()
    """The trees that its steps work out."""
    fan_out: FanOut = field(default_factory=FanOut)
    facts: RowFacts = field(default_factory=RowFacts)
    unique: frozenset[str] = frozenset()
    """The identities of trees that have no value on two of a unit's rows."""

    late: LateRows | None = None
    """For public rows that rest on noisy results, with `unique` as identities."""
    stages: Mapping[str, Composite] = field(default_factory=dict)
    unmatched: pl.DataFrame | None = None
    """The public rows that an outer join would have kept, as `unmatched.py` explains."""

    def require_matched(self, node: exp.Expr) -> None:
        if self.unmatched is not None:
            raise unmatched.refusal(node)

    def keeps_to_a_period(self, trees: Sequence[exp.Expr]) -> bool:
        """Whether a unit's rows that agree on these trees are in one period."""
        return PERIOD not in self.carried or any(referent(tree) or identity(tree) in self.periods for tree in trees)

    def where(self, tests: Sequence[exp.Expr]) -> "Relation":
        if not tests:
            return self
        return replace(
            self,
            build=filtered(self.build, tests),
            identity=f"filter({self.identity},{sorted(map(identity, tests))})",
            evaluated=(*self.evaluated, *tests),
            facts=self.facts.passing(tests),
            unmatched=unmatched.passing(self.unmatched, tests),
        )


def known(table: str, column: str, tree: exp.Expr) -> Name:
    return Name(table, column, lambda: tree)


def find(names: Sequence[Name], column: exp.Column) -> Name | None:
    allow_only(column, "this", "table")
    if not isinstance(column.this, exp.Identifier):
        raise SqlError("Only a column's name can stand here.", fix="Name one column.", node=column)
    require_table(names, column)
    found = matching(names, column)
    if len({name.table for name in found}) > 1:
        spellings = " or ".join(f"{name.table}.{name.column}" for name in found)
        raise SqlError(f"More than one table has a column {column.name}.", fix=f"Write {spellings}.", node=column)
    return min(found, key=lambda name: name.column != column.name, default=None)


def matching(names: Sequence[Name], column: exp.Column) -> list[Name]:
    return [name for name in in_table(names, column.table) if name.column.lower() == column.name.lower()]


def in_table(names: Sequence[Name], qualifier: str) -> list[Name]:
    """The names within reach of a qualifier, which may be empty."""
    return [name for name in names if (name.table.lower() == qualifier.lower() if qualifier else not name.merged)]


def require_table(names: Sequence[Name], column: exp.Column) -> None:
    if column.table and not in_table(names, column.table):
        tables = [name.table for name in names]
        raise SqlError(f"No table here is called {column.table}.", fix=suggestion(column.table, tables), node=column)


def lookup(names: Sequence[Name], column: exp.Column, aliases: Sequence[Name] = ()) -> exp.Expr:
    """A column's bound tree. As in DuckDB, a column hides an alias of the same name."""
    if name := find(names, column) or find_alias(aliases, column):
        return name.tree()
    nearest = suggestion(column.name, [name.column for name in (*in_table(names, column.table), *aliases)])
    raise SqlError(
        f"There is no column {column.name} here.",
        fix=f"{nearest} A column must be declared in the dataset file, and selected by any subquery in between.",
        node=column,
    )


def find_alias(aliases: Sequence[Name], column: exp.Column) -> Name | None:
    found = [] if column.table else [name for name in aliases if name.column.lower() == column.name.lower()]
    return found[-1] if found else None


class TableScope:
    """One use of a table: its columns, its unit and its slices."""

    def __init__(self, table: Table, binder: Binder, prefix: str = "") -> None:
        self._table, self._binder, self._prefix = table, binder, prefix
        self._scan = Scan(table.name, prefix, table.public_rows, is_late=table.late is not None)
        self._slices: dict[str, exp.Expr] = {}
        self._expanding: list[str] = []
        columns = [table.unit] if table.unit and table.unit not in table.columns else []
        self._names = (
            *(Name(table.name, column, partial(self._column, column)) for column in (*columns, *table.columns)),
            *(Name(table.name, name, partial(self._slice, name)) for name in table.slices),
        )

    def relation(self) -> Relation:
        table = self._table
        private = table.public_rows is None
        per = self.expression(table.per, "unit.per") if table.per else None
        whole = Relation(
            build=self._scan,
            identity=f"scan({table.name!r},{self._prefix!r})",
            names=self._names,
            private_tables=frozenset({table.name} if private else ()),
            carried=table.carried,
            max_rows=table.max_rows if table.unit else 1,
            periods=frozenset({identity(per)} if per else ()),
            pers=(per,) * (per is not None or PERIOD in table.carried),
            facts=RowFacts().passing([self.expression(table.given, "period")] if table.given else ()),
            unique=frozenset(identity(self._column(key)) for key in table.unique - {table.unit}),
            late=table.late
            and table.late.renamed({name.lower(): identity(self._column(name)) for name in table.columns}),
        )
        if not (zeros := tuple(self.expression(rule, "structural_zeros") for rule in table.zeros)):
            return whole
        tests = [self.expression(f"NOT COALESCE(({rule}\n), FALSE)", "structural_zeros") for rule in table.zeros]
        return replace(whole.where(tests), facts=replace(whole.facts, zeros=zeros))

    def expression(self, sql: str, origin: str) -> exp.Expr:
        tree = self._binder.bind(parse(sql, origin).tree, partial(lookup, self._names))
        refuse_aggregates(tree, "an expression over one row")
        return tree

    def _column(self, column: str) -> exp.Expr:
        table = self._table
        role = Role.UNIT if column == table.unit else Role.DATA
        if column not in table.columns:
            return UNIT_LEAF.tree(column)
        source, lookup = (
            ((table.name, column), None) if table.public_rows is None else (None, None if table.late else self._scan)
        )
        name = repr(f"{self._prefix}{table.name}.{column}")
        width = MAX_LATE_TEXT_BYTES if table.late else 0
        leaf = Leaf(name, partial(self._value, column), role, source, lookup, width, table.keys.get(column))
        return replace(leaf, has_zone=table.has_zone and partial(table.has_zone, column)).tree(column)

    def _value(self, column: str) -> Value:
        facts, rows = self._table.columns[column], self._table.public_rows
        name = self._prefix + column
        return Value(
            pl.col(name),
            facts if rows is None or self._table.late else _observed(facts, rows[column]),
            frozenset({name}),
        )

    def _slice(self, name: str) -> exp.Expr:
        if name in self._expanding:
            chain = " -> ".join([*self._expanding, name])
            raise SqlError(f"The slice {name} is defined by itself: {chain}.", fix="Define it from columns.")
        if len(self._expanding) >= MAX_NESTING:
            raise SqlError(f"Slices use one another more than {MAX_NESTING} deep.", fix="Define them from columns.")
        if name not in self._slices:
            self._expanding.append(name)
            self._slices[name] = self.expression(self._table.slices[name], f"slices.{name}")
            self._expanding.pop()
        return self._slices[name]


def _observed(facts: Facts, cells: pl.Series) -> Facts:
    """A lookup table is public, so its own values may serve as keys and bounds."""
    if facts.kind in (Kind.CATEGORY, Kind.BOOL):
        return facts
    values = every = cells.drop_nulls().unique().sort()
    if facts.bounds:
        values = values.filter(values.is_between(*facts.bounds))
    elif facts.kind is Kind.FLOAT:
        values = values.filter(values.is_finite())
    if values.is_empty():
        return facts
    bounds = None if facts.kind is Kind.TEXT else facts.bounds or (values[0], values[-1])
    return Facts(facts.kind, bounds, tuple(values.to_list()) if len(values) == len(every) else None)
