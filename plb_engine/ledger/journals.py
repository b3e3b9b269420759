"""The ledger's side of a checkpoint: which charge is its own, and how far its draws have gone.

It lives beside the ledger, so copying or rolling back a checkpoint's folder does not take it along.
"""

from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock

from plb_engine.ledger.files import LedgerFiles, replace_durably
from plb_engine.ledger.ledger import Ledger
from plb_engine.ledger.permissions import Permissions


def write_durably(path: Path, content: bytes) -> None:
    """Owner-only, and whole or not at all. The caller holds a lock on the path."""
    replace_durably(path, content, path.with_suffix(".draft"), Permissions())


@dataclass(frozen=True)
class Journal:
    ledger: Ledger
    name: str

    @property
    def path(self) -> Path:
        return self.ledger.path.with_name(f".{self.ledger.path.name}.checkpoints") / self.name

    @property
    def mark(self) -> str:
        """Ends the label of the charge, so that a job killed the instant after paying still finds it."""
        return f" [checkpoint {self.name}]"

    def lock(self) -> BaseFileLock:
        return LedgerFiles(self.ledger.path).lock_at(self.path.with_suffix(".lock"), 0)

    def read(self) -> bytes | None:
        return self.path.read_bytes() if self.path.exists() else None

    def write(self, content: bytes) -> None:
        write_durably(self.path, content)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self.path.with_suffix(".lock").unlink(missing_ok=True)
