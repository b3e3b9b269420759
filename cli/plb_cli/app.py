"""The commands."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated

import typer

import plb_engine
from plb_cli import commands

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in iter_modules(commands.__path__):
    import_module(f"{commands.__name__}.{module.name}").register(app)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"plb-engine {plb_engine.__version__}")
        raise typer.Exit


@app.callback()
def _plb(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Differentially private answers from plain SQL, charged to a durable budget."""
