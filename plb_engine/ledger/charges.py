"""Reading a scope's account from the chain, and charging it."""

import json
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.filters import Balance, Usage
from plb_engine.ledger.accounts import Account, ChargeTotal, Scope, cost_from_json, cost_to_json
from plb_engine.ledger.audit import ACCOUNT_KINDS
from plb_engine.ledger.chain import Chain, Entry
from plb_engine.ledger.shared_sources import new_sources, require_first_scope

Periods = str | tuple[str, ...] | None
"""One period, several, or every one, present and future."""


@dataclass(frozen=True)
class Charge:
    """A charge that is on disk. `balance` is what it left."""

    id: str
    scope_created: bool
    balance: Balance
    cost: Cost
    period: Periods


def record_charge(chain: Chain, scope: Scope, cost: Cost, label: str, period: Periods, *, audit: bool) -> Charge:
    """Each period gets an entry, all in one commit. The last stands for the charge."""
    account, is_new = account_for(chain, scope, period)
    if is_new:
        require_first_scope(chain, scope)
    require_room(chain, account, cost, label, period, audit=audit)
    if is_new:
        add_scope(chain, scope)
    price, sources = scope.limit.price(cost), new_sources(chain, scope)
    *others, last = period if isinstance(period, tuple) else (period,)
    for each in others:
        account = replace(account, own=_own_total(chain, account, each)).charged(price)
        add_charge(chain, account, price, cost, label, each)
    account = replace(account, own=_own_total(chain, account, last)) if others else account
    together = {"periods": period} if others else {}
    charge = as_charge(add_charge(chain, account.charged(price), price, cost, label, last, **sources, **together))
    chain.commit()
    return replace(
        charge, scope_created=is_new, balance=account_for(chain, scope, period)[0].balance if others else charge.balance
    )


def period_label(period: Periods) -> str | None:
    return ", ".join(period) if isinstance(period, tuple) else period


def add_scope(chain: Chain, scope: Scope, **details: Any) -> Account:
    account = Account(scope)
    chain.add("scope", scope.name, {"account": account.to_json(), **details})
    return account


def add_charge(
    chain: Chain, charged: Account, price: Usage, cost: Cost, label: str, period: str | None, **details: Any
) -> Entry:
    totals = {"price": [str(price.amount), str(price.delta)], "account": charged.to_json()}
    return chain.add("charge", charged.scope.name, _request_details(cost, label, period) | totals | details, key=period)


def stored_account(chain: Chain | None, name: str) -> Account | None:
    entry = chain.latest(ACCOUNT_KINDS, scope=name) if chain else None
    return replace(Account.from_json(name, entry.details["account"]), own=None) if entry else None


def account_for(chain: Chain | None, scope: Scope, period: Periods) -> tuple[Account, bool]:
    """The account as the most spent of these periods sees it, and whether the scope is new."""
    stored = stored_account(chain, scope.name)
    account = stored or Account(scope)
    account.scope.require_same(scope)
    account = replace(account, scope=account.scope.with_rules_of(scope))
    if period is not None:
        totals = [_own_total(chain, account, each) for each in ((period,) if isinstance(period, str) else period)]
        most = reduce(Usage.covering, (total.usage for total in totals))
        account = replace(account, own=ChargeTotal(most, max(total.charges for total in totals)))
    return account, stored is None


def _own_total(chain: Chain | None, account: Account, period: str | None) -> ChargeTotal:
    entry = chain.latest(("charge",), scope=account.scope.name, key=period) if chain else None
    last = Account.from_json(account.scope.name, entry.details["account"]) if entry else None
    return last.own if last and last.own and last.resets == account.resets else ChargeTotal()


def charges_since_reset(chain: Chain | None, account: Account) -> list[Entry]:
    charges = chain.entries(("charge",), scope=account.scope.name) if chain else ()
    return [entry for entry in charges if entry.details["account"]["resets"] == account.resets]


def require_room(chain: Chain, account: Account, cost: Cost, label: str, period: Periods, *, audit: bool) -> None:
    if not account.fits(cost):
        if audit:
            chain.add("refusal", account.scope.name, _request_details(cost, label, period_label(period)))
            chain.commit()
        place = f"Scope {account.scope.name!r}" + ("" if period is None else f", period {period_label(period)}")
        refusal = account.scope.limit.refusal(account.used, cost, place)
        if period is None and account.scope.period_rules:
            refusal.fix += " This charges every period, so the most spent one limits it. Name one with --period."
        raise refusal


def _request_details(cost: Cost, label: str, period: str | None) -> dict[str, Any]:
    return {"label": label, "period": period, "cost": cost_to_json(cost), "user": current_user()}


def current_user() -> str:
    """The account that runs this process, whatever the environment says; its number if it has no name."""
    import psutil

    return psutil.Process().username()


def charge_entry(chain: Chain, charge_id: str) -> Entry | None:
    position = charge_id.partition("-")[0]
    entry = chain.at(int(position)) if position.isdecimal() and len(position) < 19 else None
    return entry if entry and entry.kind == "charge" and _charge_id(entry) == charge_id else None


def _charge_id(entry: Entry) -> str:
    """The hash ties an id to one history: the same position in another ledger is another charge."""
    return f"{entry.position}-{entry.hash[:24]}"


def as_charge(entry: Entry) -> Charge:
    details = entry.details
    balance = Account.from_json(json.loads(entry.scope), details["account"]).balance
    period = tuple(details["periods"]) if "periods" in details else details["period"]
    return Charge(_charge_id(entry), False, balance, cost_from_json(details["cost"]), period)
