"""SQL text and public facts to a `Query` or a `Value`. No private row is read, and every refusal happens here."""

from collections.abc import Mapping

from plb_sql.errors import Excerpt, located
from plb_sql.facts import Table, Value
from plb_sql.outputs import to_query
from plb_sql.parsing import parse, quiet_sqlglot
from plb_sql.query import Query
from plb_sql.relations import TableScope
from plb_sql.selects import StatementReader
from plb_sql.trees import Binder, evaluate


def compile_query(sql: str, tables: Mapping[str, Table], *, origin: str = "query") -> Query:
    """Compile one SELECT. Raises SqlError, whose place begins with `origin`."""
    with located(Excerpt(origin, sql, 0, len(sql))), quiet_sqlglot():
        parsed = parse(sql, origin)
        return to_query(StatementReader(parsed, tables).read(), parsed.canonical_text())


def compile_expression(sql: str, table: Table, *, origin: str) -> Value:
    """Compile one scalar over one row of the table, which may use its slices."""
    with located(Excerpt(origin, sql, 0, len(sql))), quiet_sqlglot():
        return evaluate(TableScope(table, Binder()).expression(sql, origin))
