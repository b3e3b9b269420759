"""What an operator is told of a release's cost."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plb_engine.accounting.filters import Balance
    from plb_engine.accounting.report import PrivacyReport


def cost_notes(privacy: "PrivacyReport", balance: "Balance", *, is_repeat: bool, new_scope: str | None) -> list[str]:
    opened = f"Opened a new budget scope, {new_scope}, in the ledger. Its unit and limits are now fixed."
    cost = "This repeats a stored release, so nothing was spent;" if is_repeat else "After this charge,"
    return [*[opened] * (new_scope is not None), str(privacy), f"{cost} {balance.left} are left."]
