"""Locking, making and opening a ledger. Whatever goes wrong becomes a RunFailure that says what to do."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from plb_engine.errors import RunFailure
from plb_engine.ledger.chain import Chain
from plb_engine.ledger.files import UNFINISHED, LedgerFiles

_WAIT_SECONDS = 600
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "enable_external_access": False,
    "threads": 1,
    "default_block_size": 16384,
    "storage_compatibility_version": "v1.0.0",
}
_DISK_FAULTS = ("No space left on device", "quota exceeded", "File too large", "Permission denied", "Read-only file")


class Access(threading.local):
    """One thread's way into a ledger. The outermost of its nested blocks closes the file."""

    def __init__(self, files: LedgerFiles) -> None:
        self._files = files
        self._held: ExitStack | None = None
        self._chain: Chain | None = None

    @contextmanager
    def held(self) -> Iterator[ExitStack]:
        if self._held is not None:
            yield self._held
            return
        self._held = ExitStack()
        try:
            yield self._held
        finally:
            self._close()
            self._held = None

    @contextmanager
    def writing(self) -> Iterator[Chain]:
        """The checked chain, made now if it never was."""
        with self.held() as stack:
            try:
                with explained(self._files):
                    self._chain = self._chain or stack.enter_context(_opened_to_write(self._files))
                    yield self._chain
            except RunFailure:
                self._close()
                raise

    @contextmanager
    def reading(self) -> Iterator[Chain | None]:
        """The checked chain, or None if it was never made."""
        if self._chain is not None:
            with self.writing() as chain:
                yield chain
        elif self._files.ever_made():
            with explained(self._files), locked(self._files), ExitStack() as stack:
                yield stack.enter_context(_checked(self._files, write=False)) if self._files.in_use() else None
        else:
            yield None

    def _close(self) -> None:
        chain, self._chain = self._chain, None
        if chain is not None and self._held is not None:
            with explained(self._files):
                self._held.close()


@cache
def access_to(files: LedgerFiles) -> Access:
    """One for each path, so that a thread that holds a ledger never waits for itself."""
    return Access(files)


@contextmanager
def locked(files: LedgerFiles) -> Iterator[None]:
    """Wait for the lock, which the system frees when its holder dies."""
    from filelock import FileLock, Timeout

    files.database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with FileLock(files.lock, timeout=_WAIT_SECONDS, mode=0o600, fallback_to_soft=False, poll_interval=0.01):
            yield
    except Timeout:
        reason, fix = "Another process has held the ledger for too long.", "Let it finish, then run again."
        raise RunFailure(reason, place=str(files.database), fix=fix, code="ledger-busy") from None


@contextmanager
def connected(files: LedgerFiles, *, write: bool) -> Iterator[Chain]:
    """The table as it is, unchecked. The caller holds the lock."""
    import duckdb

    with duckdb.connect(files.database, read_only=not write, config=_SETTINGS) as connection:
        yield Chain(files, connection)


@contextmanager
def started(files: LedgerFiles, details: dict[str, Any]) -> Iterator[Chain]:
    """A new ledger. Its head says UNFINISHED until the first commit, so a killed attempt is simply made again."""
    files.write_head(UNFINISHED)
    files.log.unlink(missing_ok=True)
    files.database.unlink(missing_ok=True)
    with connected(files, write=True) as chain:
        files.database.chmod(0o600)
        chain.add("created", None, {"id": os.urandom(16).hex(), **details})
        chain.commit()
        yield chain


@contextmanager
def explained(files: LedgerFiles) -> Iterator[None]:
    import duckdb

    try:
        yield
    except OSError as error:
        raise files.unavailable(str(error.strerror)) from None
    except duckdb.Error as error:
        raise _failure(files, str(error)) from None


@contextmanager
def _opened_to_write(files: LedgerFiles) -> Iterator[Chain]:
    with locked(files), _checked(files, write=True) if files.in_use() else started(files, {}) as chain:
        yield chain


@contextmanager
def _checked(files: LedgerFiles, *, write: bool) -> Iterator[Chain]:
    head = files.read_head()
    if not files.database.exists():
        raise files.damaged("The ledger was deleted or moved.", "ledger-missing")
    with connected(files, write=write) as chain:
        chain.load_tip()
        chain.require_head(head)
        yield chain


def _failure(files: LedgerFiles, message: str) -> RunFailure:
    place = str(files.database)
    if "Could not set lock" in message or "different configuration" in message:
        fix = "Close whatever has it open, such as a DuckDB shell, then run again."
        return RunFailure("The ledger is in use.", place=place, fix=fix, code="ledger-busy")
    if "newer version of DuckDB" in message:
        fix = "Upgrade plb-engine and DuckDB."
        return RunFailure("The ledger was written by a newer DuckDB.", place=place, fix=fix, code="ledger-newer")
    if "disabled by configuration" in message:
        fix = "Keep the ledger under a path with no question mark in it."
        return RunFailure("DuckDB cannot use this path.", place=place, fix=fix, code="ledger-unavailable")
    if cause := next((cause for cause in _DISK_FAULTS if cause in message), None):
        return files.unavailable(cause)
    return files.damaged("The ledger is corrupt or cut short, or is not a ledger.")
