"""How a job is run. None of this changes what it releases."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from plb_engine.errors import InputError
from plb_engine.execution.placement import Placement
from plb_engine.execution.runner import Progress

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["Progress", "RunArguments", "RunOptions", "no_progress"]

_SIZE = re.compile(r"\s*([0-9]{1,15}(?:\.[0-9]{1,15})?)\s*([kmgt]?)(i?)b?\s*", re.IGNORECASE | re.ASCII)
_LEAST_MEMORY = 10**6


def no_progress(stage: str, done: int, total: int) -> None:
    pass


@dataclass(frozen=True)
class RunOptions:
    """Making one checks it."""

    fresh: bool = False
    """Pay for a new draw, even if the ledger holds this release."""
    noise_backend: str = "native"
    seed: int | None = None
    """For tests. The result is labelled as not private, is not stored, and cannot be exported."""
    progress: Progress = no_progress
    memory: str | int | None = None
    """A ceiling such as "1GB", or in bytes. Rows that do not fit are spilled."""
    workers: int | None = None
    """Start a local Dask cluster of this many single-threaded workers."""
    scheduler: str | None = None
    client: "Client | None" = None
    allow_plain_tcp: bool = False
    checkpoint: str | Path | None = None
    """A folder from which a killed job resumes, with no second charge."""
    placement: Placement = field(init=False)

    def __post_init__(self) -> None:
        memory = None if self.memory is None else _bytes(self.memory)
        placement = Placement(memory, self.workers, self.scheduler, self.client, self.allow_plain_tcp)
        object.__setattr__(self, "placement", placement)
        if self.checkpoint is not None and not (isinstance(self.checkpoint, str | os.PathLike) and self.checkpoint):
            raise InputError("--checkpoint is not a path.", fix="Name a folder.", code="bad-option")
        if self.checkpoint is not None and self.seed is not None:
            raise InputError("A seeded run cannot have a checkpoint.", fix="Drop one of them.", code="bad-option")


class RunArguments(TypedDict, total=False):
    """RunOptions as keyword arguments."""

    fresh: bool
    noise_backend: str
    seed: int | None
    progress: Progress
    memory: str | int | None
    workers: int | None
    scheduler: str | None
    client: "Client | None"
    allow_plain_tcp: bool
    checkpoint: str | Path | None


def _bytes(memory: str | int) -> int:
    if match := _SIZE.fullmatch(str(memory)):
        number, prefix, is_binary = match.groups()
        size = int(float(number) * (1024 if is_binary else 1000) ** "_kmgt".index(prefix.lower() or "_"))
        if size >= _LEAST_MEMORY:
            return size
    raise InputError("--memory is not a size of 1MB or more.", fix="Write it as 500MB or 4GB.", code="bad-option")
