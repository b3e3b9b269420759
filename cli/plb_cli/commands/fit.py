"""`plb fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from plb_cli.arguments import AsJson, DatasetFile, Delta, Period
from plb_cli.commands.query import show_table
from plb_cli.json_outcome import print_outcome
from plb_cli.run_options import with_run_options
from plb_engine.errors import InputError


def register(app: typer.Typer) -> None:
    app.command()(with_run_options(fit))


def fit(
    dataset: DatasetFile,
    formula: Annotated[str, typer.Argument(metavar="FORMULA", help='As in "y ~ age + sex".', show_default=False)],
    family: Annotated[str, typer.Option(metavar="NAME", help="`linear`, `logistic` or `poisson`.")] = "linear",
    epsilon: Annotated[
        str | None, typer.Option(metavar="NUMBER", help="The budget to spend. Required unless rehearsing.")
    ] = None,
    delta: Delta = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a .csv, .parquet or .json table.")] = None,
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the model as JSON, to predict.")] = None,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the dataset's main table.")] = None,
    period: Period = None,
    as_json: AsJson = False,
    rehearse: Annotated[
        bool, typer.Option("--rehearse", help="Try the formula for free, on made-up rows. Epsilon defaults to 1.")
    ] = False,
    rows: Annotated[int | None, typer.Option(metavar="N", help="How many rows a rehearsal makes up.")] = None,
    **options: Any,
) -> None:
    """Fit a regression privately, with a 95% interval for each coefficient.

    \b
    Example:
      plb fit clinic.yaml "admitted ~ age + sex" --family logistic --epsilon 1 --model risk.json
    """
    from plb_cli.terminal import say, say_cost
    from plb_engine.api import Dataset

    if rehearse and (model or period):
        raise InputError("A rehearsal takes no --model or --period.", fix="Drop them.", code="bad-option")
    if rehearse:
        data = Dataset.from_yaml(dataset)
        tried = data.rehearse_fit(formula, epsilon or 1, delta, family=family, table=table, rows=rows)
        if out is not None:
            tried.write(out)
        show_table(tried, out, as_json=as_json)
        say(tried.label)
        return
    if epsilon is None:
        raise InputError("--epsilon is missing.", fix="Give the budget to spend, or --rehearse.", code="bad-option")
    if rows is not None:
        raise InputError("--rows is for a rehearsal.", fix="Add --rehearse, or drop --rows.", code="bad-option")
    made = Dataset.from_yaml(dataset).fit(
        formula, epsilon, delta, family=family, table=table, out=out, model=model, period=period, **options
    )
    assert made.balance is not None
    if as_json:
        cost = {"epsilon": made.privacy.epsilon, "delta": made.privacy.delta, "is_repeat": made.is_repeat}
        fields = {"budget": cost | made.balance.as_dict(), "notes": made.notes, "warnings": made.warnings}
        shown = {"columns": made.table.columns, "rows": made.table.to_dicts()}
        print_outcome([*filter(None, [out, model])], 0, spent=not made.is_repeat, **fields, **shown)
    else:
        show_table(made.rounded(), out, as_json=False)
    say_cost(made.privacy, made.balance, is_repeat=made.is_repeat, new_scope=made.new_scope)
