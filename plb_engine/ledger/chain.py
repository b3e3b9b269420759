"""The append-only, hash-chained table of entries, open under the ledger's lock.

An append commits to DuckDB first and moves the head second. A kill between the two leaves the table ahead of the
head, which is harmless: nothing was acknowledged. A table behind its head has lost entries, and is refused.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, fields, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from plb_engine.ledger.files import FORMAT, UNFINISHED, Head, LedgerFiles

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SCHEMA = """CREATE TABLE ledger.entries (
    format INTEGER, position BIGINT, time VARCHAR, kind VARCHAR, scope VARCHAR, key VARCHAR, body VARCHAR,
    previous VARCHAR, hash VARCHAR
)"""


@dataclass(frozen=True)
class Entry:
    """One row. `scope` and `key` find it again; they and `body` are JSON text."""

    format: int
    position: int
    time: str
    kind: str
    scope: str
    key: str
    body: str
    previous: str
    hash: str = ""

    @property
    def details(self) -> dict[str, Any]:
        return dict(json.loads(self.body))

    def sealed(self) -> "Entry":
        parts = [self.format, self.position, self.time, self.kind, self.scope, self.key, self.body, self.previous]
        return replace(self, hash=hashlib.sha256(json.dumps(parts).encode()).hexdigest())


class Chain:
    def __init__(self, files: LedgerFiles, connection: "DuckDBPyConnection") -> None:
        self.files, self._connection = files, connection
        self.tip = UNFINISHED
        self._pending: list[Entry] = []

    def add(self, kind: str, scope: str | None, details: dict[str, Any], key: object = None) -> Entry:
        """Queue an entry for `commit`."""
        time = datetime.now(UTC).isoformat(timespec="seconds")
        scope_text, key_text, body = map(json.dumps, (scope, key, details))
        last = self._pending[-1] if self._pending else self.tip
        entry = Entry(FORMAT, last.position + 1, time, kind, scope_text, key_text, body, last.hash).sealed()
        self._pending.append(entry)
        return entry

    def commit(self) -> None:
        """Put the queued entries on disk, all or none."""
        is_charge = self._pending[-1].kind == "charge"
        self._insert()
        try:
            self.files.write_head(self.tip)
        except OSError as error:
            failure = self.files.unavailable(str(error.strerror))
            failure.spent = is_charge
            raise failure from None

    def write_first_entries(self) -> None:
        """Make the table, and leave nothing in the log, so that the file can be moved."""
        self._insert(f"{_SCHEMA};")
        self._connection.execute("CHECKPOINT ledger")

    def at(self, position: int) -> Entry | None:
        return next(self._select(f"position = {position:d}"), None)

    def latest(self, kinds: tuple[str, ...], holding: Mapping[str, str] = {}, **matching: object) -> Entry | None:
        """The last of those that `entries` gives."""
        query = f"SELECT max(position) FROM ledger.entries WHERE {_condition(kinds, holding, matching)}"
        [(position,)] = self._connection.execute(query).fetchall()
        return None if position is None else self.at(position)

    def entries(
        self, kinds: tuple[str, ...] = (), holding: Mapping[str, str] = {}, **matching: object
    ) -> Iterator[Entry]:
        """Those of these kinds whose `scope` or `key` is as given, and whose columns in `holding` contain that text."""
        return self._select(_condition(kinds, holding, matching))

    def intact_entries(self) -> list[Entry]:
        return [entry for entry in self._unchecked("true") if entry == entry.sealed()]

    def load_tip(self) -> None:
        query = "SELECT count(*), coalesce(max(position), 0), coalesce(max(format), 0) FROM ledger.entries"
        [(count, position, newest_format)] = self._connection.execute(query).fetchall()
        self.files.require_known_format(newest_format)
        last = self.at(position)
        if last is None or count != position:
            raise self.files.damaged("Entries were removed from the ledger, or added to it by hand.")
        self.tip = Head(last.position, last.hash)

    def require_head(self, head: Head | None) -> None:
        if head is None:
            reason = f"{self.files.head.name} is missing or unreadable, so the ledger may be an older copy."
            raise self.files.damaged(reason, "ledger-head-missing")
        if head not in (self.tip, UNFINISHED):
            entry = self.at(head.position)
            if entry is None or entry.hash != head.hash:
                reason = f"The ledger was rolled back or replaced: it lacks entry {head.position}, which it once held."
                raise self.files.damaged(reason, "ledger-rolled-back")

    def _insert(self, first: str = "") -> None:
        entries, self._pending = self._pending, []
        rows = ", ".join(f"({', '.join(map(literal, astuple(entry)))})" for entry in entries)
        # DuckDB would make its log readable by everyone.
        open(self.files.log, "ab", opener=self.files.permissions.opener).close()
        self._connection.execute(f"BEGIN; {first} INSERT INTO ledger.entries VALUES {rows}; COMMIT")
        self.tip = Head(entries[-1].position, entries[-1].hash)

    def _select(self, condition: str) -> Iterator[Entry]:
        for entry in self._unchecked(condition):
            if entry != entry.sealed():
                raise self.files.damaged(f"Entry {entry.position} of the ledger was altered.")
            yield entry

    def _unchecked(self, condition: str) -> list[Entry]:
        columns = ", ".join(field.name for field in fields(Entry))
        query = f"SELECT {columns} FROM ledger.entries WHERE {condition} ORDER BY position"
        return [Entry(*row) for row in self._connection.execute(query).fetchall()]


def _condition(kinds: tuple[str, ...], holding: Mapping[str, str], matching: dict[str, object]) -> str:
    terms = [f"{column} = {literal(json.dumps(value))}" for column, value in matching.items()]
    terms += [f"contains({column}, {literal(text)})" for column, text in holding.items()]
    if kinds:
        terms.append(f"kind IN ({', '.join(map(literal, kinds))})")
    return " AND ".join(terms) or "true"


def literal(value: str | int) -> str:
    """Bound parameters make DuckDB import pandas. Text here has no NUL, so doubling quotes is all it needs."""
    return str(value) if isinstance(value, int) else "'" + value.replace("'", "''") + "'"
