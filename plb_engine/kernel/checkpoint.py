"""A folder from which a killed job resumes, with no second charge and no second draw.

The folder holds the job's identity and its draws. The identity's hash names a journal beside the ledger, and marks
the charge. The journal holds the number of draws, a hash of all but the last, and the last one whole.

Claim: no copy or older state of the folder gets a second draw for the same step. Why: every copy locks the same
journal, a draw reaches the journal before anywhere else, and a folder must hold all the draws that it counts.
"""

import hashlib
import json
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from plb_engine.dataset.spec import DatasetSpec
from plb_engine.errors import InputError, RunFailure
from plb_engine.kernel.meter import require
from plb_engine.ledger.journals import Journal, write_durably
from plb_engine.ledger.ledger import Charge
from plb_engine.ledger.scopes import ledger_of, scope_of
from plb_engine.version import VERSION

_JOB, _DRAW = "checkpoint.json", "checkpoint-draw-"
_START_AGAIN = "To start again, and pay again, delete the folder or name another."
_CHANGES = {
    "version": "Another version of plb-engine began this checkpoint.",
    "plan": "This checkpoint is for another query, budget or dataset file.",
    "source": "The source has changed since this checkpoint began.",
}


class Checkpoint:
    def __init__(self, folder: Path, spec: DatasetSpec, plan: str, fingerprint: str, locks: ExitStack) -> None:
        """`plan` names all that the job will measure, and its cost."""
        self._folder, self._spec, self._locks, self._is_taken = folder, spec, locks, False
        self._job = {"version": VERSION, "plan": plan, "source": fingerprint}
        self._journal: Journal
        self._count = self._replayed = 0
        self._hash = hashlib.sha256()
        self.charge: Charge | None = None
        """What an earlier attempt paid."""
        self.is_used_up = False
        """Whether the journal of that charge is gone, as when a copy of the folder has finished the job."""
        with self._explained(InputError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._hold(FileLock(folder / "checkpoint.lock", timeout=0, mode=0o600, fallback_to_soft=False))
            if (folder / _JOB).exists():
                self._resume((folder / _JOB).read_bytes())
            if self.charge is None and any(folder.glob(f"{_DRAW}*")):
                raise self._refusal("The ledger has no charge for this checkpoint in this scope.", "checkpoint-unpaid")

    def take_over(self, spec: DatasetSpec) -> Charge | None:
        """The charge of an earlier attempt, if any. A second run on one record would draw again, so there is none."""
        require(spec is self._spec and not (self._is_taken or self.is_used_up), "A checkpoint was used twice")
        self._is_taken = True
        return self.charge

    def begin(self) -> str:
        """Call this just before charging. It returns the mark that must end the charge's label."""
        with self._explained(RunFailure):
            job = json.dumps({**self._job, "nonce": secrets.token_hex(16)}).encode()
            self._open_journal(job)
            self._journal.write(self._entry(b""))
            write_durably(self._folder / _JOB, job)
        return self._journal.mark

    def replay(self) -> bytes | None:
        if self._replayed == self._count:
            return None
        self._replayed += 1
        with self._explained(RunFailure):
            return self._draw_path(self._replayed).read_bytes()

    def append(self, draw: bytes) -> None:
        self._count = self._replayed = self._count + 1
        with self._explained(RunFailure):
            self._journal.write(self._entry(draw))
            write_durably(self._draw_path(self._count), draw)
        self._hash.update(hashlib.sha256(draw).digest())

    def finish(self) -> None:
        """Call this once the ledger holds the release."""
        with self._explained(RunFailure):
            self._journal.remove()
            for path in (*self._folder.glob(f"{_DRAW}*"), self._folder / _JOB):
                path.unlink()

    def used_up(self) -> InputError:
        return self._refusal("This checkpoint was finished from a copy, or its journal is lost.", "checkpoint-used")

    def _resume(self, job: bytes) -> None:
        self._open_journal(job)
        self.charge = self._journal.ledger.find_charge(scope_of(self._spec), self._journal.mark)
        if self.charge is None:
            return
        began = json.loads(job)  # It is whole: its hash found the charge.
        for key, reason in _CHANGES.items():
            if began.get(key) != self._job[key]:
                raise self._refusal(reason, f"checkpoint-{key}-changed")
        entry = self._journal.read()
        self.is_used_up = entry is None
        if entry is not None:
            self._restore(entry)

    def _restore(self, entry: bytes) -> None:
        """A kill may have kept the last draw from the folder, but no other."""
        self._count, last = int.from_bytes(entry[:8]), entry[40:]
        for path in map(self._draw_path, range(1, self._count)):
            if not path.exists():
                break
            self._hash.update(hashlib.sha256(path.read_bytes()).digest())
        if entry != self._entry(last):
            raise self._refusal("This checkpoint is damaged, or older than the job's last draw.", "checkpoint-stale")
        if self._count:
            write_durably(self._draw_path(self._count), last)
            self._hash.update(hashlib.sha256(last).digest())

    def _entry(self, last: bytes) -> bytes:
        """Its hash also covers the last draw, so that a damaged journal is noticed."""
        return self._count.to_bytes(8) + hashlib.sha256(self._hash.digest() + last).digest() + last

    def _draw_path(self, number: int) -> Path:
        return self._folder / f"{_DRAW}{number}"

    def _open_journal(self, job: bytes) -> None:
        self._journal = Journal(ledger_of(self._spec), hashlib.sha256(job).hexdigest()[:32])
        self._hold(self._journal.lock())

    def _hold(self, lock: BaseFileLock) -> None:
        try:
            self._locks.enter_context(lock)
        except Timeout:
            reason, fix = "Another process is running this checkpoint.", "Wait for it to end."
            raise InputError(reason, place=str(self._folder), fix=fix, code="checkpoint-busy") from None

    def _refusal(self, reason: str, code: str) -> InputError:
        return InputError(reason, place=str(self._folder), fix=_START_AGAIN, code=code)

    @contextmanager
    def _explained(self, kind: type[InputError | RunFailure]) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason, fix = f"The checkpoint cannot be used: {error.strerror}.", "Check its path and its disk's space."
            raise kind(reason, place=str(self._folder), fix=fix, code="checkpoint-unavailable") from None
