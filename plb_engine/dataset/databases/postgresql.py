"""A table or view in PostgreSQL. The driver's errors may quote the URL or a cell, so none is passed on."""

from typing import Any

from plb_engine.dataset.databases.tables import find_table
from plb_engine.dataset.expressions import quoted
from plb_engine.dataset.failures import optional_module
from plb_engine.dataset.formats.arrow_types import frames_of
from plb_engine.dataset.formats.request import ColumnRequest
from plb_engine.dataset.formats.snapshot import SnapshotReader, snapshot
from plb_engine.errors import InputError, PlbError, RunFailure

_PATIENCE = {"connect_timeout": 20, "keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
"""Without these, a network that drops in silence would be waited on for hours."""
_LISTING = """SELECT nspname::text, relname::text, pg_table_is_visible(pg_class.oid)
FROM pg_class JOIN pg_namespace ON relnamespace = pg_namespace.oid
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname NOT IN ('pg_catalog', 'information_schema')"""
_COLUMNS = """SELECT attname::text, typname::text, typcategory = 'A'
FROM pg_attribute JOIN pg_type ON atttypid = pg_type.oid
WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
_CELLS = {
    **dict.fromkeys(("bool", "int2", "int4", "int8", "float4", "float8", "text", "bytea"), "{0}"),
    **dict.fromkeys(
        ("date", "timestamp", "timestamptz"), "CASE WHEN {0} BETWEEN '0001-01-01' AND '10000-01-01' THEN {0} END"
    ),
    "numeric": "trim_scale({0})::text",
    "money": "trim_scale({0}::numeric)::text",
}
"""How each type is selected. Any other comes as text, since the driver would hand over its raw bytes."""
_REFUSALS = {
    "password": "PostgreSQL refused the user or the password.",
    "pg_hba.conf": "PostgreSQL does not admit this user from this machine.",
    "does not exist": "PostgreSQL has no such database or user.",
    "permission denied": "The user is not allowed to read this table.",
    "invalid": "The database's URL is not valid. Write special characters in a password as %40 and the like.",
}


def open_postgresql(url: str, table: str, request: ColumnRequest) -> SnapshotReader:
    place = f"{request.table.place}, table {table}"
    driver = optional_module("adbc_driver_postgresql.dbapi", "databases", place)
    settings = "&".join(f"{key}={value}" for key, value in _PATIENCE.items() if f"{key}=" not in url)
    is_connected = False
    try:
        with driver.connect(url + ("&" if "?" in url else "?") * bool(settings) + settings) as connection:
            is_connected = True
            with connection.cursor() as cursor:
                return _read(cursor, table, place, request)
    except (PlbError, MemoryError):
        raise
    except Exception as error:  # A failure in mid-stream comes as one of Arrow's or Python's own errors.
        failure = _explained(str(error), place, is_connected=is_connected)
    raise failure


def _read(cursor: Any, table: str, place: str, request: ColumnRequest) -> SnapshotReader:
    cursor.execute("SET TRANSACTION READ ONLY")
    cursor.execute("SET LOCAL DateStyle = ISO")
    relation = find_table(table, cursor.execute(_LISTING).fetchall(), place)
    columns = cursor.execute(_COLUMNS, [relation]).fetchall()
    forms = {name: "ARRAY[0]" if is_array else _CELLS.get(kind, "{0}::text") for name, kind, is_array in columns}
    names = request.picked(list(forms))
    cells = ", ".join(f"{forms[name].format(quoted(name))} AS {quoted(name)}" for name in names) or "0"
    cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(2**22)})
    limit = "" if names and request.columns else " LIMIT 10000"
    batches = cursor.execute(f"SELECT {cells} FROM {relation}{limit}").fetch_record_batch()
    return snapshot(place, list(forms), frames_of(batches.schema, batches, names), request)


def _explained(message: str, place: str, *, is_connected: bool) -> PlbError:
    signs = ["permission denied"] if is_connected else [*_REFUSALS]
    if sign := next((sign for sign in signs if sign in message), None):
        return InputError(_REFUSALS[sign], place=place, fix="Check `database`.", code="database-refused")
    if is_connected:
        reason = "The connection to PostgreSQL was lost, or the server gave up the query."
        return RunFailure(reason, place=place, fix="Run again. The server's log says why.", code="database-failed")
    fix = "Check that it is running, and the host and port in `database`."
    return RunFailure("PostgreSQL cannot be reached.", place=place, fix=fix, code="database-failed")
