"""A table or view in a DuckDB file."""

from typing import Any

import duckdb

from plb_engine.dataset.databases.tables import find_table
from plb_engine.dataset.expressions import quoted
from plb_engine.dataset.formats.arrow_types import frames_of
from plb_engine.dataset.formats.request import ColumnRequest
from plb_engine.dataset.formats.snapshot import BATCH_ROWS, SnapshotReader, snapshot
from plb_engine.errors import InputError, RunFailure

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "allow_community_extensions": False,
    "temp_directory": "",
}
_LISTING = """SELECT table_schema, table_name, table_schema = 'main', table_type = 'VIEW'
FROM information_schema.tables WHERE table_catalog = current_database()"""
_SCAN_MEMORY = "96MB"
"""DuckDB would keep every block that it has read. A view may need more, for its joins, and is not held to this."""


def open_duckdb(path: str, table: str, request: ColumnRequest) -> SnapshotReader:
    try:
        with duckdb.connect(config=_SETTINGS) as own:
            if _attach(own, path):
                return _read(own, path, table, request, is_own=True)
        with duckdb.connect(path) as shared:
            return _read(shared, path, table, request, is_own=False)
    except (duckdb.Error, OSError) as error:
        is_locked = "lock" in str(error).split()
    if is_locked:
        raise RunFailure(
            "Another program has the database open for writing.", place=path, fix="Close it, and run again."
        )
    fix = f"Check that DuckDB {duckdb.__version__} can select from it."
    raise InputError(f"The table `{table}` cannot be read.", place=path, fix=fix, code="unreadable-source")


def _attach(connection: duckdb.DuckDBPyConnection, path: str) -> bool:
    """False if this process has the file open for writing, as a notebook may. It must then share that database."""
    literal = quoted(path, "'")
    try:
        connection.execute(f"ATTACH {literal} AS source (READ_ONLY); USE source")
    except duckdb.Error as error:
        if "already attached" in str(error):
            return False
        raise
    return True


def _read(
    connection: duckdb.DuckDBPyConnection, path: str, table: str, request: ColumnRequest, *, is_own: bool
) -> SnapshotReader:
    connection.execute("SET TimeZone = 'UTC'; BEGIN TRANSACTION READ ONLY")
    connection.execute("SET enable_progress_bar = false")
    listed = connection.execute(_LISTING).fetchall()
    relation = find_table(table, [row[:3] for row in listed], path)
    types = {name: kind for name, kind, *_ in connection.execute(f"DESCRIBE {relation}").fetchall()}
    names = request.picked(list(types))
    if is_own and not any(
        is_view and relation == f"{quoted(schema)}.{quoted(name)}" for schema, name, _, is_view in listed
    ):
        connection.execute(f"SET threads = 1; SET memory_limit = '{_SCAN_MEMORY}'")
    as_text = ("HUGEINT", "UHUGEINT", "BIGNUM", "BIT", "VARIANT")
    cells = [f"{quoted(name)}{'::VARCHAR' * (types[name] in as_text)} AS {quoted(name)}" for name in names]
    batches: Any = connection.sql(f"SELECT {', '.join(cells) or 'NULL'} FROM {relation}").to_arrow_reader(BATCH_ROWS)
    return snapshot(f"{path}, table {table}", list(types), frames_of(batches.schema, batches, names), request)
