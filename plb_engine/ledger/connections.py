"""Opening a ledger's DuckDB file, and saying what DuckDB's failures mean.

Starting DuckDB takes twenty times as long as attaching a file. So the latest instance is kept between uses, with
nothing attached and no threads, which makes it safe to fork.
"""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plb_engine.errors import RunFailure
from plb_engine.ledger.chain import Chain, literal
from plb_engine.ledger.files import LedgerFiles

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "threads": 1,
    "async_threads": 0,
    "fsync_mode": "FULL",
    "default_block_size": 16384,
    "storage_compatibility_version": "v1.0.0",
}
# To DuckDB a backslash is always a separator, a question mark ends the log's name, and a path is UTF-8.
_MISREAD_IN_A_PATH = re.compile(r"[\\?\ud800-\udfff]")

_idle: dict[Path, "DuckDBPyConnection"] = {}


@contextmanager
def connected(files: LedgerFiles, *, write: bool) -> Iterator[Chain]:
    """The table as it is, unchecked. The caller holds the lock."""
    import duckdb

    if _MISREAD_IN_A_PATH.search(files.database.as_posix()):
        fix = "Keep the ledger under a UTF-8 path with no backslash or question mark in a name."
        raise RunFailure("DuckDB cannot use this path.", place=str(files.database), fix=fix, code="ledger-unavailable")
    folder = files.database.parent
    connection = _idle.pop(folder, None) or _confined_to(folder)
    with ExitStack() as unless_kept:
        unless_kept.callback(connection.close)
        connection.execute(f"ATTACH {literal(str(files.database))} AS ledger (TYPE duckdb, READ_ONLY {not write})")
        yield Chain(files, connection)
        # Detaching moves the log into the file. If that fails, the log still holds every commit.
        with suppress(duckdb.Error):
            connection.execute("DETACH ledger")
            unless_kept.pop_all()
            _idle.clear()
            _idle[folder] = connection


@contextmanager
def explained(files: LedgerFiles) -> Iterator[None]:
    """Whatever goes wrong becomes a RunFailure that says what to do."""
    import duckdb

    try:
        yield
    except OSError as error:
        raise files.unavailable(str(error.strerror)) from None
    except duckdb.Error as error:
        raise _failure(files, str(error)) from None
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise


def _confined_to(folder: Path) -> "DuckDBPyConnection":
    import duckdb

    connection = duckdb.connect(config=_SETTINGS)
    connection.execute(f"SET allowed_directories = [{literal(str(folder))}]; SET enable_external_access = false")
    return connection


def _failure(files: LedgerFiles, message: str) -> RunFailure:
    """Only what has no other cause is damage, since recovery sets a damaged ledger aside."""
    place = str(files.database)
    if "Could not set lock" in message or message.startswith("Resource In Use"):
        fix = "Close whatever has it open, such as a DuckDB shell or a notebook, then run again."
        return RunFailure("The ledger is in use.", place=place, fix=fix, code="ledger-busy")
    if "newer version of DuckDB" in message:
        fix = "Upgrade plb-engine and DuckDB."
        return RunFailure("The ledger was written by a newer DuckDB.", place=place, fix=fix, code="ledger-newer")
    causes = (*map(os.strerror, errno.errorcode), "Out of Memory")
    if cause := max((cause for cause in causes if cause in message), key=len, default=None):
        return files.unavailable(cause)
    return files.damaged("The ledger is corrupt or cut short, or is not a ledger.")
