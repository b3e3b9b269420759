"""The errors that users see. Each gives a place, a reason, a fix and what happened to the budget, and never a cell."""


class PlbError(Exception):
    """Base of every expected failure. `code` is a stable name for scripts."""

    exit_code = 4

    def __init__(self, reason: str, *, place: str = "", fix: str = "", code: str = "", spent: bool = False) -> None:
        super().__init__(reason)
        self.reason, self.place, self.fix, self.code, self.spent = reason, place, fix, code, spent

    def __str__(self) -> str:
        budget = "The budget was spent, and is not refunded." if self.spent else "Nothing was spent."
        return "\n".join(line for line in (self.place, self.reason, self.fix, budget) if line)


class VerificationFailed(PlbError):
    """A receipt or a ledger is not what it claims to be."""

    exit_code = 1


class InputError(PlbError, ValueError):
    """A file, query or parameter is refused."""

    exit_code = 2


class BudgetExhausted(PlbError, ValueError):
    """The request costs more than its scope has left."""

    exit_code = 3


class RunFailure(PlbError):
    """The disk, the ledger or the cluster failed."""


class EngineBug(PlbError):
    """An internal check failed, so nothing was released."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, fix="Please report this as a bug.")


class NewBudgetWarning(UserWarning):
    """A call made a scope or a ledger, and so starts from an unspent budget."""


class SourceWarning(UserWarning):
    """What a check of the source found. Like a refusal of the source, it is for the operator, and in no release."""
