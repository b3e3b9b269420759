"""The options that every command which spends budget takes."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer


def _run_options(
    *,
    fresh: Annotated[bool, typer.Option("--fresh", help="Pay for a new draw; do not repeat a stored one.")] = False,
    noise_backend: Annotated[str, typer.Option(metavar="NAME", help="`native` or `opendp`.")] = "native",
) -> None:
    """Only its signature is used."""


def with_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these options, and a progress bar, through its `**options`."""
    signature = inspect.signature(command)
    own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    shared = inspect.signature(_run_options).parameters.values()

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        from plb_cli.terminal import progress_bar

        with progress_bar() as progress:
            command(**arguments, progress=progress)

    run.__signature__ = signature.replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
    return run
