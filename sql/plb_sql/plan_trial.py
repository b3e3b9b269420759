"""A whole plan is tried on made-up rows, as `expressions/trial.py` tries each of its operations.

Claim: every row expression that leaves the compiler passes Polars' `is_row_separable`, and no grouping, window or join
fails for the number of its rows. Otherwise the SQL is refused, on public facts alone.
Checked by: tests/sql/test_trial.py and tests/fuzz/test_neighbouring_tables.py.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from plb_sql.expressions.trial import made_up_frames, require_row_by_row
from plb_sql.facts import UNIT, Facts, Kind, Table, Value
from plb_sql.limits import MAX_JOINED_ROWS
from plb_sql.query import Query
from plb_sql.steps import Extend, Filter, GroupRows, Join, MarkRows, RowSource, Scan, Stack

_LOOKUP_ROWS = 2
_KEY_VALUES = 50_000
"""A longer public key is found in the same way as a short one, and each try would hash all its values."""


def try_value(value: Value, table: Table) -> None:
    _try([value.expr], _made_up(table, value.columns))


def try_query(query: Query, tables: Mapping[str, Table]) -> None:
    """Raises SqlError, or what Polars raises."""
    reads = query.rows.reads
    made_up = zip(*(_made_up(tables[name], columns) for name, columns in reads.items()), strict=True)
    inputs = [dict(zip(reads, frames, strict=True)) for frames in made_up]

    def tried(step: RowSource, *exprs: pl.Expr) -> RowSource:
        _try(exprs, [step(frames) for frames in inputs])
        return step

    def unfiltered(step: RowSource) -> RowSource:
        """A filter could keep the made-up rows from the steps behind it, so its test is tried apart."""
        match step:
            case Scan(public_rows=rows):
                scan = replace(
                    step, tests=(), limited=(), public_rows=None if rows is None else rows.head(_LOOKUP_ROWS)
                )
                return tried(scan, *(test.holds for test in step.tests)) if step.tests else scan
            case Filter():
                return tried(unfiltered(step.source), step.test)
            case MarkRows() if step.value.meta.root_names():
                return replace(step, source=tried(unfiltered(step.source), step.value))
            case MarkRows() | GroupRows() | Extend():
                return replace(step, source=unfiltered(step.source))
            case Stack(first, second):
                return Stack(unfiltered(first), unfiltered(second))
        assert isinstance(step, Join)
        return replace(step, left=unfiltered(step.left), right=unfiltered(step.right), max_unit_rows=MAX_JOINED_ROWS)

    built = list(map(unfiltered(query.rows.build), inputs))
    short = tuple(key for key in query.keys if key.public is None or len(key.public) <= _KEY_VALUES)
    if len(short) < len(query.keys):
        require_row_by_row(row_expressions(query), built[0])
    _try(list(row_expressions(replace(query, keys=short))), built)


def row_expressions(query: Query) -> Iterator[pl.Expr]:
    """All that is evaluated on the query's rows in order to total them."""
    for key in query.keys:
        yield from (expr for expr in (key.value, key.index) if expr is not None)
    for aggregate in query.aggregates:
        yield from (each.expr for each in (*aggregate.arguments, aggregate.filter) if each)


def _try(exprs: Sequence[pl.Expr], frames: Sequence[pl.LazyFrame]) -> None:
    require_row_by_row(exprs, frames[0])
    named = {f"__tried_{position}": expr for position, expr in enumerate(exprs)}
    pl.collect_all([frame.with_columns(**named) for frame in frames], engine="in-memory")


def _made_up(table: Table, columns: frozenset[str]) -> list[pl.LazyFrame]:
    ids = list(table.carried or [UNIT])
    declared = {name: facts for name, facts in table.columns.items() if name in columns}
    frames = made_up_frames(declared | dict.fromkeys(ids, Facts(Kind.INT)))
    return [frame.with_columns(pl.col(ids).fill_null(0)) if table.unit else frame.drop(ids) for frame in frames]
