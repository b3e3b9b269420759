"""`plb init`."""

from pathlib import Path
from typing import Annotated

import typer


def register(app: typer.Typer) -> None:
    app.command()(init)


def init(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="SOURCE", help="A data file, a folder, a quoted glob or a database.", show_default=False
        ),
    ] = None,
    unit: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that names a person, or `row`.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a new file. Default: print the draft.")
    ] = None,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="The table, if SOURCE is a database.")] = None,
    labels: Annotated[
        bool, typer.Option("--labels", help="Copy a Stata, SPSS or SAS file's value labels, which may be private.")
    ] = False,
    from_dpsynth: Annotated[Path | None, typer.Option(metavar="FILE", help="Convert a DPSynth domain file.")] = None,
) -> None:
    """Draft a dataset file to review. It copies no value from the data.

    \b
    Example:
      plb init visits.csv --unit patient_id --out visits.yaml
    """
    from plb_cli.terminal import say
    from plb_engine.guidance.drafting import draft_dataset

    text = draft_dataset(source, unit, out=out, table=table, labels=labels, from_dpsynth=from_dpsynth)
    if out is None:
        # The draft is a UTF-8 file wherever it is sent, whatever the locale.
        typer.echo(text.encode(errors="backslashreplace"), nl=False)
    else:
        say(f"Wrote {out}. Confirm `unit` and `budget` in it, then run `plb check` on it.")
