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
Params = Annotated[
    list[str] | None,
    typer.Option("--param", metavar="NAME=VALUE", help="The value of $NAME in SQL. Repeat it for more."),
]
Dialect = Annotated[
    str | None, typer.Option(metavar="NAME", help="duckdb (default), postgres, bigquery, snowflake, spark or tsql.")
]


def require_a_job(
    period: str | None, params: list[str] | None, dialect: str | None, estimates: str | None = None
) -> None:
    """For an evaluation, which would ignore them."""
    if period is not None or params or dialect or estimates is not None:
        raise InputError(
            "An evaluation takes no --period, --param, --dialect or --estimates.", fix="Drop them.", code="bad-option"
        )
