"""Going on after a ledger was lost, rolled back or damaged. Nothing is deleted, and the history says what happened."""

import os
from pathlib import Path

from plb_engine.errors import InputError, RunFailure
from plb_engine.ledger.access import connected, explained, locked, started
from plb_engine.ledger.audit import check_history
from plb_engine.ledger.files import LedgerFiles


def recover(files: LedgerFiles, reference: str) -> None:
    """Keep a history that is sound in itself, however short. Set any other aside, and start a new one."""
    if not files.ever_made():
        raise InputError("There is no ledger here.", place=str(files.database), fix="Fix the path.", code="no-ledger")
    with explained(files), locked(files):
        head = files.read_head()
        details = {"reference": reference, "last_known_position": head and head.position}
        if files.database.exists() and _is_sound(files):
            with connected(files, write=True) as chain:
                chain.load_tip()
                chain.add("recovery", None, details)
                chain.commit()
            return
        if not files.head.exists():
            fix = "Fix the path. If this was a ledger, move it away and run `plb ledger init`."
            raise InputError("Nothing shows this to be a ledger.", place=str(files.database), fix=fix, code="no-ledger")
        suffix = f".damaged-{os.urandom(4).hex()}"
        for path in (files.log, files.database):
            if path.exists():
                path.rename(Path(f"{path}{suffix}"))
        with started(files, details):
            pass


def _is_sound(files: LedgerFiles) -> bool:
    try:
        with explained(files), connected(files, write=False) as chain:
            chain.load_tip()
            check_history(chain)
    except RunFailure as error:
        if error.code != "ledger-corrupt":
            raise
        return False
    return True
