"""A full check of the history: every hash, every link and every running total."""

import json
from dataclasses import replace
from fractions import Fraction

from plb_engine.accounting.filters import Usage
from plb_engine.ledger.accounts import Account, ChargeTotal
from plb_engine.ledger.chain import Chain, Entry

ACCOUNT_KINDS = ("scope", "charge", "limit", "reset")


def check_history(chain: Chain) -> None:
    replay, previous = _Replay(), ""
    for position, entry in enumerate(chain.entries(), start=1):
        if (entry.position, entry.previous) != (position, previous):
            raise chain.files.damaged(f"Entry {position} of the ledger does not follow from the one before it.")
        if entry.kind in ACCOUNT_KINDS and not replay.agrees_with(entry):
            raise chain.files.damaged(f"The totals in entry {position} of the ledger do not follow from its charges.")
        previous = entry.hash


def check_releases(chain: Chain) -> None:
    """A stored release may be deleted to free space, but not changed."""
    for digest in {entry.details.get("sha256") for entry in chain.entries(("release", "approval"))}:
        if digest and (chain.files.releases / digest).exists() and chain.files.read_release(digest) is None:
            raise chain.files.release_lost(digest)


class _Replay:
    def __init__(self) -> None:
        self._accounts: dict[str, Account] = {}
        self._periods: dict[tuple[str, int, str], ChargeTotal | None] = {}

    def agrees_with(self, entry: Entry) -> bool:
        name, details = json.loads(entry.scope), entry.details
        stated, before = Account.from_json(name, details["account"]), self._accounts.get(name)
        self._accounts[name] = replace(stated, own=None)
        if before is None:
            return entry.kind == "scope" and stated == Account(stated.scope)
        if entry.kind == "reset":
            return stated == before.after_reset()
        if entry.kind == "limit":
            return stated == replace(before, scope=replace(before.scope, limit=stated.scope.limit))
        if entry.kind != "charge":
            return False
        if details["period"] is not None:
            period = (name, before.resets, details["period"])
            before = replace(before, own=self._periods.get(period, ChargeTotal()))
            self._periods[period] = stated.own
        price = Usage(*map(Fraction, details["price"]))
        return stated == before.charged(price)
