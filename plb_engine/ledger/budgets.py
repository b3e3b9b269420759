"""Budgets for mechanisms called from Python, with one interface in memory and in the ledger."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.exact import Number, positive, printed_rounded_up, probability
from plb_engine.accounting.filters import Balance, Limit, Usage
from plb_engine.accounting.mechanism import Mechanism
from plb_engine.accounting.report import PrivacyReport
from plb_engine.errors import InputError, PlbError
from plb_engine.ledger.accounts import Account, Scope, cost_from_json
from plb_engine.ledger.ledger import Ledger
from plb_engine.ledger.shared_sources import warn_of_new_budget

_COMPOSITIONS = {"basic": "sequential_sum", "rdp": "zcdp_filter", "gdp": "gdp_filter"}


class Amount(TypedDict):
    epsilon: float
    delta: float


class Consumed(TypedDict):
    value: Any
    cost: Amount
    remaining: Amount
    privacy: PrivacyReport


class MechanismBudget(ABC):
    """Safe to share between threads. The first release fixes the adjacency, as costs under two do not add up."""

    def __init__(self, limit: Limit, unit: str | None = None) -> None:
        self.limit, self._unit = limit, unit

    @abstractmethod
    def charge(self, cost: Cost, *, label: str, adjacency: str | None = None) -> Balance:
        """Record the cost, or raise BudgetExhausted. With no adjacency, the cost is stated under the budget's own."""

    @abstractmethod
    def balance(self) -> Balance: ...

    @abstractmethod
    def reset(self, *, reference: str = "") -> None:
        """Start the count again. What the earlier releases revealed stays revealed."""

    @abstractmethod
    def _statement(self) -> tuple[Balance, list[tuple[str, Cost]]]:
        """The balance, and the labelled charges behind it."""

    def consume(self, mechanism: Mechanism, value: Any, *, label: str = "") -> Consumed:
        """Check the value, charge, then run the mechanism. The charge stands even if the mechanism fails."""
        if not isinstance(mechanism, Mechanism):
            fix = "Make one with plb_engine.mechanism(...)."
            raise InputError(f"A {type(mechanism).__name__} is not a mechanism.", fix=fix, code="bad-mechanism")
        cost = mechanism.cost
        if cost.delta and not self.limit.delta:
            fix = "Give the budget a delta, or use a pure mechanism such as Laplace."
            raise InputError("This mechanism needs a delta, and the budget has none.", fix=fix, code="bad-delta")
        self._require_unit(mechanism.unit)
        run, privacy = mechanism.prepare(value), mechanism.privacy
        balance = self.charge(cost, label=label or type(mechanism).__name__, adjacency=mechanism.adjacency)
        try:
            noisy = run()
        except PlbError as error:
            error.spent = True
            raise
        return Consumed(value=noisy, cost=_stated(cost), remaining=_side(balance, "remaining"), privacy=privacy)

    def _require_unit(self, unit: str | None) -> None:
        """Costs for single rows and for whole people do not add up."""
        self._unit = self._unit or unit
        if unit not in (None, self._unit):
            reason = f"This budget protects the unit {self._unit!r}, not {unit!r}."
            raise InputError(reason, fix="Give the budget and the config the same `unit`.", code="scope-mismatch")

    def spend(self, *, label: str, epsilon: Number, delta: Number = 0) -> None:
        """Charge for an (epsilon, delta)-DP release that was made some other way."""
        if not isinstance(label, str) or not label.strip():
            raise InputError("A spend needs a label.", fix="Say what was released.", code="bad-label")
        self.charge(Cost.stated(positive(epsilon, "epsilon"), probability(delta, "delta")), label=label)

    def spent(self) -> Amount:
        return _side(self.balance(), "spent")

    def remaining(self) -> Amount:
        return _side(self.balance(), "remaining")

    @property
    def epsilon_limit(self) -> float:
        return float(self.limit.epsilon)

    @property
    def delta_limit(self) -> float:
        return float(self.limit.delta)

    @property
    def spends(self) -> list[dict[str, Any]]:
        return list(self.as_dict()["spends"])

    def as_dict(self) -> dict[str, Any]:
        balance, charges = self._statement()
        return {
            "composition": _COMPOSITIONS[self.limit.accounting],
            "accounting": self.limit.accounting,
            "epsilon_limit": self.epsilon_limit,
            "delta_limit": self.delta_limit,
            **balance.as_dict(),
            "spends": [{"label": label, **_stated(cost)} for label, cost in charges],
        }


class PrivacyBudget(MechanismBudget):
    """A budget that lasts as long as this object. `spends` are earlier ones, as `as_dict` lists them."""

    def __init__(
        self,
        epsilon_limit: Number,
        delta_limit: Number = 0,
        spends: Iterable[Mapping[str, Any]] = (),
        *,
        accounting: str = "basic",
    ) -> None:
        super().__init__(Limit(epsilon_limit, delta_limit, accounting))
        self._lock = threading.RLock()
        self._used = Usage()
        self._adjacency: str | None = None
        self._charges: list[tuple[str, Cost]] = []
        for spend in spends:
            self.spend(**spend)

    def charge(self, cost: Cost, *, label: str, adjacency: str | None = None) -> Balance:
        with self._lock:
            if adjacency and self._adjacency not in (None, adjacency):
                reason = f"This budget has the adjacency {self._adjacency}, not {adjacency}."
                raise InputError(reason, fix="Give these releases a budget of their own.", code="scope-mismatch")
            used = self._used + self.limit.price(cost)
            if not self.limit.admits(used):
                raise self.limit.refusal(self._used, cost)
            self._used, self._adjacency = used, adjacency or self._adjacency
            self._charges.append((label, cost))
            return self.balance()

    def balance(self) -> Balance:
        with self._lock:
            return self.limit.balance(self._used, len(self._charges))

    def reset(self, *, reference: str = "") -> None:
        with self._lock:
            self._used, self._adjacency, self._charges = Usage(), None, []

    def _statement(self) -> tuple[Balance, list[tuple[str, Cost]]]:
        with self._lock:
            return self.balance(), list(self._charges)


class DurableBudget(MechanismBudget):
    """A scope in a ledger, shared by every process that names it."""

    def __init__(self, ledger: Ledger, scope: Scope, *, audit: bool = True) -> None:
        super().__init__(scope.limit, scope.unit)
        self.ledger, self._audit = ledger, audit
        self._scope = self._as_stored(scope)

    def charge(self, cost: Cost, *, label: str, adjacency: str | None = None) -> Balance:
        scope = replace(self._scope, adjacency=adjacency) if adjacency else self._as_stored(self._scope)
        is_new_ledger = not self.ledger.exists
        charge = self.ledger.charge(scope, cost, label=label, audit=self._audit)
        if charge.scope_created:
            warn_of_new_budget(scope.name, is_new_ledger=is_new_ledger)
        return charge.balance

    def balance(self) -> Balance:
        return self.ledger.balance(self._as_stored(self._scope))

    def reset(self, *, reference: str = "") -> None:
        """The history keeps the reset, and its reference."""
        if self.ledger.scope(self._scope.name):
            self.ledger.reset(self._scope.name, reference=reference or "reset from Python")

    def _statement(self) -> tuple[Balance, list[tuple[str, Cost]]]:
        used, charges = Usage(), list[tuple[str, Cost]]()
        for entry in self.ledger.history(self._as_stored(self._scope)):
            if "account" in entry:
                used = Account.from_json(self._scope.name, {**entry["account"], "own": None}).used
            if entry["kind"] == "reset":
                charges.clear()
            elif entry["kind"] == "charge":
                charges.append((entry["label"], cost_from_json(entry["cost"])))
        return self.limit.balance(used, len(charges)), charges

    def _as_stored(self, scope: Scope) -> Scope:
        """With the adjacency that its first charge fixed. Any other difference is refused."""
        stored = self.ledger.scope(scope.name)
        if stored is not None:
            stored.require_same(replace(scope, adjacency=stored.adjacency))
        return stored or scope


def budget(
    *,
    scope: str,
    epsilon: Number,
    delta: Number = 0,
    accounting: str = "basic",
    ledger: Ledger | str | Path | None = None,
    unit: str = "row",
    audit: bool = True,
) -> DurableBudget:
    """A durable budget, in the user's own ledger unless another is named. Its first charge makes the scope.

    With `audit` off, refusals stay out of the history. Charges never do.
    """
    named = Scope(scope, unit, Limit(epsilon, delta, accounting))
    if not isinstance(ledger, Ledger):
        ledger = Ledger.default() if ledger is None else Ledger.at(ledger)
    return DurableBudget(ledger, named, audit=audit)


def _stated(cost: Cost) -> Amount:
    return Amount(epsilon=printed_rounded_up(cost.epsilon), delta=printed_rounded_up(cost.delta))


def _side(balance: Balance, side: str) -> Amount:
    figures = balance.as_dict()
    return Amount(epsilon=figures[f"epsilon_{side}"], delta=figures[f"delta_{side}"])
