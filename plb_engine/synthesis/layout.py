"""The public plan of a synthesis: which rows are modelled, in which order, and for how much of the budget."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

from plb_engine.dataset.constraints import tables_named
from plb_engine.dataset.expressions import field_name, sql_table
from plb_engine.dataset.spec import DatasetSpec, TableSpec
from plb_engine.dataset.via import parent_keys
from plb_engine.errors import InputError
from plb_engine.execution.families import Member, Relatives
from plb_engine.synthesis.cells import is_moment
from plb_engine.synthesis.constraints import Constraints
from plb_sql.facts import Facts, Table
from plb_sql.query import Rows

MAX_COLUMNS = 200


@dataclass(frozen=True, eq=False)
class Stage:
    """Rows that get a model. Its columns are the table's own, then the counts, then all of the parent's."""

    constraints: Constraints
    family: Relatives
    max_rows: int | None
    """A unit's rows here, at most."""
    columns: Mapping[str, Facts]
    counted: Sequence[str] = ()
    """The tables in which each row's children are counted."""
    parent: "Stage | None" = None
    is_written: bool = True
    """False for the people behind a first table with several rows for each, who only say how many rows an id gets."""
    order: str | None = None
    """The column along which the rows under one parent row are a sequence."""
    is_order_stated: bool = False
    workload: Mapping[tuple[int, ...], float] = field(default_factory=dict)

    @cached_property
    def rows(self) -> Rows:
        return self.family.rows(self.max_rows)

    @property
    def table(self) -> Table:
        return self.constraints.table

    def is_child_of(self, table: str, is_written: bool) -> bool:
        return self.parent is not None and (self.parent.table.name, self.parent.is_written) == (table, is_written)

    @property
    def fields(self) -> list[tuple[str, str | None]]:
        """A table and a column for each modelled column; None stands for the count of that table's rows."""
        own: list[tuple[str, str | None]] = [(self.table.name, name) for name in self.columns]
        return [*own, *((name, None) for name in self.counted), *(self.parent.fields if self.parent else ())]

    @property
    def given(self) -> frozenset[int]:
        return frozenset(range(len(self.columns) + len(self.counted), len(self.fields)))

    @property
    def has_several_rows(self) -> bool:
        """Whether one synthetic person may get several rows with columns in them."""
        return self.max_rows != 1 and bool(self.columns)

    @property
    def weight(self) -> Fraction:
        return len(self.columns) + Fraction(len(self.counted) + len(self.given), 2)


def plan_stages(spec: DatasetSpec) -> list[Stage]:
    """A parent comes before its children."""
    main, *others = (table for table in spec.tables.values() if not table.public)
    if sum(len(table.columns) for table in (main, *others)) > MAX_COLUMNS:
        raise InputError(f"Synthesis is limited to {MAX_COLUMNS} columns.", fix="Declare fewer columns.")
    if main.unit is None or (main.max_rows == 1 and not others):
        stages = [_stage(spec, table, None, ()) for table in (main, *others)]
        if not stages[0].columns:
            raise InputError("This table has no column to synthesise but its unit.", fix="Declare its `columns`.")
    else:
        stages = list(_linked(spec, main, others))
    homes = [_home(sql, stages) for sql in spec.constraints]
    for at, stage in enumerate(stages):
        sqls = [sql for sql, home in zip(spec.constraints, homes, strict=True) if home is stage]
        stages[at] = replace(stage, constraints=replace(stage.constraints, sqls=sqls))
        stages[at].constraints.check([*stage.columns, *(field_name(*each) for each in stage.fields)])
    return stages


def _linked(spec: DatasetSpec, main: TableSpec, others: Sequence[TableSpec]) -> Iterator[Stage]:
    """The main table is the parent of all that name the person, unless it is likely to have several rows for each."""
    named, referring = [table for table in others if table.unit], _referring(spec, main)
    is_parent = named or main.unit in parent_keys(spec.tables, main.name)
    if main.max_rows == 1 or (is_parent and not main.order_by):
        children = [table for table in others if table.unit or table in referring]
        first = _stage(spec, main, None, children)
        first = replace(first, counted=[main.name] * (main.max_rows != 1) + list(first.counted))
    else:
        children = [main, *named]
        family = Relatives(Member(main.name, ()), [_member(spec, table) for table in children])
        counted = [table.name for table in children]
        first = Stage(Constraints(sql_table(main), ()), family, 1, {}, counted, is_written=False)
    yield from _with_descendants(spec, first, children)


def _with_descendants(spec: DatasetSpec, stage: Stage, children: Sequence[TableSpec]) -> Iterator[Stage]:
    yield stage
    for table in children:
        referring = _referring(spec, table)
        yield from _with_descendants(spec, _stage(spec, table, stage, referring), referring)


def _referring(spec: DatasetSpec, parent: TableSpec) -> list[TableSpec]:
    return [table for table in spec.tables.values() if table.via and table.via.table == parent.name]


def _stage(spec: DatasetSpec, table: TableSpec, parent: Stage | None, children: Sequence[TableSpec]) -> Stage:
    member = _member(spec, table)
    columns = {name: table.columns[name].facts for name in member.columns}
    family = Relatives(member, [_member(spec, child) for child in children], parent.family if parent else None)
    ancestors = [*parent.constraints.ancestors, parent.table] if parent and parent.is_written else []
    constraints, counted = Constraints(sql_table(table), (), ancestors), [child.name for child in children]
    if parent is None:
        return Stage(constraints, family, 1, columns, counted)
    moments = [name for name, facts in columns.items() if is_moment(facts)]
    order = table.order_by or (moments[0] if len(moments) == 1 else None)
    return Stage(
        constraints, family, table.max_rows, columns, counted, parent, order=order, is_order_stated=bool(table.order_by)
    )


def _member(spec: DatasetSpec, table: TableSpec) -> Member:
    keys = sorted(parent_keys(spec.tables, table.name))
    ids = {table.unit, *keys, table.via and table.via.column}
    if table.order_by and table.order_by in ids:
        fix = "Order by another column: synthetic rows get fresh keys."
        raise InputError(f"`{table.name}` is ordered by its key `{table.order_by}`.", place="order_by", fix=fix)
    return Member(table.name, tuple(name for name in table.columns if name not in ids), tuple(keys), table.via)


def _home(sql: str, stages: Sequence[Stage]) -> Stage:
    """The first table whose rows, beside their parents', have all that a constraint names."""
    written = [stage for stage in stages if stage.is_written]
    named = tables_named(sql, [stage.table for stage in written], "constraints")
    for stage in written:
        if named <= {table.name for table in (*stage.constraints.ancestors, stage.table)}:
            return stage
    fix = "Name one table, with the tables that its rows belong to."
    raise InputError(f"`{sql}` spans tables that are not a child and its parents.", place="constraints", fix=fix)
