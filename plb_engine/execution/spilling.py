"""Rows on disk, in a private folder that does not outlive the job."""

import contextlib
import itertools
import os
import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl
from filelock import FileLock, Timeout

from plb_engine.dataset.formats.spool import scratch_folder
from plb_engine.errors import RunFailure
from plb_engine.execution.pickling import read_in_place
from plb_engine.execution.scanning import Batch

_PREFIX = "plb-spill-"
_SWEEP_SECONDS = 10
"""Another job that is looking for abandoned folders may hold a new one's lock for a moment."""


class SpillFile:
    """Batches, one after another. Threads may append at once."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._lengths: list[tuple[str, int]] = []
        self._end = 0
        with _explained():
            path.touch(0o600)

    def append(self, batch: Batch) -> None:
        table, frame = batch
        content = frame.write_ipc_stream(None).getvalue()
        with self._lock, self.opened() as file:
            file.seek(self._end)
            self._end += file.write(content)
            self._lengths.append((table, len(content)))

    def batches(self) -> Iterator[Batch]:
        with self.opened() as file:
            for table, length in self._lengths:
                yield table, pl.read_ipc_stream(file.read(length))

    def mapped(self) -> Iterator[Batch]:
        """For a file that is written no more. Nothing is copied, and a column that no task uses is never read."""
        import pyarrow as pa

        with _explained(), pa.memory_map(str(self._path)) as file:
            for table, length in self._lengths:
                yield table, read_in_place(file.read_buffer(length))

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """From the start, to read or to write over."""
        with _explained(), self._path.open("r+b") as file:
            yield file

    def rewind(self) -> None:
        """Forget the batches. Writing over their space is several times as fast as taking new space."""
        self._lengths, self._end = [], 0

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


class Spill:
    """An owner-only folder, made when it is first needed. A lock beside it shows that its job is alive."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.is_closing = False
        """Tells threads that are still reading to stop."""
        self._cleanup, self._lock, self._numbers = cleanup, threading.Lock(), itertools.count()
        self._folder: Path | None = None

    @property
    def folder(self) -> Path:
        with self._lock, _explained():
            if self._folder is None:
                folder = scratch_folder() / f"{_PREFIX}{secrets.token_hex(8)}"
                self._cleanup.enter_context(_removing(folder, _SWEEP_SECONDS))
                folder.mkdir(mode=0o700)
                self._folder = folder
            return self._folder

    def new_file(self) -> SpillFile:
        return SpillFile(self.folder / f"{next(self._numbers)}.arrows")


@contextmanager
def private_spill() -> Iterator[Spill]:
    with ExitStack() as cleanup:
        yield Spill(cleanup)


def remove_abandoned() -> None:
    """Remove this user's spill folders whose jobs were killed."""
    for lock in scratch_folder().glob(f"{_PREFIX}*.lock"):
        with contextlib.suppress(Timeout, OSError):
            if os.name != "posix" or lock.lstat().st_uid == os.getuid():
                with _removing(lock.with_suffix(""), 0):
                    pass


@contextmanager
def _removing(folder: Path, timeout: float) -> Iterator[None]:
    """Lock a folder, and remove it afterwards."""
    lock = folder.with_suffix(".lock")
    with FileLock(lock, timeout=timeout, mode=0o600, thread_local=False, fallback_to_soft=False):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            if not folder.exists():
                lock.unlink(missing_ok=True)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunFailure(
            f"The spill folder cannot be used: {error.strerror}.",
            place=str(scratch_folder()),
            fix="Make room, set TMPDIR to a larger disk, or raise --memory.",
            code="spill-failed",
        ) from None
