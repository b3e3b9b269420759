"""A table or view in a SQLite file, where each cell has a type of its own."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from plb_engine.dataset.cells.text import spelt
from plb_engine.dataset.databases.tables import find_table
from plb_engine.dataset.expressions import quoted
from plb_engine.dataset.failures import optional_module
from plb_engine.dataset.formats.request import ColumnRequest
from plb_engine.dataset.formats.snapshot import BATCH_ROWS, SnapshotReader, snapshot
from plb_engine.errors import InputError, RunFailure

_EXAMPLES = {"integer": "0", "real": "0.0", "text": "''", "blob": "x'00'"}
_LISTING = "SELECT 'main', name, 1 FROM sqlite_master WHERE type IN ('table', 'view')"


def open_sqlite(path: str, table: str, request: ColumnRequest) -> SnapshotReader:
    driver = optional_module("adbc_driver_sqlite.dbapi", "databases", path)
    try:
        # The driver holds one transaction open, so every query here sees the same rows.
        with driver.connect(Path(path).absolute().as_uri() + "?mode=ro") as connection, connection.cursor() as cursor:
            cursor.execute("PRAGMA busy_timeout = 5000")
            relation = find_table(table, cursor.execute(_LISTING).fetchall(), path)
            stored = [column[0] for column in cursor.execute(f"SELECT * FROM {relation} LIMIT 0").description]
            classes = _storage_classes(cursor, relation, request.picked(stored) or stored[:1])
            return snapshot(f"{path}, table {table}", stored, _frames(cursor, relation, classes), request)
    except (driver.Error, OSError) as error:
        is_locked = "locked" in str(error)
    if is_locked:
        raise RunFailure("Another program has the database locked.", place=path, fix="Run again when it has finished.")
    fix = "Check that SQLite can select from it, and run its `PRAGMA integrity_check`."
    raise InputError(f"The table `{table}` cannot be read.", place=path, fix=fix, code="unreadable-source")


def _storage_classes(cursor: Any, relation: str, names: Sequence[str]) -> dict[str, set[str]]:
    """The types that each column's cells have. Each query stops at the first row with a new one."""
    classes = {name: {"null"} for name in names}
    kinds = ", ".join(f"typeof({quoted(name)})" for name in names)
    while True:
        tests = [
            " AND ".join(f"typeof({quoted(name)}) <> '{kind}'" for kind in sorted(seen, key="null".__eq__))
            for name, seen in classes.items()
        ]
        found = cursor.execute(f"SELECT {kinds} FROM {relation} WHERE {' OR '.join(tests)} LIMIT 1").fetchall()
        if not found:
            return {name: seen - {"null"} or {"text"} for name, seen in classes.items()}
        for name, kind in zip(names, found[0], strict=True):
            classes[name].add(kind)


def _frames(cursor: Any, relation: str, classes: Mapping[str, set[str]]) -> Iterator[pl.DataFrame]:
    """The driver types a column by its first cells. So each type is read as a column, under a first row of that type.

    A column of several types is then joined up as text, each cell spelt as it would be in a column of its own kind.
    """
    pieces = [(name, kind) for name, kinds in classes.items() for kind in sorted(kinds)]
    cells = [
        f"iif(typeof({quoted(name)}) = '{kind}', {quoted(name)}, NULL)" if len(classes[name]) > 1 else quoted(name)
        for name, kind in pieces
    ]
    first = [f"{_EXAMPLES[kind]} AS c{position}" for position, (_, kind) in enumerate(pieces)]
    cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": str(BATCH_ROWS)})
    cursor.execute(f"SELECT {', '.join(first)} UNION ALL SELECT {', '.join(cells)} FROM {relation}")
    for number, batch in enumerate(cursor.fetch_record_batch()):
        batch.validate(full=True)  # SQLite does not check that text is UTF-8.
        columns = pl.DataFrame(batch).slice(0 if number else 1).get_columns()
        yield pl.DataFrame(
            [
                _joined([each for each, piece in zip(columns, pieces, strict=True) if piece[0] == name]).alias(name)
                for name in classes
            ]
        )


def _joined(pieces: Sequence[pl.Series]) -> pl.Series:
    if len(pieces) == 1:
        return pieces[0]
    return pl.DataFrame(pieces).select(pl.coalesce(spelt(pl.col(each.name), each.dtype) for each in pieces)).to_series()
