"""The record of stored releases: who asked for what, which charge paid for it, and whether the gate let it out."""

import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from plb_engine.accounting.cost import Cost
from plb_engine.errors import EngineBug
from plb_engine.ledger.chain import Chain, Entry
from plb_engine.ledger.charges import Periods, as_charge, charge_entry, current_user

_ID_BYTES = 6


@dataclass(frozen=True)
class ReleaseRecord:
    """It holds no fingerprint, so it may be shown to the operator."""

    id: str
    time: str
    user: str | None
    period: Periods
    charge: str
    cost: Cost
    """The whole of that charge."""
    label: str
    about: Mapping[str, Any] | None
    """What its maker said of it. Version 0.1.0 kept neither this nor the user."""
    digest: str
    """It names the file that holds the release."""


def add_release(chain: Chain, charge_id: str, key: list[Any], payload: bytes, more: Mapping[str, Any]) -> ReleaseRecord:
    charge = charge_entry(chain, charge_id)
    if charge is None:
        raise EngineBug("A release has no charge in the ledger, so it was not stored.")
    details = {"charge": charge_id, "sha256": chain.files.write_release(payload), "bytes": len(payload)}
    details |= {"id": secrets.token_hex(_ID_BYTES), "user": current_user(), **more}
    entry = chain.add("release", json.loads(charge.scope), details, key=key)
    chain.commit()
    return as_record(entry, charge)


def record_of(chain: Chain, entry: Entry) -> ReleaseRecord:
    charge = charge_entry(chain, entry.details["charge"])
    if charge is None:
        raise chain.files.damaged(f"The release in entry {entry.position} of the ledger has no charge.")
    return as_record(entry, charge)


def as_record(entry: Entry, charge: Entry) -> ReleaseRecord:
    details, period = entry.details, json.loads(entry.key)[2]
    return ReleaseRecord(
        id=_release_id(entry),
        time=entry.time,
        user=details.get("user"),
        period=tuple(period) if isinstance(period, list) else period,
        charge=details["charge"],
        cost=as_charge(charge).cost,
        label=charge.details["label"],
        about=details.get("about"),
        digest=details["sha256"],
    )


def all_records(chain: Chain, scope: str) -> list[tuple[ReleaseRecord, bool]]:
    """Oldest first, each with whether an export of it was approved.

    Version 0.1.0 named no release in an approval. One that directly follows a release is taken to be for it.
    """
    charges = {str(entry.position): entry for entry in chain.entries(("charge",), scope=scope)}
    approvals = {entry.position: entry.details for entry in chain.entries(("approval",), scope=scope)}
    approved = {details.get("release") for details in approvals.values()}
    records = []
    for entry in chain.entries(("release",), scope=scope):
        record = as_record(entry, charges[entry.details["charge"].partition("-")[0]])
        following = approvals.get(entry.position + 1)
        is_next = following is not None and "release" not in following and following["period"] == record.period
        records.append((record, record.id in approved or is_next))
    return records


def _release_id(entry: Entry) -> str:
    """One from version 0.1.0 takes the start of its charge's hash, which the ledger's random id salts."""
    details = entry.details
    return str(details.get("id") or details["charge"].partition("-")[2][: 2 * _ID_BYTES])
