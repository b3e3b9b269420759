"""A ledger as its owner asks for it: by a dataset file or by its own path, and each scope's statement."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import polars as pl

from plb_engine.accounting.exact import Number, at_least, at_most, printed_rounded_up
from plb_engine.accounting.filters import Limit
from plb_engine.dataset.loading import load_dataset
from plb_engine.errors import InputError
from plb_engine.ledger.ledger import Ledger, Scope
from plb_engine.ledger.scopes import ledger_of, scope_of
from plb_engine.plain_text import format_table, harmless

_DATASET_SUFFIXES = (".yaml", ".yml", ".json")
_ENTRIES_SHOWN = 20
_WIDEST_CELL = 48
_ROUNDING = {"limit": at_most, "spent": at_most, "remaining": at_least}


@dataclass(frozen=True)
class LedgerTarget:
    ledger: Ledger
    declared: Scope | None = None
    """The scope as a dataset file states it."""

    @classmethod
    def at(cls, path: str | Path | None) -> Self:
        """A dataset file, a ledger, or None for the user's own ledger."""
        if path is None:
            return cls(Ledger.default())
        if Path(path).suffix.lower() not in _DATASET_SUFFIXES:
            return cls(Ledger.at(path))
        spec = load_dataset(path)
        return cls(ledger_of(spec), scope_of(spec))

    def scope(self, name: str | None = None) -> Scope:
        """The named scope, or else the dataset file's, or else the ledger's only one."""
        if self.declared is not None and name in (None, self.declared.name):
            return self.ledger.scope(self.declared.name) or self.declared
        names = self.ledger.scopes()
        found = self.ledger.scope(names[0] if name is None and len(names) == 1 else name or "")
        if found is None:
            fix = f"Give --scope with one of: {', '.join(names)}." if names else "A scope is made by its first charge."
            reason = "It is not clear which scope is meant." if name is None and names else "There is no such scope."
            raise InputError(reason, place=str(self.ledger.path), fix=fix, code="bad-scope")
        return found

    def statement(self, name: str | None = None) -> "Statement":
        scope, ledger = self.scope(name), self.ledger
        is_stale = (
            self.declared is not None and self.declared.name == scope.name and bool(scope.mismatch(self.declared))
        )
        return Statement(
            {
                "ledger": str(ledger.path),
                "scope": scope.name,
                "unit": scope.unit,
                "accounting": scope.limit.accounting,
                "epsilon_limit": printed_rounded_up(scope.limit.epsilon),
                "delta_limit": printed_rounded_up(scope.limit.delta),
                **ledger.balance(scope).as_dict(),
                "periods": {period: balance.as_dict() for period, balance in ledger.periods(scope).items()},
                "history": list(map(_event, ledger.history(scope))),
                "warnings": ["The dataset file states another unit or budget, so its runs are refused."] * is_stale,
            }
        )

    def set_limit(
        self, epsilon: Number | None, delta: Number | None, *, reference: str, scope: str | None = None
    ) -> Limit:
        """What is not given stays. If neither is, the limit becomes the one in the dataset file."""
        current = self.scope(scope)
        if epsilon is not None or delta is not None:
            old = current.limit
            limit = Limit(
                old.epsilon if epsilon is None else epsilon, old.delta if delta is None else delta, old.accounting
            )
        elif self.declared is not None and self.declared.name == current.name and self.declared.limit != current.limit:
            limit = self.declared.limit
        else:
            fix = "Give --epsilon or --delta, or change `budget` in the dataset file first."
            raise InputError("There is no new limit to set.", fix=fix, code="bad-limit")
        self.ledger.set_limit(current.name, limit, reference=reference)
        return limit


@dataclass(frozen=True, eq=False, repr=False)
class Statement:
    """One scope's budget. With periods, the balance is that of the most spent one. `entries` counts the charges."""

    fields: dict[str, Any]

    def __repr__(self) -> str:
        fields, history = self.fields, self.fields["history"]
        heading = f"Scope {fields['scope']}: protects each {fields['unit']}, with {fields['accounting']} accounting."
        totals = [
            {"budget": name, **{part: rounded(fields[f"{name}_{part}"]) for part, rounded in _ROUNDING.items()}}
            for name in ("epsilon", "delta")
        ]
        periods = [{"period": period, **balance} for period, balance in fields["periods"].items()]
        latest = [{key: _brief(value) for key, value in entry.items()} for entry in history[-_ENTRIES_SHOWN:]]
        tables = [format_table(pl.DataFrame(rows)) for rows in (totals, periods, latest) if rows]
        more = [f"--json lists all {len(history):,} entries."] * (len(history) > _ENTRIES_SHOWN)
        return "\n\n".join([harmless(f"{heading}\nLedger: {fields['ledger']}"), *tables, *more])


def releases_as_text(releases: list[dict[str, Any]]) -> str:
    """A line for each release, and under it one for each of its reissues, which cost nothing."""
    rows = [
        {
            **{key: _brief(each.get(key)) for key in ("id", "time", "user", "period", "epsilon", "delta")},
            "approved": "yes" if each["approved"] else "no",
            "asked": _brief(_asked(each) or release["label"]),
        }
        for release in releases
        for each in (release, *release["reissues"])
    ]
    return f"{format_table(pl.DataFrame(rows))}\n\n--json gives the SQL in full." if rows else "No release is stored."


def _asked(release: dict[str, Any]) -> str:
    queries = release["queries"]
    return ", ".join(queries) if release["job"] or not queries.get("query") else " ".join(queries["query"].split())


def _brief(value: str | float | None) -> str:
    if isinstance(value, str):
        return value if len(value) <= _WIDEST_CELL else f"{value[: _WIDEST_CELL - 3]}..."
    return "" if value is None else at_most(value)


def _event(entry: dict[str, Any]) -> dict[str, Any]:
    """A charge or refusal shows its cost, and a new or changed scope its limit."""
    amounts = entry.get("cost") or entry.get("account", {}).get("limit")
    approval = [entry.get(key) for key in ("policy_id", "approval", "review_reference")]
    return {
        **{key: entry.get(key) for key in ("position", "time", "kind", "period")},
        **{name: amounts and printed_rounded_up(Fraction(amounts[name])) for name in ("epsilon", "delta")},
        "note": entry.get("label") or entry.get("reference") or ", ".join(filter(None, approval)),
    }
