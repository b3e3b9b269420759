"""How a job is run. None of this changes what it releases."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

Progress = Callable[[str, int, int], None]
"""Told a stage's name, the pieces done and the pieces in all. For the operator only."""


def no_progress(stage: str, done: int, total: int) -> None:
    pass


@dataclass(frozen=True)
class RunOptions:
    fresh: bool = False
    """Pay for a new draw, even if the ledger holds this release."""
    noise_backend: str = "native"
    seed: int | None = None
    """For tests. The result is labelled as not private, is not stored, and cannot be exported."""
    progress: Progress = no_progress


class RunArguments(TypedDict, total=False):
    """RunOptions as keyword arguments."""

    fresh: bool
    noise_backend: str
    seed: int | None
    progress: Progress
