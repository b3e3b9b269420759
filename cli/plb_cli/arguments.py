"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from plb_engine.errors import InputError

DatasetFile = Annotated[Path, typer.Argument(metavar="DATASET", help="The dataset file.", show_default=False)]
Epsilon = Annotated[str, typer.Option(metavar="NUMBER", help="The budget to spend; smaller is more private.")]
Delta = Annotated[str | None, typer.Option(metavar="NUMBER", help="Default: the same share of the lifetime delta.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Period = Annotated[str | None, typer.Option(metavar="DATE", help="The one period to read and charge.")]
Estimates = Annotated[
    str | None, typer.Option(metavar="KIND", help="possible (the default: no negative count), or unbiased.")
]
Interval = Annotated[
    str | None, typer.Option(metavar="KIND", help="table (the default), or population: with sampling error too.")
]
Params = Annotated[
    list[str] | None,
    typer.Option("--param", metavar="NAME=VALUE", help="The value of $NAME in SQL. Repeat it for more."),
]
Dialect = Annotated[
    str | None, typer.Option(metavar="NAME", help="duckdb (default), postgres, bigquery, snowflake, spark or tsql.")
]


def require_a_job(params: list[str] | None, *others: str | None) -> None:
    """For an evaluation, which would ignore them."""
    if params or any(each is not None for each in others):
        raise InputError(
            "An evaluation takes no --period, --param, --dialect, --estimates or --interval.",
            fix="Drop them.",
            code="bad-option",
        )
