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
Params = Annotated[
    list[str] | None,
    typer.Option("--param", metavar="NAME=VALUE", help="The value of $NAME in SQL. Repeat it for more."),
]


def require_a_job(period: str | None, params: list[str] | None) -> None:
    """For an evaluation, which would ignore them."""
    if period is not None or params:
        raise InputError("An evaluation takes no --period or --param.", fix="Drop them.", code="bad-option")
