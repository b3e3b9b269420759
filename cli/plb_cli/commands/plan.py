"""`plb plan`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from plb_cli.arguments import AsJson


def register(app: typer.Typer) -> None:
    app.command()(plan)


def plan(
    job: Annotated[Path, typer.Argument(metavar="JOB", help="A job file.", show_default=False)],
    rows: Annotated[int | None, typer.Option(metavar="N", help="About how many rows the table has.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what a job would cost and what the gate will need. Reads no row and spends nothing.

    \b
    Example:
      plb plan job.yaml --rows 100000
    """
    from plb_engine.jobs.job import Job
    from plb_engine.plain_text import harmless

    summary = Job.from_yaml(job).plan(rows)
    print(json.dumps(summary.as_dict(), indent=2) if as_json else harmless(repr(summary)))
