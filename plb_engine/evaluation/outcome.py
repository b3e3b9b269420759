"""What a run of an evaluation or a comparison hands back, and the check on where it may write."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from plb_engine.errors import InputError
from plb_engine.evaluation.summary import as_text
from plb_engine.output_files import check_writable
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


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    seen = set()
    for path in outputs:
        check_writable(path, inputs)
        if path.resolve() in seen:
            raise InputError("Two outputs would be written to this one file.", place=str(path), fix="Rename one.")
        seen.add(path.resolve())
