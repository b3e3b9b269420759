"""What a run of an evaluation or a comparison hands back."""

from dataclasses import dataclass
from pathlib import Path

from plb_engine.evaluation.summary import as_text
from plb_engine.release.decision import Decision
from plb_engine.release.receipts import Receipt


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    receipt: Receipt
    """The local receipt, which has not passed the gate."""
    decision: Decision
    files: list[Path]

    @property
    def summary(self) -> str:
        return as_text(self.receipt)

    @property
    def warnings(self) -> list[str]:
        return list(self.receipt["local"]["warnings"])

    def __repr__(self) -> str:
        return "\n".join([self.summary, *self.warnings, str(self.decision)])
