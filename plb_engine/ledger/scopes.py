"""The ledger and the scope that a dataset is charged to."""

from plb_engine.accounting.filters import Limit
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.ledger.ledger import Ledger, Scope


def scope_of(spec: DatasetSpec) -> Scope:
    main, budget = spec.main, spec.budget
    unit = "row" if main.unit is None else main.unit + (f" per {main.per}" if main.per else "")
    return Scope(spec.scope, unit, Limit(budget.epsilon, budget.delta, budget.accounting))


def ledger_of(spec: DatasetSpec) -> Ledger:
    return Ledger.default() if spec.ledger is None else Ledger.at(spec.ledger)
