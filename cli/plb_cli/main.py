"""The entry point: setting up the process, and how each kind of failure ends."""

import atexit
import errno
import gc
import io
import os
import sys
import warnings
from contextlib import suppress

from plb_engine.errors import NewBudgetWarning, PlbError, RunFailure
from plb_engine.execution.allocator import reuse_freed_arrays

_CLOSED_PIPE = 141
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


def main() -> None:
    # The matrices here are small, so BLAS threads only cost time; and imports make many objects but no garbage.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)  # Spares the interpreter a last collection of everything.
    reuse_freed_arrays()
    warnings.simplefilter("ignore", NewBudgetWarning)  # Commands say so in their own words.
    warnings.showwarning = _show_warning
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    from plb_cli.app import app
    from plb_cli.json_outcome import failures_as_json

    # SQL that opens with a comment is not an option.
    arguments = [f" {each}" if each.startswith("--") and "\n" in each else each for each in sys.argv[1:]]
    try:
        try:
            with failures_as_json(arguments):
                app(arguments, prog_name="plb")
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()
    except BrokenPipeError:
        _end_without_output(_CLOSED_PIPE)
    except OSError as error:
        if error.errno not in _DISK_FAULTS:
            raise
        kept = "If budget was spent, the ledger holds the release, so repeating the command costs nothing."
        _end_without_output(RunFailure.exit_code, f"Error: The output cannot be written: {error.strerror}.\n{kept}\n")
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):
            sys.exit(_CLOSED_PIPE)  # Typer's 1 would mean that the gate blocked an export.
        raise
    except PlbError as error:
        from plb_cli.terminal import say

        say(str(error), label="Error")
        sys.exit(error.exit_code)


def _show_warning(message: Warning | str, *origin: object, **more: object) -> None:
    from plb_cli.terminal import say

    say(str(message), label="Warning")


def _end_without_output(code: int, message: str = "") -> None:
    """Python would try the streams again as it exits, and then give a code of its own."""
    with suppress(OSError):
        os.write(2, message.encode())
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    sys.exit(code)
