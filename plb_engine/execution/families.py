"""The rows that synthesis models: a table alone, one row for each person, or children beside their parent row.

Claim: every row built here depends on one unit's rows alone, whatever their order. Why: all grouping and joining is
on the unit, a key only divides a unit's rows further, and a person's row in the first table is chosen by its content.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter

import polars as pl

from plb_engine.dataset.expressions import field_name
from plb_engine.dataset.spec import Via
from plb_engine.execution.cells import new_token
from plb_engine.execution.people import require_row_by_row
from plb_sql.facts import PERIOD, UNIT
from plb_sql.query import Rows

Frames = Mapping[str, pl.LazyFrame]
Summaries = Mapping[str, Sequence[pl.Expr]]
"""For some tables, named aggregates of the rows that a parent row has there."""


@dataclass(frozen=True)
class Member:
    """A table, with the columns that are modelled and the keys that others refer to."""

    table: str
    columns: tuple[str, ...]
    keys: tuple[str, ...] = ()
    via: Via | None = None

    @property
    def link(self) -> list[str]:
        """The fields that, beside the unit, tell which parent row a row belongs to."""
        return [field_name(self.table, self.via.column)] if self.via else []

    @property
    def stored(self) -> list[str]:
        return list(dict.fromkeys([*self.columns, *self.keys, *([self.via.column] if self.via else [])]))

    @property
    def fields(self) -> list[str]:
        return [field_name(self.table, name) for name in self.stored]


@dataclass(frozen=True, eq=False)
class Relatives:
    """A table's rows, each with its number of rows in every child table, and beside its parent's row.

    With children and no parent, it has one row for each person, who may be their own child.
    """

    member: Member
    children: Sequence[Member] = ()
    parent: "Relatives | None" = None
    siblings: Summaries = field(default_factory=dict)
    token: int = field(default_factory=new_token, init=False)

    def rows(self, max_rows: int | None) -> Rows:
        reads: dict[str, frozenset[str]] = {}
        for member in self.members():
            reads[member.table] = reads.get(member.table, frozenset()).union(member.stored)
        return Rows(f"family {self.token}", reads, partial(_joined, self, {}), max_rows)

    def members(self) -> Iterator[Member]:
        yield from (self.member, *self.children, *(self.parent.members() if self.parent else ()))


def whole_table(name: str) -> Rows:
    return Rows(name, {name: frozenset()}, itemgetter(name), max_rows=None)


def table_rows(name: str, columns: frozenset[str], max_rows: int | None) -> Rows:
    """A table as it was cleaned, with at least these columns."""
    return Rows(f"all of {name}", {name: columns}, itemgetter(name), max_rows)


def unit_columns(frame: pl.LazyFrame) -> list[str]:
    return [name for name in (UNIT, PERIOD) if name in frame.collect_schema()]


def content_hash(member: Member) -> pl.Expr:
    """With the id in the hash, no value is favoured across people."""
    return pl.struct(pl.col(UNIT).cast(pl.String), *member.fields).hash()


def _own(member: Member, frames: Frames) -> pl.LazyFrame:
    frame = frames[member.table]
    return frame.select(*unit_columns(frame), *map(pl.Expr.alias, map(pl.col, member.stored), member.fields))


def _joined(family: Relatives, summaries: Summaries, frames: Frames) -> pl.LazyFrame:
    """Rows with no parent are left out."""
    member, rows = family.member, _own(family.member, frames)
    ids = unit_columns(rows)
    if family.children and not family.parent:
        rows = rows.sort(content_hash(member), *member.fields) if member.fields else rows
        rows = rows.group_by(ids).agg(*map(pl.first, member.fields), pl.len().alias(field_name(member.table, None)))
    for child in family.children:
        if (count := field_name(child.table, None)) not in rows.collect_schema() or child.table in summaries:
            aggregates = [*summaries.get(child.table, ()), pl.len().alias(count)]
            totals = _own(child, frames).group_by(*ids, *child.link).agg(aggregates)
            rows = rows.drop(count, strict=False).join(
                totals, left_on=[*ids, *_key(child)], right_on=[*ids, *child.link], how="left", maintain_order="left"
            )
            rows = rows.with_columns(pl.col(count).fill_null(0))
    if family.parent is None:
        return rows
    parents = _joined(family.parent, family.siblings, frames)
    return rows.join(parents, left_on=[*ids, *member.link], right_on=[*ids, *_key(member)], maintain_order="left")


def _key(child: Member) -> list[str]:
    return [field_name(child.via.table, child.via.key)] if child.via else []


def rows_where(rows: Rows, test: pl.Expr) -> Rows:
    return replace(rows, identity=f"some rows {new_token()}", build=partial(_where, rows, test))


def _where(rows: Rows, test: pl.Expr, frames: Frames) -> pl.LazyFrame:
    built = rows.build(frames)
    require_row_by_row([test], built.collect_schema())
    return built.filter(test)
