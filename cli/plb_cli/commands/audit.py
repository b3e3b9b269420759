"""`plb audit`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from plb_cli.arguments import AsJson


def register(app: typer.Typer) -> None:
    app.command()(audit)


def audit(
    job: Annotated[Path | None, typer.Argument(metavar="[JOB]", help="A job file or a private evaluation.")] = None,
    runs: Annotated[int | None, typer.Option(metavar="N", help="Draws of each step. Default: 400,000.")] = None,
    as_json: AsJson = False,
) -> None:
    """Test a job's privacy claim on made-up neighbouring tables.

    It reports a statistical lower bound on epsilon, and exits 1 if any bound is above its claim. This is an empirical
    audit, not a proof. It reads no private row and spends nothing. Without a job, it tests the standalone mechanisms
    and OpenDP's samplers.

    \b
    Examples:
      plb audit job.yaml
      plb audit job.yaml --runs 4000000 --json
      plb audit
    """
    from plb_cli.terminal import progress_bar
    from plb_engine.audit.auditing import audit_job, audit_mechanisms
    from plb_engine.plain_text import harmless

    with progress_bar() as progress:
        report = audit_job(job, runs, progress=progress) if job else audit_mechanisms(runs, progress=progress)
    print(json.dumps(report.as_dict(), indent=2) if as_json else harmless(repr(report)))
    raise typer.Exit(report.exit_code)
