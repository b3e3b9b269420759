"""The SQL inside a dataset file: slices, `per` and constraints."""

from plb_engine.dataset.spec import TableSpec
from plb_engine.errors import InputError
from plb_engine.forking import require_polars_threads
from plb_sql.facts import Table, Value


def quoted(name: str, mark: str = '"') -> str:
    """A name in SQL or, with an apostrophe for a mark, a text."""
    return mark + name.replace(mark, mark * 2) + mark


def field_name(table: str, name: str | None) -> str:
    """What joined rows call a table's column, or with None, a number of rows in that table."""
    return repr((table, name))


def sql_table(table: TableSpec) -> Table:
    """A table as SQL sees it, without any rows."""
    columns = {name: column.facts for name, column in table.columns.items()}
    loose = frozenset(name for name, column in table.columns.items() if column.clips_itself)
    return Table(table.name, columns, table.slices, table.unit, table.per, table.max_rows, loose_columns=loose)


def compile_setting(sql: str, table: Table, place: str) -> Value:
    from plb_sql.compiler import compile_expression  # Slow to import, and many files hold no SQL.
    from plb_sql.errors import SqlError

    require_polars_threads()
    try:
        return compile_expression(sql, table, origin=place)
    except SqlError as error:
        inner = error.place if error.place.startswith(place) else f"{place}\n{error.place}".strip()
        raise InputError(error.reason, place=inner, fix=error.fix) from None
