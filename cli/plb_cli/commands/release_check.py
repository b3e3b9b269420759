"""`plb release-check`."""

import json
from pathlib import Path
from typing import Annotated

import typer


def register(app: typer.Typer) -> None:
    app.command()(release_check)


def release_check(
    receipt: Annotated[Path, typer.Argument(metavar="RECEIPT", help="A local receipt.", show_default=False)],
    policy: Annotated[Path | None, typer.Option(metavar="FILE", help="A policy, or a config that has one.")] = None,
) -> None:
    """Try the release gate and print its decision as JSON. Changes nothing; exits 1 unless it allows.

    \b
    Example:
      plb release-check reports/job_receipt.json --policy release.yaml
    """
    from plb_engine.release import gate

    decision = gate.release_check(receipt, policy)
    print(json.dumps(decision.as_dict(), indent=2))
    raise typer.Exit(0 if decision.is_allowed else 1)
