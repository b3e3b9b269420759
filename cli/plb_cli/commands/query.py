"""`plb query`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from plb_cli.arguments import AsJson, DatasetFile, Delta, Epsilon
from plb_cli.run_options import with_run_options

_TERMINAL_ROWS = 200


def register(app: typer.Typer) -> None:
    app.command()(with_run_options(query))


def query(
    dataset: DatasetFile,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT with aggregates.", show_default=False)],
    epsilon: Epsilon,
    delta: Delta = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a .csv, .parquet or .json file.")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Answer one SQL query privately.

    \b
    Example:
      plb query shop.yaml "SELECT site, COUNT(*) FROM shop GROUP BY site" --epsilon 0.5
    """
    from plb_cli.terminal import say, say_cost
    from plb_engine.api import Dataset
    from plb_engine.plain_text import format_table

    result = Dataset.from_yaml(dataset).query(sql, epsilon, delta, out=out, **options)
    if as_json:
        print(result.to_json())
    elif out is None:
        print(format_table(result.table, _TERMINAL_ROWS if sys.stdout.isatty() else None))
    else:
        say(f"Wrote {result.table.height:,} rows to {out}.")
    for note in result.notes:
        say(note, label="Note")
    for warning in result.warnings:
        say(warning, label="Warning")
    say_cost(result.privacy, result.balance, is_repeat=result.is_repeat, new_scope=result.new_scope)
