"""The rows that synthesis models: a table alone, one row for each person, or children beside their parent.

Claim: every row built here depends on one unit's rows alone, whatever their order. Why: all grouping and joining is
on the unit, and a person's row in the parent table is chosen by its content.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import polars as pl

from plb_sql.facts import PERIOD, UNIT
from plb_sql.query import Rows

Frames = Mapping[str, pl.LazyFrame]


@dataclass(frozen=True)
class Member:
    """A table, and the columns that are modelled."""

    table: str
    columns: tuple[str, ...]


def field_name(table: str, name: str | None) -> str:
    """What these rows call a table's column, or with None, the number of rows that the person has in that table."""
    return repr((table, name))


def whole_table(name: str) -> Rows:
    return Rows(name, {name: frozenset()}, itemgetter(name), max_rows=None)


def table_rows(name: str, columns: frozenset[str], max_rows: int | None) -> Rows:
    """A table as it was cleaned, with at least these columns."""
    return Rows(f"all of {name}", {name: columns}, itemgetter(name), max_rows)


def own_rows(member: Member, max_rows: int | None) -> Rows:
    return _rows(partial(_own, member), [member], max_rows)


def parent_rows(parent: Member, children: Sequence[Member]) -> Rows:
    """One row for each person in the parent table, with their number of rows in every table."""
    return _rows(partial(_parents, parent, children), [parent, *children], 1)


def child_rows(parent: Member, children: Sequence[Member], child: Member, max_rows: int | None) -> Rows:
    """The child's rows, each beside its parent row. Those with no parent are left out."""
    return _rows(partial(_children, parent, children, child), [parent, *children], max_rows)


def _rows(build: Callable[[Frames], pl.LazyFrame], members: Sequence[Member], max_rows: int | None) -> Rows:
    assert isinstance(build, partial)
    reads = {member.table: frozenset(member.columns) for member in members}
    return Rows(f"{build.func.__name__}{build.args}", reads, build, max_rows)


def _ids(frame: pl.LazyFrame) -> list[str]:
    return [name for name in (UNIT, PERIOD) if name in frame.collect_schema()]


def _own(member: Member, frames: Frames) -> pl.LazyFrame:
    frame = frames[member.table]
    return frame.select(*_ids(frame), *(pl.col(name).alias(field_name(member.table, name)) for name in member.columns))


def _parents(parent: Member, children: Sequence[Member], frames: Frames) -> pl.LazyFrame:
    rows = _own(parent, frames)
    ids, fields = _ids(rows), [field_name(parent.table, name) for name in parent.columns]
    if fields:
        # With the id in the hash, no value is favoured across people.
        rows = rows.sort(pl.struct(pl.col(UNIT).cast(pl.String), *fields).hash(), *fields)
    people = rows.group_by(ids).agg(*map(pl.first, fields), pl.len().alias(field_name(parent.table, None)))
    for child in children:
        if child.table != parent.table:
            count = field_name(child.table, None)
            counts = frames[child.table].group_by(ids).agg(pl.len().alias(count))
            people = people.join(counts, on=ids, how="left").with_columns(pl.col(count).fill_null(0))
    return people


def _children(parent: Member, children: Sequence[Member], child: Member, frames: Frames) -> pl.LazyFrame:
    rows = _own(child, frames)
    return rows.join(_parents(parent, children, frames), on=_ids(rows), maintain_order="left")
