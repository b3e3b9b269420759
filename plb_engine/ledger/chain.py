"""The append-only, hash-chained table of entries, open under the ledger's lock.

An append commits to DuckDB first and moves the head second. A kill between the two leaves the table ahead of the
head, which is harmless: nothing was acknowledged. A table behind its head has lost entries, and is refused.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from plb_engine.errors import RunFailure
from plb_engine.ledger.files import FORMAT, Head, LedgerFiles, owner_only

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_WAIT_SECONDS = 600
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "enable_external_access": False,
    "threads": 1,
    "storage_compatibility_version": "v1.0.0",
}
_SCHEMA = """CREATE TABLE entries (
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
        fields = [self.format, self.position, self.time, self.kind, self.scope, self.key, self.body, self.previous]
        return replace(self, hash=hashlib.sha256(json.dumps(fields).encode()).hexdigest())


class Chain:
    def __init__(self, files: LedgerFiles, connection: "DuckDBPyConnection") -> None:
        self.files, self._connection = files, connection
        self.tip = Head(0, "")
        self._pending: list[Entry] = []

    def add(self, kind: str, scope: str | None, details: dict[str, Any], key: object = None) -> Entry:
        """Queue an entry for `commit`."""
        time = datetime.now(UTC).isoformat(timespec="seconds")
        texts = (json.dumps(part) for part in (scope, key, details))
        last = self._pending[-1] if self._pending else self.tip
        entry = Entry(FORMAT, last.position + 1, time, kind, next(texts), next(texts), next(texts), last.hash).sealed()
        self._pending.append(entry)
        return entry

    def commit(self) -> None:
        """Put the queued entries on disk, all or none."""
        entries, self._pending = self._pending, []
        rows = ", ".join(f"({', '.join(map(_literal, astuple(entry)))})" for entry in entries)
        schema = "" if self.tip.position else f"{_SCHEMA};"
        # DuckDB would make its log readable by everyone.
        open(self.files.log, "ab", opener=owner_only).close()
        self._connection.execute(f"BEGIN; {schema} INSERT INTO entries VALUES {rows}; COMMIT")
        self.tip = Head(entries[-1].position, entries[-1].hash)
        self.files.write_head(self.tip)

    def at(self, position: int) -> Entry | None:
        return next(self._select(f"position = {position:d}"), None)

    def latest(self, kinds: tuple[str, ...], **matching: object) -> Entry | None:
        """The last entry of these kinds whose `scope` or `key` is as given."""
        query = f"SELECT max(position) FROM entries WHERE {_condition(kinds, matching)}"
        [(position,)] = self._connection.execute(query).fetchall()
        return None if position is None else self.at(position)

    def entries(self, kinds: tuple[str, ...] = (), **matching: object) -> Iterator[Entry]:
        return self._select(_condition(kinds, matching))

    def load_tip(self) -> None:
        query = "SELECT count(*), coalesce(max(position), 0), coalesce(max(format), 0) FROM entries"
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
        if head.position and head != self.tip:
            entry = self.at(head.position)
            if entry is None or entry.hash != head.hash:
                reason = f"The ledger was rolled back or replaced: it lacks entry {head.position}, which it once held."
                raise self.files.damaged(reason, "ledger-rolled-back")

    def _select(self, condition: str) -> Iterator[Entry]:
        for row in self._connection.execute(f"SELECT * FROM entries WHERE {condition} ORDER BY position").fetchall():
            entry = Entry(*row)
            if entry != entry.sealed():
                raise self.files.damaged(f"Entry {entry.position} of the ledger was altered.")
            yield entry


@contextmanager
def locked(files: LedgerFiles) -> Iterator[None]:
    """Wait for the lock, which the system frees when its holder dies, and turn failures of the disk into ours."""
    from filelock import FileLock, Timeout

    place = str(files.database)
    try:
        files.database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(files.lock, timeout=_WAIT_SECONDS, mode=0o600, fallback_to_soft=False, poll_interval=0.01):
            yield
    except Timeout:
        reason = f"Another process has held the ledger for {_WAIT_SECONDS // 60} minutes."
        raise RunFailure(reason, place=place, fix="Let it finish, then run again.", code="ledger-busy") from None
    except OSError as error:
        raise unavailable(files, error.strerror or "input or output failed") from None


def unavailable(files: LedgerFiles, cause: str) -> RunFailure:
    fix = "Check that its disk has free space and that you may write to its folder, then run again."
    reason = f"The ledger could not be used: {cause}."
    return RunFailure(reason, place=str(files.database), fix=fix, code="ledger-unavailable")


@contextmanager
def connected(files: LedgerFiles, *, write: bool) -> Iterator[Chain]:
    """The table as it is, unchecked. The caller holds the lock."""
    import duckdb

    try:
        with duckdb.connect(files.database, read_only=not write, config=_SETTINGS) as connection:
            if write:
                files.database.chmod(0o600)
            yield Chain(files, connection)
    except duckdb.Error as error:
        raise _explained(files, str(error)) from None


@contextmanager
def opened(files: LedgerFiles, *, write: bool) -> Iterator[Chain | None]:
    """The checked chain under its lock. A ledger that was never made is made for a writer, and None for a reader."""
    if not write and not files.ever_made():
        yield None
        return
    with locked(files):
        head = files.read_head()
        if not files.ever_made() or (head is not None and not head.position):
            if not write:
                yield None
                return
            with started(files, {}) as chain:
                yield chain
            return
        if not files.database.exists():
            raise files.damaged("The ledger was deleted or moved.", "ledger-missing")
        with connected(files, write=write) as chain:
            chain.load_tip()
            chain.require_head(head)
            yield chain


@contextmanager
def started(files: LedgerFiles, details: dict[str, Any]) -> Iterator[Chain]:
    """A new ledger. Its head stays at position 0 until the first commit, so a killed attempt is simply made again."""
    files.write_head(Head(0, ""))
    files.log.unlink(missing_ok=True)
    files.database.unlink(missing_ok=True)
    with connected(files, write=True) as chain:
        chain.add("created", None, {"id": os.urandom(16).hex(), **details})
        chain.commit()
        yield chain


def _explained(files: LedgerFiles, message: str) -> RunFailure:
    if "Could not set lock" in message:
        fix = "Close the program that has it open, such as a DuckDB shell, then run again."
        return RunFailure("The ledger is in use.", place=str(files.database), fix=fix, code="ledger-busy")
    for cause in ("No space left on device", "quota exceeded", "File too large", "Permission denied", "Read-only file"):
        if cause in message:
            return unavailable(files, cause)
    if "newer version of DuckDB" in message:
        reason = "The ledger was written by a newer DuckDB."
        return RunFailure(reason, place=str(files.database), fix="Upgrade plb-engine and DuckDB.", code="ledger-newer")
    return files.damaged("The ledger is corrupt or cut short, or is not a ledger.")


def _condition(kinds: tuple[str, ...], matching: dict[str, object]) -> str:
    terms = [f"{column} = {_literal(json.dumps(value))}" for column, value in matching.items()]
    if kinds:
        terms.append(f"kind IN ({', '.join(map(_literal, kinds))})")
    return " AND ".join(terms) or "true"


def _literal(value: str | int) -> str:
    """Bound parameters make DuckDB import pandas. Text here is printable ASCII, so doubling quotes is all it needs."""
    return str(value) if isinstance(value, int) else "'" + value.replace("'", "''") + "'"
