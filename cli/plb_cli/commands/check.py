"""`plb check`."""

import json

import typer

from plb_cli.arguments import AsJson, DatasetFile
from plb_engine.errors import InputError


def register(app: typer.Typer) -> None:
    app.command()(check)


def check(dataset: DatasetFile, as_json: AsJson = False) -> None:
    """Count what would be unreadable, clamped or out of domain.

    The figures are exact, so they are for the data's owner only. Nothing is spent.
    It exits 2 if a run would refuse the source.

    \b
    Example:
      plb check shop.yaml
    """
    from plb_engine.dataset.loading import load_dataset
    from plb_engine.guidance import checking

    report = checking.check(load_dataset(dataset))
    print(json.dumps(report.as_dict(), indent=2) if as_json else repr(report))
    raise typer.Exit(InputError.exit_code if report.would_be_refused else 0)
