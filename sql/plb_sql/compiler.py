"""SQL text and public facts to a `Query` or a `Value`. No private row is read, and every refusal happens here."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from plb_sql.dialects import OURS, lookalikes, translated
from plb_sql.errors import Excerpt, SqlError, located
from plb_sql.expressions.trial import trying_operations
from plb_sql.facts import Table, Value
from plb_sql.fan_out import FanOut
from plb_sql.limits import ORDINARY_BYTES, ORDINARY_TEXT_BYTES
from plb_sql.parameters import Parameter, bind_parameters
from plb_sql.parsing import parse, quiet_sqlglot
from plb_sql.plan_trial import try_value
from plb_sql.query import Composite, Query
from plb_sql.relations import TableScope
from plb_sql.row_width import require_room, row_size
from plb_sql.selects import StatementReader
from plb_sql.trees import Binder, evaluate


def compile_query(
    sql: str,
    tables: Mapping[str, Table],
    *,
    origin: str = "query",
    parameters: Mapping[str, Parameter] = {},
    dialect: str = OURS,
) -> Query | Composite:
    """Compile one statement. Raises SqlError, whose place begins with `origin`."""
    try:
        return _compiled(sql, tables, origin, parameters, dialect)
    except SqlError as refusal:
        for other in lookalikes(sql) if dialect == OURS else ():
            with suppress(SqlError):
                _compiled(sql, tables, origin, parameters, other)
                refusal.fix += f" This looks like {other}: add --dialect {other}, or `dialect` in a job or in Python."
                break
        raise


def _compiled(
    sql: str, tables: Mapping[str, Table], origin: str, parameters: Mapping[str, Parameter], dialect: str
) -> Query | Composite:
    if dialect != OURS:
        with located(Excerpt(origin, sql, 0, len(sql))), quiet_sqlglot():
            sql, origin = translated(sql, dialect, origin), f"{origin}, as translated from {dialect}"
    with located(Excerpt(origin, sql, 0, len(sql))), quiet_sqlglot(), trying_operations():
        parsed = parse(sql, origin)
        text, used = parsed.canonical_text(), bind_parameters(parsed.tree, parameters)
        zones: dict[str, bool | None] = {}
        statement = StatementReader(parsed, {name: _noting_zones(each, zones) for name, each in tables.items()}).read()
        text += "".join(f" {sorted(each.items())}" for each in (used, zones) if each)
        return replace(statement, text=text, parameters=frozenset(used))


def _noting_zones(table: Table, zones: dict[str, bool | None]) -> Table:
    """A stored type decides which way AT TIME ZONE shifts, so it is part of what a statement asks."""
    if (has_zone := table.has_zone) is None:
        return table
    return replace(table, has_zone=lambda column: zones.setdefault(f"{table.name}.{column}", has_zone(column)))


def compile_expression(sql: str, table: Table, *, origin: str) -> Value:
    """Compile one scalar over one row of the table, which may use its slices."""
    with located(Excerpt(origin, sql, 0, len(sql))), quiet_sqlglot(), trying_operations():
        tree = TableScope(table, Binder()).expression(sql, origin)
        value = evaluate(tree)
        require_room([tree], FanOut())
        try_value(value, table)
        return value


def is_ordinary(expressions: Iterable[str], table: Table) -> bool:
    """Whether scalars that compile make so little of a row that no unit need be left out to bound memory."""
    row_bytes, longest_text = made_of_a_row(expressions, table)
    return row_bytes <= ORDINARY_BYTES and longest_text <= ORDINARY_TEXT_BYTES


def made_of_a_row(expressions: Iterable[str], table: Table) -> tuple[int, int]:
    """The most bytes that scalars which compile make of one row, and their longest value."""
    with quiet_sqlglot():
        return row_size([TableScope(table, Binder()).expression(sql, "") for sql in expressions])
