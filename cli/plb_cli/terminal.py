"""What the operator sees on standard error."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from plb_engine.plain_text import harmless
from plb_engine.release.cost_notes import cost_notes

if TYPE_CHECKING:
    from plb_engine.accounting.filters import Balance
    from plb_engine.accounting.report import PrivacyReport
    from plb_engine.release.decision import Decision
    from plb_engine.runs.options import Progress

_COLOURS = {"Error": "31", "Warning": "33"}
_QUIET_SECONDS = 1.5


def say(text: str, *, label: str = "") -> None:
    if label in _COLOURS and sys.stderr.isatty() and not os.environ.get("NO_COLOR"):
        prefix = f"\x1b[{_COLOURS[label]}m{label}:\x1b[0m "
    else:
        prefix = f"{label}: " if label else ""
    print(prefix + harmless(text), file=sys.stderr)


def say_cost(privacy: "PrivacyReport", balance: "Balance", *, is_repeat: bool, new_scope: str | None) -> None:
    say("\n".join(cost_notes(privacy, balance, is_repeat=is_repeat, new_scope=new_scope)))


def say_outcome(files: Sequence[Path], decision: "Decision") -> None:
    say("\n  ".join(["Wrote:", *map(str, files)]))
    say(str(decision))


@contextmanager
def progress_bar() -> Iterator["Progress"]:
    """A bar that appears only on a terminal, and only once the work has proved long."""
    started = time.monotonic()
    bar = None

    def update(stage: str, done: int, total: int) -> None:
        nonlocal bar
        if done >= total:
            close()  # Between stages the command may print.
        elif sys.stderr.isatty() and time.monotonic() - started > _QUIET_SECONDS:
            if bar is None:
                from rich import console, progress

                bar = progress.Progress(console=console.Console(stderr=True), transient=True)
                bar.add_task(stage)
                bar.start()
            bar.update(bar.task_ids[0], description=stage, completed=done, total=total)

    def close() -> None:
        nonlocal bar
        if bar is not None:
            bar.stop()
        bar = None

    try:
        yield update
    finally:
        close()
