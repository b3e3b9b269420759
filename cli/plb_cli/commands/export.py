"""`plb export`."""

from pathlib import Path
from typing import Annotated

import typer

from plb_cli.arguments import DatasetFile


def register(app: typer.Typer) -> None:
    app.command()(export)


def export(
    dataset: DatasetFile,
    release_id: Annotated[str, typer.Argument(metavar="RELEASE_ID", help="From `plb ledger releases`.")],
    policy: Annotated[Path, typer.Option(metavar="FILE", help="A policy file, or a job with a `release` section.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write in.")],
    drop: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Leave this table out. Repeat it for more.")
    ] = None,
) -> None:
    """Put a stored release to the gate, and write it. This reads no source and spends nothing.

    \b
    Example:
      plb export shop.yaml 3f9c0a7be214 --policy job.yaml --out approved --drop by_age
    """
    from plb_cli.terminal import say, say_outcome
    from plb_engine.api import Dataset

    done = Dataset.from_yaml(dataset).export(release_id, policy, out, drop=drop or ())
    for note in done.export_notes:
        say(note, label="Note")
    say(f"{done.release.privacy}\nNothing was spent.")
    say_outcome(done.files, done.decision)
    raise typer.Exit(done.decision.exit_code)
