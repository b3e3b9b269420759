"""The public plan of a synthesis: which rows are modelled, in which order, and for how much of the budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from plb_engine.dataset.expressions import sql_table
from plb_engine.dataset.spec import DatasetSpec, TableSpec
from plb_engine.errors import InputError
from plb_engine.execution.families import Member, child_rows, own_rows, parent_rows
from plb_engine.synthesis.constraints import Constraints
from plb_sql.facts import Facts, Table
from plb_sql.query import Rows

MAX_COLUMNS = 200


@dataclass(frozen=True, eq=False)
class Stage:
    """Rows that get a model. Its columns are the table's own, then the counts, then all of the parent's."""

    constraints: Constraints
    rows: Rows
    columns: Mapping[str, Facts]
    counted: Sequence[str] = ()
    """The tables in which each person's rows are counted."""
    parent: "Stage | None" = None
    is_written: bool = True
    """False for the people behind a lone table, who only say how many rows each id gets."""
    workload: Sequence[tuple[int, ...]] = ()

    @property
    def table(self) -> Table:
        return self.constraints.table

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
        return self.rows.max_rows != 1 and bool(self.columns)

    @property
    def weight(self) -> Fraction:
        return len(self.columns) + Fraction(len(self.counted) + len(self.given), 2)


def plan_stages(spec: DatasetSpec) -> list[Stage]:
    """A parent comes before its children."""
    main, *others = (table for table in spec.tables.values() if not table.public)
    if linked := next((table.name for table in others if table.via), None):
        fix = f"Synthesise from a copy of the dataset file without `{linked}`, under the same `scope`."
        raise InputError("Tables with `via` cannot be synthesised.", fix=fix)
    if sum(len(table.columns) for table in (main, *others)) > MAX_COLUMNS:
        raise InputError(f"Synthesis is limited to {MAX_COLUMNS} columns.", fix="Declare fewer columns.")
    first = replace(_alone(main), constraints=Constraints(sql_table(main), spec.constraints))
    first.constraints.check()
    if main.unit is None or (main.max_rows == 1 and not others):
        if not first.columns:
            raise InputError("This table has no column to synthesise but its unit.", fix="Declare its `columns`.")
        return [first, *map(_alone, others)]
    if not others:
        nobody, members = Member(main.name, ()), [_member(main)]
        people = Stage(Constraints(first.table, ()), parent_rows(nobody, members), {}, [main.name], is_written=False)
        return [people, replace(first, rows=child_rows(nobody, members, members[0], main.max_rows), parent=people)]
    members = list(map(_member, others))
    counted = [table.name for table in (main, *others) if table is not main or main.max_rows != 1]
    parent = replace(first, rows=parent_rows(_member(main), members), counted=counted)
    return [
        parent,
        *(
            replace(_alone(table), rows=child_rows(_member(main), members, member, table.max_rows), parent=parent)
            for table, member in zip(others, members, strict=True)
        ),
    ]


def _member(table: TableSpec) -> Member:
    return Member(table.name, tuple(name for name in table.columns if name != table.unit))


def _alone(table: TableSpec) -> Stage:
    member = _member(table)
    columns = {name: table.columns[name].facts for name in member.columns}
    return Stage(Constraints(sql_table(table), ()), own_rows(member, 1), columns)
