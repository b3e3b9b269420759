"""The files that make up a ledger, and durable writes to them.

Beside the DuckDB file are its lock, a folder of stored releases, and its head: a small record of the latest entry.
The head shows a lost or rolled-back ledger for what it is. Its name is hidden, so that restoring or deleting
`ledger.duckdb*` does not take it along.
"""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from plb_engine.errors import RunFailure
from plb_engine.ledger.permissions import Permissions

if TYPE_CHECKING:
    from filelock import BaseFileLock

FORMAT = 1


@dataclass(frozen=True)
class Head:
    """The latest entry that was acknowledged."""

    position: int
    hash: str
    format: int = FORMAT


# The head of a ledger that is still being made, and so has acknowledged nothing.
UNFINISHED = Head(0, "")


@dataclass(frozen=True)
class LedgerFiles:
    database: Path

    @property
    def log(self) -> Path:
        """DuckDB's write-ahead log, which outlives only a killed process."""
        return Path(f"{self.database}.wal")

    @property
    def head(self) -> Path:
        return self.database.with_name(f".{self.database.name}.head")

    @property
    def lock(self) -> Path:
        return self.database.with_name(f".{self.database.name}.lock")

    @property
    def turns(self) -> Path:
        """A folder of locks, on which identical requests wait for each other."""
        return self.database.with_name(f".{self.database.name}.turns")

    @property
    def releases(self) -> Path:
        return Path(f"{self.database}.releases")

    @property
    def draft(self) -> "LedgerFiles":
        """Where a new ledger is built."""
        return LedgerFiles(self.database.with_name(f".{self.database.name}.draft"))

    @property
    def permissions(self) -> Permissions:
        return Permissions.like(self.database, self.head)

    def lock_at(self, path: Path, timeout: float) -> "BaseFileLock":
        """A lock that every user of the ledger can take. The system frees it when its holder dies."""
        from filelock import FileLock

        permissions = self.permissions
        for folder in (self.database.parent, path.parent):
            permissions.make_folder(folder)
        open(path, "ab", opener=permissions.opener).close()
        return FileLock(path, timeout=timeout, mode=permissions.mode, fallback_to_soft=False, poll_interval=0.01)

    def ever_made(self) -> bool:
        return self._has(self.database) or self._has(self.head)

    def in_use(self) -> bool:
        """Whether anything is here but the remains of a first creation that was cut short."""
        return self._has(self.database) or (self._has(self.head) and self.read_head() != UNFINISHED)

    def _has(self, path: Path) -> bool:
        """A folder that cannot be searched must not pass for an unspent budget."""
        try:
            path.lstat()
        except FileNotFoundError:
            return False
        except OSError as error:
            raise self.unavailable(str(error.strerror)) from None
        return True

    def read_head(self) -> Head | None:
        """None if it is missing or unreadable."""
        try:
            fields = json.loads(self.head.read_bytes())
            self.require_known_format(fields["format"])
            return Head(int(fields["position"]), fields["hash"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        except OSError as error:
            raise self.unavailable(str(error.strerror)) from None

    def write_head(self, head: Head) -> None:
        replace_durably(self.head, json.dumps(asdict(head)).encode(), Path(f"{self.head}.draft"), self.permissions)

    def write_release(self, payload: bytes) -> str:
        digest = hashlib.sha256(payload).hexdigest()
        self.permissions.make_folder(self.releases)
        replace_durably(self.releases / digest, payload, self.releases / "draft", self.permissions)
        return digest

    def read_release(self, digest: str) -> bytes | None:
        """None if it is missing or altered."""
        try:
            payload = (self.releases / digest).read_bytes()
        except FileNotFoundError:
            return None
        return payload if hashlib.sha256(payload).hexdigest() == digest else None

    def require_release(self, digest: str) -> bytes:
        payload = self.read_release(digest)
        if payload is None:
            raise self.release_lost(digest)
        return payload

    def require_known_format(self, found: int) -> None:
        if found > FORMAT:
            raise RunFailure(
                f"The ledger has format {found}, and this version of plb-engine reads up to format {FORMAT}.",
                place=str(self.database),
                fix="Upgrade plb-engine.",
                code="ledger-newer",
            )

    def unavailable(self, cause: str) -> RunFailure:
        fix = "Check that its disk has free space and that you may write to its folder and files, then run again."
        reason = f"The ledger could not be used: {cause}."
        return RunFailure(reason, place=str(self.database), fix=fix, code="ledger-unavailable")

    def release_lost(self, digest: str) -> RunFailure:
        fix = "Put the file back from a backup, or delete it and pay for a new draw with --fresh."
        place = str(self.releases / digest)
        return RunFailure("A stored release is missing or altered.", place=place, fix=fix, code="release-lost")

    def damaged(self, reason: str, code: str = "ledger-corrupt") -> RunFailure:
        fix = (
            f"Put back the latest copy of the ledger, with {self.head.name} and any {self.log.name} beside it. "
            "If there is none, the lost charges still count against the people in the data. To go on without them, "
            f'run: plb ledger recover "{self.database}" --reference TEXT'
        )
        return RunFailure(reason, place=str(self.database), fix=fix, code=code)


def replace_durably(path: Path, content: bytes, draft: Path, permissions: Permissions) -> None:
    """The caller holds the ledger's lock, so one name for the draft is enough, and kills leave no pile of them."""
    try:
        with open(draft, "wb", opener=permissions.opener) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
