"""The commands."""

from typing import Annotated

import typer

import plb_engine
from plb_cli.commands import (
    audit,
    check,
    compare,
    export,
    fit,
    init,
    ledger,
    plan,
    query,
    release_check,
    run,
    synth,
    verify,
)

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (init, check, plan, query, fit, run, synth, compare, export, release_check, verify, audit, ledger):
    command.register(app)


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
    """Differentially private answers from plain SQL, charged to a durable budget.

    \b
    To start:
      plb init visits.csv --unit patient --out visits.yaml
      plb check visits.yaml
      plb query visits.yaml "SELECT COUNT(*) FROM visits" --epsilon 0.5
    """
