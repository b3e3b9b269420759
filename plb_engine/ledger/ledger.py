"""The durable record of what was spent, refused, released and approved."""

import hashlib
import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.filters import Balance, Limit
from plb_engine.errors import InputError, RunFailure, VerificationFailed
from plb_engine.ledger.access import locked, reading, writing
from plb_engine.ledger.accounts import Account, ChargeTotal, Scope
from plb_engine.ledger.approvals import Approval, ExportContent, approve, judge
from plb_engine.ledger.audit import check_history, check_releases
from plb_engine.ledger.chain import Chain
from plb_engine.ledger.charges import (
    Charge,
    Periods,
    account_for,
    add_scope,
    as_charge,
    charges_since_reset,
    record_charge,
    require_room,
    stored_account,
)
from plb_engine.ledger.connections import explained
from plb_engine.ledger.files import LedgerFiles
from plb_engine.ledger.permissions import Permissions
from plb_engine.ledger.recovery import recover
from plb_engine.ledger.releases import ReleaseRecord, add_release, all_records
from plb_engine.ledger.repeats import Likeness, Repeat, find_repeat, may_repeat
from plb_engine.ledger.shared_sources import new_sources, require_first_scope, warn_of_new_budget

__all__ = ["Approval", "Balance", "Charge", "Ledger", "Periods", "Scope"]

# A DuckDB client would open these as tables, not as databases.
_DATA_SUFFIXES = {"avro", "csv", "json", "jsonl", "ndjson", "parquet", "tsv", "xlsx"}
_UNLIKE = Likeness()
_TURN_DIGITS = 4
"""Lock files are never removed, so their number is limited. Requests that happen to share one only wait."""


class Ledger:
    """A ledger file. Each call locks, checks and closes it, so threads and processes may share it.

    A `period` of None means every period, present and future.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self._files = LedgerFiles(self.path)

    @classmethod
    def default(cls) -> "Ledger":
        """The user's own ledger, made on first use."""
        home = os.environ.get("PLB_HOME")
        if not home:
            from platformdirs import user_data_dir

            home = user_data_dir("plb-engine", appauthor=False)
        return cls(Path(home) / "ledger.duckdb")

    @classmethod
    def at(cls, path: str | Path) -> "Ledger":
        """A ledger that exists: a mistyped path must not become a fresh budget."""
        ledger = cls(path)
        if not ledger._files.ever_made() or ledger.path.is_dir():
            fix = f'Fix the path, or run: plb ledger init "{path}"'
            raise InputError("There is no ledger here.", place=str(path), fix=fix, code="no-ledger")
        return ledger

    @classmethod
    def create(cls, path: str | Path, *, group: str | int | None = None) -> "Ledger":
        """With a Unix `group`, each of its members can use the ledger."""
        ledger = cls(path)
        if _DATA_SUFFIXES.intersection(ledger.path.name.lower().split(".")[1:]):
            fix = "End its name with .duckdb."
            raise InputError("A ledger cannot be named like a data file.", place=str(path), fix=fix, code="bad-ledger")
        if ledger._files.in_use():
            fix = "Choose another path. A ledger that was lost is replaced with `plb ledger recover`."
            raise InputError("A file or a ledger is already here.", place=str(path), fix=fix, code="ledger-exists")
        files, shared = ledger._files, None if group is None else Permissions.for_group(str(group))
        if shared is not None:
            with explained(files):
                shared.open_folder(ledger.path.parent)
        with writing(files):
            for file in (files.lock, files.head, files.database):
                (shared or files.permissions).give(file)
        return ledger

    @property
    def exists(self) -> bool:
        return self._files.in_use()

    def scope(self, name: str) -> Scope | None:
        """The scope as the ledger holds it."""
        with reading(self._files) as chain:
            account = stored_account(chain, name)
        return account.scope if account else None

    def scopes(self) -> list[str]:
        """The name of each scope, oldest first."""
        with reading(self._files) as chain:
            return [json.loads(entry.scope) for entry in chain.entries(("scope",))] if chain else []

    def balance(self, scope: Scope, period: Periods = None) -> Balance:
        """For no period in particular, the balance of the most spent one."""
        with reading(self._files) as chain:
            return account_for(chain, scope, period)[0].balance

    def runs_that_fit(self, scope: Scope, cost: Cost, period: Periods = None) -> int:
        with reading(self._files) as chain:
            return scope.limit.runs_that_fit(account_for(chain, scope, period)[0].used, cost)

    def history(self, scope: Scope) -> list[dict[str, Any]]:
        """The scope's entries, oldest first: `position`, `time`, `kind` and that kind's details. Fractions are text."""
        with reading(self._files) as chain:
            entries = list(chain.entries(scope=scope.name)) if chain else []
        return [{"position": item.position, "time": item.time, "kind": item.kind, **item.details} for item in entries]

    def periods(self, scope: Scope) -> dict[str, Balance]:
        """The balance of each period that has charges of its own, in order."""
        with reading(self._files) as chain:
            account, _ = account_for(chain, scope, None)
            charges = [entry.details for entry in charges_since_reset(chain, account)]
        own = {charge["period"]: charge["account"]["own"] for charge in charges if charge["period"] is not None}
        return {period: replace(account, own=ChargeTotal.from_json(own[period])).balance for period in sorted(own)}

    def prepare(
        self,
        scope: Scope,
        cost: Cost,
        *,
        request: str,
        source: str,
        period: Periods = None,
        likeness: Likeness = _UNLIKE,
        fresh: bool = False,
        fingerprints: Collection[str] = (),
        former_source: str | None = None,
    ) -> Repeat | None:
        """The stored release for this request and source, or None if the cost fits now. Otherwise it refuses.

        `fingerprints` are those of the private tables, on which no other scope may have drawn if this one is new.
        `former_source` is what an earlier version called this source.
        """
        if not self._files.in_use() and Account(scope).fits(cost):
            return None
        with writing(self._files) as chain:
            account, is_new = account_for(chain, scope, period)
            if is_new:
                require_first_scope(chain, scope, fingerprints)
            sources = filter(None, (source, former_source))
            stored = None if fresh else find_repeat(chain, scope.name, request, sources, period, likeness)
            if stored is None:
                require_room(chain, account, cost, "", period, audit=True)
            return stored

    def is_new(self, scope: Scope, cost: Cost, request: str, period: Periods, likeness: Likeness | None) -> bool:
        """Whether the cost fits now, and no stored release of any source has this `likeness`, if one is given."""
        with reading(self._files) as chain:
            is_known = chain is not None and likeness is not None and may_repeat(chain, scope.name, request, likeness)
            return not is_known and account_for(chain, scope, period)[0].fits(cost)

    @contextmanager
    def taking_turns(self, request: str) -> Iterator[None]:
        """Wait, for as long as it takes, until no other thread or process is answering this request."""
        path = self._files.turns / hashlib.sha256(request.encode()).hexdigest()[:_TURN_DIGITS]
        with locked(self._files):  # Another user must not meet the file before it has its permissions.
            lock = self._files.lock_at(path, -1)
        with ExitStack() as held:
            with explained(self._files):
                held.enter_context(lock)
            yield

    def releases(self, scope_name: str) -> list[tuple[ReleaseRecord, bool]]:
        """The scope's stored releases, oldest first, each with whether an export of it was approved."""
        with reading(self._files) as chain:
            return all_records(chain, scope_name) if chain else []

    def read_release(self, record: ReleaseRecord) -> bytes:
        with explained(self._files):
            return self._files.require_release(record.digest)

    def approved_receipt(self, release_id: str) -> tuple[str, bytes] | None:
        """The name and text of the latest receipt that was kept with an approval of this release."""
        with reading(self._files) as chain:
            entry = chain and chain.latest(("approval",), {"body": f'"release": {json.dumps(release_id)}'})
            if not entry or "receipt" not in entry.details:
                return None
            return entry.details["receipt"], self._files.require_release(entry.details["sha256"])

    def latest_request(self, scope: Scope, requests: Collection[str]) -> str | None:
        """Which of these requests was answered last, on any version of the source."""
        with reading(self._files) as chain:
            releases = list(chain.entries(("release",), scope=scope.name)) if chain else []
        answered = (json.loads(entry.key)[0] for entry in reversed(releases))
        return next((request for request in answered if request in requests), None)

    def charge(self, scope: Scope, cost: Cost, *, label: str, period: Periods = None, audit: bool = True) -> Charge:
        """Check and record the cost in one step. It is on disk when this returns, and is never refunded.

        A refusal is recorded too, unless `audit` is off.
        """
        with writing(self._files) as chain:
            return record_charge(chain, scope, cost, label, period, audit=audit)

    def find_charge(self, scope: Scope, mark: str) -> Charge | None:
        """The charge whose label ends with this mark, if the scope made it since its last reset."""
        with reading(self._files) as chain:
            charges = charges_since_reset(chain, account_for(chain, scope, None)[0])
        return next((as_charge(entry) for entry in charges[::-1] if entry.details["label"].endswith(mark)), None)

    def store_release(
        self,
        charge_id: str,
        *,
        request: str,
        source: str,
        payload: bytes,
        period: Periods = None,
        likeness: Likeness = _UNLIKE,
        about: Mapping[str, Any] = {},
    ) -> ReleaseRecord:
        """Keep what a charge paid for, so that `prepare` can repeat it free."""
        try:
            with writing(self._files) as chain:
                return add_release(
                    chain,
                    charge_id,
                    [request, source, period, *likeness.marks],
                    payload,
                    {**likeness.details(), "about": about},
                )
        except RunFailure as error:
            error.spent = True
            raise

    def approve_export(
        self,
        policy_id: str,
        content: ExportContent,
        *,
        scope: str,
        period: str | None,
        review_reference: str | None,
        dry_run: bool = False,
    ) -> Approval:
        """Approved content reproduces. Changed content uses up a review reference. `scope` need not have a budget."""
        if dry_run:
            with reading(self._files) as found:
                return judge(found, policy_id, content, scope, period, review_reference) if found else Approval.FIRST
        if not self.exists:
            warn_of_new_budget(None, is_new_ledger=True)
        with writing(self._files) as chain:
            return approve(chain, policy_id, content, scope, period, review_reference)

    def add_scope(self, scope: Scope, *, reference: str) -> None:
        """Open a scope even if its rows have one already. What the two spend on the same people adds up."""
        _require_reference(reference)
        with writing(self._files) as chain:
            if stored_account(chain, scope.name) is not None:
                fix = "For a second budget, first give the dataset file another `scope`."
                raise InputError(f"The ledger already has the scope {scope.name!r}.", fix=fix, code="scope-exists")
            add_scope(chain, scope, reference=reference, **new_sources(chain, scope))
            chain.commit()

    def set_limit(self, scope_name: str, limit: Limit, *, reference: str) -> None:
        with self._amending(scope_name, reference) as (chain, account):
            chain.add("limit", scope_name, {"reference": reference, "account": account.with_limit(limit).to_json()})

    def reset(self, scope_name: str, *, reference: str) -> None:
        """Start the scope's count again. Its history stays, and so does what the earlier releases revealed."""
        with self._amending(scope_name, reference) as (chain, account):
            chain.add("reset", scope_name, {"reference": reference, "account": account.after_reset().to_json()})

    def verify(self) -> int:
        """Check the whole history and the stored releases, and return the number of entries."""
        try:
            with reading(self._files) as chain:
                if chain is None:
                    return 0
                check_history(chain)
                check_releases(chain)
                return chain.tip.position
        except RunFailure as error:
            if error.code in ("ledger-busy", "ledger-unavailable", "ledger-newer"):
                raise
            raise VerificationFailed(error.reason, place=error.place, fix=error.fix, code=error.code) from None

    def recover(self, *, reference: str) -> None:
        """Go on deliberately after damage or loss, and record that in the history."""
        _require_reference(reference)
        recover(self._files, reference)

    @contextmanager
    def _amending(self, scope_name: str, reference: str) -> Iterator[tuple[Chain, Account]]:
        _require_reference(reference)
        unknown = InputError(
            f"The ledger has no scope {scope_name!r}.",
            place=str(self.path),
            fix="Check the name. A scope is made by its first charge, with the budget that it states then.",
            code="bad-scope",
        )
        if not self._files.ever_made():
            raise unknown
        with writing(self._files) as chain:
            account = stored_account(chain, scope_name)
            if account is None:
                raise unknown
            yield chain, account
            chain.commit()


def _require_reference(reference: str) -> None:
    if not isinstance(reference, str) or not reference.strip():
        fix = "Give a --reference, such as the ticket or minute that approved it."
        raise InputError("This change needs a reference, which stays in the history.", fix=fix, code="bad-reference")
