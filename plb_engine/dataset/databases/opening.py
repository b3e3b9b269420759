"""From `{database: D, table: T}` to the adapter for that kind of database. A URL is never put in a message."""

import os
import re
from pathlib import Path

from plb_engine.dataset.failures import reading
from plb_engine.dataset.formats.kinds import kind_by_content
from plb_engine.dataset.formats.request import ColumnRequest
from plb_engine.dataset.formats.snapshot import SnapshotReader
from plb_engine.dataset.spec import DatabaseTable
from plb_engine.errors import InputError


def open_database(source: DatabaseTable, request: ColumnRequest) -> SnapshotReader:
    place, location = request.table.place, _resolved(source, request.table.place)
    if re.match("postgres(ql)?://", location):
        from plb_engine.dataset.databases.postgresql import open_postgresql

        return open_postgresql(location, source.table, request)
    path, kind = database_file(source, request.table.folder), None
    if path is not None and path.suffix in (".duckdb", ".ddb"):
        kind = "DuckDB"  # To open and close it here would drop a lock that this process holds on it.
    elif path is not None:
        with reading(str(path)):
            kind = kind_by_content(str(path), unpack=False)
    if kind == "DuckDB":
        from plb_engine.dataset.databases.duckdb_file import open_duckdb

        return open_duckdb(str(path), source.table, request)
    if kind == "SQLite":
        from plb_engine.dataset.databases.sqlite_file import open_sqlite

        return open_sqlite(str(path), source.table, request)
    fix = "A relative path starts from the dataset file's folder."
    raise InputError("`database` is not a DuckDB or SQLite file, or a postgresql:// URL.", place=place, fix=fix)


def database_file(source: DatabaseTable, folder: Path) -> Path | None:
    path = folder / os.path.expanduser(os.environ.get(_variable_of(source) or "", source.database))
    return path if os.path.isfile(path) else None


def address_of(source: DatabaseTable, folder: Path) -> str:
    """The same for one table, whoever logs in to read it. It holds no password."""
    url = os.environ.get(_variable_of(source) or "", source.database)
    path = database_file(source, folder)
    database = os.path.realpath(path) if path else re.sub(r"^\w+://(?:[^/]*@)?|\?.*", "", url)
    return f"{database} {source.table.rpartition('.')[2].lower()}"


def _variable_of(source: DatabaseTable) -> str | None:
    name = re.fullmatch(r"\$(\w+)|\$\{(\w+)\}", source.database)
    return name and (name[1] or name[2])


def _resolved(source: DatabaseTable, place: str) -> str:
    if (name := _variable_of(source)) is None:
        return source.database
    if not os.environ.get(name):
        raise InputError(
            f"The environment variable {name} is not set.", place=place, fix="Set it to the database's URL."
        )
    return os.environ[name].strip()
