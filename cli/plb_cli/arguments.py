"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

DatasetFile = Annotated[Path, typer.Argument(metavar="DATASET", help="The dataset file.", show_default=False)]
Epsilon = Annotated[str, typer.Option(metavar="NUMBER", help="The budget to spend; smaller is more private.")]
Delta = Annotated[str | None, typer.Option(metavar="NUMBER", help="Default: the same share of the lifetime delta.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
