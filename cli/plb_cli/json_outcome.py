"""The one JSON object that `--json` prints for a scheduler, whether a command ends well or not."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from plb_engine.errors import PlbError

_COMMANDS = ("run", "synth", "fit")
_BLOCKED, _BAD_USAGE = 1, 2


def print_outcome(files: Iterable[Path], exit_code: int = 0, **fields: Any) -> None:
    error = fields.pop("error", None)
    outcome = {"ok": not exit_code, "exit_code": exit_code, "error": error, "files": list(map(str, files)), **fields}
    print(json.dumps(outcome, indent=2))


@contextmanager
def failures_as_json(arguments: Sequence[str]) -> Iterator[None]:
    """`spent` is null where it is not known. A command whose export is blocked has printed its own outcome."""
    try:
        yield
    except BaseException as failure:
        if "--json" in arguments and arguments[0] in _COMMANDS and not isinstance(failure, OSError):
            _print_failure(failure)
        raise


def _print_failure(failure: BaseException) -> None:
    if isinstance(failure, PlbError):
        error = {name: getattr(failure, name) for name in ("code", "place", "reason", "fix")}
        print_outcome([], failure.exit_code, error=error, spent=failure.spent)
        return
    code = failure.code if isinstance(failure, SystemExit) else _BLOCKED  # As Python ends on an exception.
    if isinstance(code, int) and (code > _BLOCKED or not isinstance(failure, SystemExit)):
        name = "bad-option" if code == _BAD_USAGE else "stopped"
        error = {"code": name, "place": "", "reason": "See standard error.", "fix": ""}
        print_outcome([], code, error=error, spent=False if code == _BAD_USAGE else None)
