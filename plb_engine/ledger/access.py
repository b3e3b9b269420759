"""Locking a ledger, checking it against its head, and making a new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from plb_engine.errors import RunFailure
from plb_engine.ledger.chain import Chain
from plb_engine.ledger.connections import connected, explained
from plb_engine.ledger.files import UNFINISHED, LedgerFiles

_WAIT_SECONDS = 600


@contextmanager
def writing(files: LedgerFiles) -> Iterator[Chain]:
    """The checked chain, made now if it never was."""
    with locked(files):
        if not files.in_use():
            with started(files, {}):
                pass
        with _checked(files, write=True) as chain:
            yield chain


@contextmanager
def reading(files: LedgerFiles) -> Iterator[Chain | None]:
    """The checked chain, or None if it was never made."""
    if files.in_use():
        with locked(files), _checked(files, write=False) as chain:
            yield chain
    else:
        yield None


@contextmanager
def locked(files: LedgerFiles) -> Iterator[None]:
    from filelock import Timeout

    with explained(files):
        try:
            with files.lock_at(files.lock, _WAIT_SECONDS):
                yield
        except Timeout:
            reason, fix = "Another process has held the ledger for too long.", "Let it finish, then run again."
            raise RunFailure(reason, place=str(files.database), fix=fix, code="ledger-busy") from None


@contextmanager
def started(files: LedgerFiles, details: dict[str, Any]) -> Iterator[Chain]:
    """A new ledger, with the entries that the block adds. It is moved into place only when whole."""
    draft = files.draft
    draft.log.unlink(missing_ok=True)
    draft.database.unlink(missing_ok=True)
    with connected(draft, write=True) as chain:
        files.permissions.give(draft.database)
        chain.add("created", None, {"id": os.urandom(16).hex(), **details})
        yield chain
        chain.write_first_entries()
    if not files.head.exists():
        files.write_head(UNFINISHED)
    files.log.unlink(missing_ok=True)
    draft.database.replace(files.database)
    files.write_head(chain.tip)


@contextmanager
def _checked(files: LedgerFiles, *, write: bool) -> Iterator[Chain]:
    head = files.read_head()
    if not files.database.exists():
        raise files.damaged("The ledger was deleted or moved.", "ledger-missing")
    with connected(files, write=write) as chain:
        chain.load_tip()
        chain.require_head(head)
        yield chain
