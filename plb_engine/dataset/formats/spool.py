"""Columns on disk, in a file that has no name and so cannot outlive the process, however that ends."""

import os
import tempfile
import threading
import weakref
from functools import cached_property
from pathlib import Path
from typing import IO

import polars as pl

from plb_engine.errors import RunFailure

Extent = tuple[int, int]
"""An offset and a length."""


def scratch_folder() -> Path:
    """/tmp is often held in memory, which would defeat spilling."""
    if chosen := os.environ.get("TMPDIR"):
        return Path(chosen).absolute()
    return Path("/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir())


class Spool:
    def __init__(self) -> None:
        self._lock, self._end = threading.Lock(), 0

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def append(self, cells: pl.Series) -> Extent:
        content = cells.to_frame().write_ipc_stream(None).getbuffer()
        with self._lock:
            try:
                start = self._file.seek(self._end)
                self._end += self._file.write(content)
                self._file.flush()
            except OSError as error:
                reason = f"A copy of the source's columns cannot be written: {error.strerror}."
                raise RunFailure(reason, fix="Free some space, or set TMPDIR to a larger disk.") from None
        return start, len(content)

    def read(self, extent: Extent) -> pl.Series:
        with self._lock:
            self._file.seek(extent[0])
            content = self._file.read(extent[1])
        return pl.read_ipc_stream(content).to_series()
