"""The options that every command which spends budget takes."""

import functools
import inspect
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer


def _run_options(
    *,
    fresh: Annotated[bool, typer.Option("--fresh", help="Pay for a new draw; do not repeat a stored one.")] = False,
    noise_backend: Annotated[str, typer.Option(metavar="NAME", help="`native` or `opendp`.")] = "native",
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="A ceiling such as 1GB. Default: half of the free memory.")
    ] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Run on a local Dask cluster.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    allow_plain_tcp: Annotated[
        bool, typer.Option("--allow-plain-tcp", help="Let rows cross the cluster's network unencrypted.")
    ] = False,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Resume from here, with no second charge, if killed.")
    ] = None,
) -> None:
    """Only its signature is used."""


def with_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these options, and a progress bar, through its `**options`."""
    signature = inspect.signature(command)
    own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    shared = inspect.signature(_run_options).parameters.values()

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        from plb_cli.terminal import progress_bar, say

        try:
            with progress_bar() as progress:
                command(**arguments, progress=progress)
        except KeyboardInterrupt as stop:
            say(" ".join(["Stopped.", *getattr(stop, "__notes__", ["`plb ledger show` says what was spent."])]))
            raise typer.Exit(128 + signal.SIGINT) from None
        except SystemExit as stop:
            for note in getattr(stop, "__notes__", ()):
                say(f"Stopped. {note}")
            raise

    run.__signature__ = signature.replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
    return run
