"""`plb synth`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from plb_cli.arguments import AsJson, DatasetFile, Delta, Epsilon
from plb_cli.json_outcome import print_outcome
from plb_cli.run_options import with_run_options


def register(app: typer.Typer) -> None:
    app.command()(with_run_options(synth))


def synth(
    dataset: DatasetFile,
    epsilon: Epsilon,
    out: Annotated[Path, typer.Option(metavar="FILE_OR_DIR", help="A .csv or .parquet file, or a folder.")],
    delta: Delta = None,
    mechanism: Annotated[str, typer.Option(metavar="NAME", help="`aim`, `mst`, `direct` or `independent`.")] = "aim",
    rows: Annotated[int | None, typer.Option(metavar="N", help="Default: a noisy count of the real rows.")] = None,
    marginal: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B[=W]", help="Columns whose joint counts matter, and a weight. Repeat it for more."),
    ] = None,
    max_rounds: Annotated[int | None, typer.Option(metavar="N", help="The most marginals that `aim` chooses.")] = None,
    max_model_cells: Annotated[int | None, typer.Option(metavar="N", help="The size of `aim`'s model.")] = None,
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="Also save the model as JSON.")] = None,
    quality: Annotated[bool, typer.Option("--quality", help="Print the fit to the noisy marginals.")] = False,
    compare: Annotated[bool, typer.Option("--compare", help="Print exact distances; these are not private.")] = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Write synthetic rows that are private. Asking again, even for more rows, costs nothing.

    \b
    Example:
      plb synth shop.yaml --epsilon 1 --out synthetic.csv
    """
    from plb_cli.terminal import say, say_cost
    from plb_engine.api import Dataset
    from plb_engine.plain_text import format_table

    real = Dataset.from_yaml(dataset)
    workload = list(map(_marginal, marginal)) if marginal else None
    options |= {"max_rounds": max_rounds, "max_model_cells": max_model_cells}
    made = real.synthesize(
        epsilon, delta, mechanism=mechanism, rows=rows, workload=workload, out=out, model=model, **options
    )
    for path, count in made.files.items():
        say(f"Wrote {count:,} rows to {path}.")
    say(f"Wrote the report to {made.report}.")
    tables = {"quality": made.quality} if quality else {}
    if compare:
        tables["comparison"] = made.compare_locally(real)
    for table in () if as_json else tables.values():
        print(format_table(table))
    if compare:
        say("The comparison is exact, and is not private. Keep it with the real table.", label="Warning")
    for note in made.notes:
        say(note, label="Note")
    for warning in made.warnings:
        say(warning, label="Warning")
    assert made.balance is not None
    say_cost(made.privacy, made.balance, is_repeat=made.is_repeat, new_scope=made.new_scope)
    if as_json:
        cost = {"epsilon": made.privacy.epsilon, "delta": made.privacy.delta, "is_repeat": made.is_repeat}
        fields = {"budget": cost | made.balance.as_dict(), "warnings": made.warnings}
        shown = {name: table.to_dicts() for name, table in tables.items()}
        print_outcome(
            [*made.files, *filter(None, [made.report, model])], 0, spent=not made.is_repeat, **fields, **shown
        )


def _marginal(text: str) -> dict[str, object]:
    weighted = re.fullmatch(r"(.*)=\s*(\d*\.?\d+)\s*", text)
    columns, weight = weighted.groups() if weighted else (text, "1")
    return {"columns": [name.strip() for name in columns.split(",")], "weight": float(weight)}
