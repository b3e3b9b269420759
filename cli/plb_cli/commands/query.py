"""`plb query`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from plb_cli.arguments import AsJson, DatasetFile, Delta, Dialect, Estimates, Interval, Params, Period
from plb_cli.run_options import with_run_options
from plb_engine.errors import InputError

if TYPE_CHECKING:
    from plb_engine.guidance.rehearsal import Rehearsal
    from plb_engine.runs.result import Result

_TERMINAL_ROWS = 200


def register(app: typer.Typer) -> None:
    app.command()(with_run_options(query))


def query(
    dataset: DatasetFile,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT with aggregates.", show_default=False)],
    epsilon: Annotated[
        str | None,
        typer.Option(
            metavar="NUMBER", help="The budget to spend; smaller is more private. Required unless rehearsing."
        ),
    ] = None,
    delta: Delta = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a .csv, .parquet or .json file.")] = None,
    period: Period = None,
    params: Params = None,
    estimates: Estimates = None,
    interval: Interval = None,
    dialect: Dialect = None,
    as_json: AsJson = False,
    rehearse: Annotated[
        bool, typer.Option("--rehearse", help="Try the query for free, on made-up rows. Epsilon defaults to 1.")
    ] = False,
    rows: Annotated[int | None, typer.Option(metavar="N", help="How many rows a rehearsal makes up.")] = None,
    **options: Any,
) -> None:
    """Answer one SQL query privately.

    \b
    Examples:
      plb query shop.yaml "SELECT site, COUNT(*) FROM shop GROUP BY site" --rehearse
      plb query shop.yaml "SELECT site, COUNT(*) FROM shop GROUP BY site" --epsilon 0.5
    """
    from plb_cli.terminal import say, say_cost
    from plb_engine.api import Dataset
    from plb_engine.jobs.parameters import from_options

    values, kind = from_options(params or ()), "possible" if estimates is None else estimates
    interval = "table" if interval is None else interval
    if rehearse and period is not None:
        raise InputError("A rehearsal covers every period.", fix="Drop --period.", code="bad-option")
    if rehearse:
        from plb_engine.guidance import rehearsal

        tried = rehearsal.rehearse(
            Dataset.from_yaml(dataset).spec,
            sql,
            epsilon or 1,
            delta,
            rows=rows,
            parameters=values,
            estimates=kind,
            interval=interval,
            dialect=dialect or "duckdb",
        )
        if out is not None:
            tried.write(out)
        show_table(tried, out, as_json=as_json)
        say(tried.label)
    elif epsilon is None:
        raise InputError("--epsilon is missing.", fix="Give the budget to spend, or --rehearse.", code="bad-option")
    elif rows is not None:
        raise InputError("--rows is for a rehearsal.", fix="Add --rehearse, or drop --rows.", code="bad-option")
    else:
        result = Dataset.from_yaml(dataset).query(
            sql,
            epsilon,
            delta,
            out=out,
            period=period,
            params=values,
            estimates=kind,
            interval=interval,
            dialect=dialect or "duckdb",
            **options,
        )
        show_table(result, out, as_json=as_json)
        say_cost(result.privacy, result.balance, is_repeat=result.is_repeat, new_scope=result.new_scope)


def show_table(result: "Result | Rehearsal", out: Path | None, *, as_json: bool) -> None:
    from plb_cli.terminal import say
    from plb_engine.plain_text import format_table

    if as_json:
        print(result.to_json())
    elif out is None:
        print(format_table(result.table, _TERMINAL_ROWS if sys.stdout.isatty() else None), flush=True)
    else:
        say(f"Wrote {result.table.height:,} rows to {out}.")
    for note in result.notes:
        say(note, label="Note")
    for warning in result.warnings:
        say(warning, label="Warning")
