"""A scope's budget as the ledger holds it.

Each entry that changes a scope carries the running totals after it, so a charge reads two entries however long the
history is. Verification replays the history through the same methods.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from fractions import Fraction
from typing import Any

from plb_engine.accounting.cost import ADD_OR_REMOVE_ONE, REPLACE_ONE, Cost
from plb_engine.accounting.filters import Balance, Limit, Usage
from plb_engine.errors import InputError
from plb_engine.ledger.period_rules import MAIN_TABLE, PeriodRule


@dataclass(frozen=True)
class Scope:
    """A named budget. `unit` describes what it protects, such as "row" or "user_id"."""

    name: str
    unit: str
    limit: Limit
    adjacency: str = ADD_OR_REMOVE_ONE
    period_rules: Mapping[str, PeriodRule] = field(default_factory=dict, compare=False)
    """Under `unit.per`, by table. The first charge that states a table's rule fixes it."""
    sources: tuple[str, ...] = field(default=(), compare=False)
    """Where its private tables are, as a dataset states it: absolute paths or globs, and hashes of other places."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise InputError("A scope needs a name.", fix="Name it after the people it protects.", code="bad-scope")
        if self.adjacency not in (ADD_OR_REMOVE_ONE, REPLACE_ONE):
            fix = f"Use {ADD_OR_REMOVE_ONE} or {REPLACE_ONE}."
            raise InputError(f"Unknown adjacency {self.adjacency!r}.", fix=fix, code="bad-adjacency")

    def require_same(self, asked: "Scope") -> None:
        if refusal := self.mismatch(asked):
            raise refusal

    def mismatch(self, asked: "Scope") -> InputError | None:
        if reason := self._other_unit(asked):
            fix = (
                "Put the unit back, or name a new `scope` and record it with `plb ledger add-scope`. "
                "What two scopes spend on the same people adds up."
            )
        elif asked.adjacency != self.adjacency:
            reason = f"has the adjacency {self.adjacency}, not {asked.adjacency}"
            fix = "Give these releases a `scope` of their own."
        elif asked.limit != self.limit:
            reason = f"has the budget {self.limit}, not {asked.limit}"
            fix = "Put the budget back, or record the change with `plb ledger set-limit` and a --reference."
        else:
            return None
        return InputError(f"The ledger's scope {self.name!r} {reason}.", fix=fix, code="scope-mismatch")

    def _other_unit(self, asked: "Scope") -> str | None:
        """Where both state what `per` means, its text does not matter."""
        shared = sorted(self.period_rules.keys() & asked.period_rules.keys())
        if MAIN_TABLE not in shared and asked.unit != self.unit:
            return f"protects the unit {self.unit!r}, not {asked.unit!r}"
        differences = (self.period_rules[table].difference(asked.period_rules[table]) for table in shared)
        return next(filter(None, differences), None)

    def with_rules_of(self, asked: "Scope") -> "Scope":
        return replace(self, period_rules={**asked.period_rules, **self.period_rules})


@dataclass(frozen=True)
class ChargeTotal:
    """A number of charges, and their total."""

    usage: Usage = field(default_factory=Usage)
    charges: int = 0

    def plus(self, price: Usage) -> "ChargeTotal":
        return ChargeTotal(self.usage + price, self.charges + 1)

    def to_json(self) -> dict[str, Any]:
        return {"amount": str(self.usage.amount), "delta": str(self.usage.delta), "charges": self.charges}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "ChargeTotal":
        return cls(Usage(Fraction(fields["amount"]), Fraction(fields["delta"])), fields["charges"])


@dataclass(frozen=True)
class Account:
    """A scope since its last reset, seen from one period or, if `own` is None, from all at once.

    `shared` totals the charges to every period. `peak` holds the largest totals that any one period has of its own,
    and counts the charges to single periods: a cost fits every period exactly when it fits on top of these two.
    """

    scope: Scope
    resets: int = 0
    shared: ChargeTotal = field(default_factory=ChargeTotal)
    peak: ChargeTotal = field(default_factory=ChargeTotal)
    own: ChargeTotal | None = None

    @property
    def used(self) -> Usage:
        return self.shared.usage + (self.own or self.peak).usage

    @property
    def balance(self) -> Balance:
        return self.scope.limit.balance(self.used, self.shared.charges + (self.own or self.peak).charges)

    def charged(self, price: Usage) -> "Account":
        if self.own is None:
            return replace(self, shared=self.shared.plus(price))
        own = self.own.plus(price)
        return replace(self, own=own, peak=ChargeTotal(self.peak.usage.covering(own.usage), self.peak.charges + 1))

    def fits(self, cost: Cost) -> bool:
        return self.scope.limit.admits(self.used + self.scope.limit.price(cost))

    def with_limit(self, limit: Limit) -> "Account":
        if limit.accounting != self.scope.limit.accounting and (self.shared.charges or self.peak.charges):
            raise InputError(
                f"The scope {self.scope.name!r} has charges under {self.scope.limit.accounting} accounting, and a "
                "filter holds only if it is chosen before the first release.",
                fix="Keep its accounting, and change only epsilon and delta.",
                code="bad-accounting",
            )
        return replace(self, scope=replace(self.scope, limit=limit))

    def after_reset(self) -> "Account":
        return Account(self.scope, self.resets + 1)

    def to_json(self) -> dict[str, Any]:
        limit = self.scope.limit
        return {
            "unit": self.scope.unit,
            "adjacency": self.scope.adjacency,
            "period_rules": {table: asdict(rule) for table, rule in self.scope.period_rules.items()},
            "limit": {"epsilon": str(limit.epsilon), "delta": str(limit.delta), "accounting": limit.accounting},
            "resets": self.resets,
            "shared": self.shared.to_json(),
            "peak": self.peak.to_json(),
            "own": self.own and self.own.to_json(),
        }

    @classmethod
    def from_json(cls, name: str, fields: dict[str, Any]) -> "Account":
        stated = fields["limit"]
        limit = Limit(Fraction(stated["epsilon"]), Fraction(stated["delta"]), stated["accounting"])
        rules = {table: PeriodRule(**rule) for table, rule in fields.get("period_rules", {}).items()}
        scope = Scope(name, fields["unit"], limit, fields["adjacency"], rules)
        shared, peak = ChargeTotal.from_json(fields["shared"]), ChargeTotal.from_json(fields["peak"])
        return cls(scope, fields["resets"], shared, peak, fields["own"] and ChargeTotal.from_json(fields["own"]))


def cost_to_json(cost: Cost) -> dict[str, Any]:
    fields = {name: str(getattr(cost, name)) for name in ("epsilon", "delta", "mu_squared", "threshold_delta")}
    fields |= {} if cost.rho is None else {"rho": str(cost.rho)}
    return {**fields, "pure_epsilons": [str(epsilon) for epsilon in cost.pure_epsilons]}


def cost_from_json(fields: dict[str, Any]) -> Cost:
    numbers = {name: Fraction(text) for name, text in fields.items() if name != "pure_epsilons"}
    return Cost(pure_epsilons=tuple(map(Fraction, fields["pure_epsilons"])), **numbers)
