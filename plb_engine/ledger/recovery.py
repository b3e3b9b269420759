"""Going on after a ledger was lost, rolled back or damaged. Nothing is deleted, and the history says what happened."""

import json
import os
import shutil
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from pathlib import Path

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.filters import Usage
from plb_engine.errors import InputError, RunFailure
from plb_engine.ledger.access import locked, started
from plb_engine.ledger.accounts import Account, ChargeTotal
from plb_engine.ledger.audit import ACCOUNT_KINDS, check_history
from plb_engine.ledger.chain import Chain, Entry
from plb_engine.ledger.charges import add_charge, add_scope
from plb_engine.ledger.connections import connected, explained
from plb_engine.ledger.files import LedgerFiles

_LOST_PERIOD = "unknown"
"""Stands for the most spent period, if its own entries are lost and later ones show only its total."""


def recover(files: LedgerFiles, reference: str) -> None:
    """Keep a history that is sound in itself, however short. Set any other aside, and keep what it still shows."""
    if not files.ever_made():
        raise InputError("There is no ledger here.", place=str(files.database), fix="Fix the path.", code="no-ledger")
    with locked(files):
        head = files.read_head()
        details = {"reference": reference, "last_known_position": head and head.position}
        intact, is_sound = _survey(files) if files.database.exists() else ([], False)
        if is_sound:
            with connected(files, write=True) as chain:
                chain.load_tip()
                chain.add("recovery", None, details)
                chain.commit()
            return
        if not files.head.exists() and not intact:
            fix = "Fix the path. If this was a ledger, move it away and run `plb ledger init`."
            raise InputError("Nothing shows this to be a ledger.", place=str(files.database), fix=fix, code="no-ledger")
        suffix = f".damaged-{os.urandom(4).hex()}"
        for path in (files.log, files.database):
            if path.exists():
                shutil.copy(path, f"{path}{suffix}")
        if not intact and files.log.exists() and files.database.exists():
            # A corrupt log keeps DuckDB from opening the file at all, and the copy has no log.
            intact, _ = _survey(LedgerFiles(Path(f"{files.database}{suffix}")))
        with started(files, details) as chain:
            _carry_over(intact, chain)


def _survey(files: LedgerFiles) -> tuple[list[Entry], bool]:
    """The entries that still match their hashes, and whether the history is sound."""
    intact: list[Entry] = []
    try:
        with explained(files), connected(files, write=False) as chain:
            intact = chain.intact_entries()
            chain.load_tip()
            check_history(chain)
    except RunFailure as error:
        if error.code != "ledger-corrupt":
            raise
        return intact, False
    return intact, True


def _carry_over(entries: Iterable[Entry], chain: Chain) -> None:
    """Approvals, and each scope's latest running totals, which also count any earlier charges that were lost."""
    accounts: dict[str, Account] = {}
    sources: dict[str, list[str]] = {}
    periods: dict[tuple[str, int], dict[str | None, ChargeTotal]] = {}
    for entry in entries:
        name, details = json.loads(entry.scope), entry.details
        if entry.kind == "approval":
            chain.add(entry.kind, name, details, key=json.loads(entry.key))
        elif entry.kind in ACCOUNT_KINDS:
            account = accounts[name] = Account.from_json(name, details["account"])
            sources.setdefault(name, []).extend(details.get("sources", ()))
            tallies = periods.setdefault((name, account.resets), {})
            tallies[None] = account.shared
            if account.own is not None:
                tallies[details["period"]] = account.own
    for name, old in accounts.items():
        account, tallies = add_scope(chain, old.scope, sources=sources[name]), periods[name, old.resets]
        known = (tally.usage for period, tally in tallies.items() if period is not None)
        if reduce(Usage.covering, known, Usage()) != old.peak.usage:
            tallies[_LOST_PERIOD] = old.peak
        for period, tally in tallies.items():
            if tally.charges:
                spent = old.scope.limit.balance(tally.usage, tally.charges)
                cost, label = Cost.stated(spent.epsilon_spent, spent.delta_spent), "carried over from a damaged ledger"
                account = replace(account, own=None if period is None else ChargeTotal()).charged(tally.usage)
                add_charge(chain, account, tally.usage, cost, label, period)
