"""Differentially private SQL, model evaluation and synthetic data, with a durable budget."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plb_engine.accounting.report import PrivacyReport as PrivacyReport
    from plb_engine.api import Dataset as Dataset
    from plb_engine.errors import BudgetExhausted as BudgetExhausted
    from plb_engine.errors import InputError as InputError
    from plb_engine.errors import PlbError as PlbError
    from plb_engine.errors import RunFailure as RunFailure
    from plb_engine.ledger.budgets import PrivacyBudget as PrivacyBudget
    from plb_engine.ledger.budgets import budget as budget
    from plb_engine.ledger.ledger import Ledger as Ledger
    from plb_engine.result import Result as Result

__version__ = "0.1.0"

# Each name loads its module on first use, so that a command pays only for what it runs.
_MODULES = {
    "BudgetExhausted": "errors",
    "Dataset": "api",
    "InputError": "errors",
    "Ledger": "ledger.ledger",
    "PlbError": "errors",
    "PrivacyBudget": "ledger.budgets",
    "PrivacyReport": "accounting.report",
    "Result": "result",
    "RunFailure": "errors",
    "budget": "ledger.budgets",
}
__all__ = list(_MODULES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
