"""`plb compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from plb_cli.arguments import Delta
from plb_cli.run_options import with_run_options


def register(app: typer.Typer) -> None:
    app.command()(with_run_options(compare))


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def compare(
    a: Annotated[Path, typer.Argument(metavar="A", help="Model A's prediction table.", show_default=False)],
    b: Annotated[Path, typer.Argument(metavar="B", help="Model B's, on the same rows.", show_default=False)],
    target: Annotated[str, _option("COLUMN", "The true values.")] = "target",
    prediction_column: Annotated[str, _option("COLUMN", "The predictions.")] = "prediction",
    prediction_columns: Annotated[list[str] | None, _option("A,B,...", "A probability column for each class.")] = None,
    task_type: Annotated[str | None, _option("TASK", "regression, classification or multiclass.")] = None,
    class_labels: Annotated[
        list[str] | None, _option("A,B,...", "The classes; of two, the second is positive.")
    ] = None,
    sample_id_column: Annotated[str, _option("COLUMN", "What matches rows.")] = "sample_id",
    unit: Annotated[str | None, _option("COLUMN", "Resample and swap whole people.")] = None,
    decimal: Annotated[str | None, _option("MARK", "The decimal mark, where it is ambiguous.")] = None,
    metric: Annotated[str | None, _option("NAME", "Default: rmse, auroc or macro_auroc_ovr.")] = None,
    model_a_name: Annotated[str | None, _option("NAME", "Default: the file's stem.")] = None,
    model_b_name: Annotated[str | None, _option("NAME", "Default: the file's stem.")] = None,
    confidence_level: Annotated[float, _option("NUMBER", "Of the paired interval.")] = 0.95,
    resamples: Annotated[int, _option("N", "Bootstrap resamples, at least 100.")] = 1000,
    permutations: Annotated[int, _option("N", "For the randomisation test: 0, or at least 100.")] = 1000,
    resampling_seed: Annotated[int, _option("N", "For resampling. It never seeds privacy noise.", "--seed")] = 13,
    min_samples: Annotated[int, _option("N", "With fewer there is no interval or test.")] = 20,
    practical_threshold: Annotated[float, _option("NUMBER", "The least improvement that matters.")] = 0.0,
    noninferiority_margin: Annotated[float | None, _option("NUMBER", "How much worse A may be.")] = None,
    slice_columns: Annotated[list[str] | None, _option("A,B,...", "Also compare by these columns.")] = None,
    slices: Annotated[list[str] | None, _option("NAME=SQL", "Also compare by an expression.", "--slice")] = None,
    min_slice_size: Annotated[int, _option("N", "Smaller slices are skipped.")] = 5,
    include_slice_uncertainty: Annotated[
        bool, _option("", "Bootstrap slices of over 30 labels too.", "--include-slice-uncertainty")
    ] = False,
    dataset: Annotated[Path | None, _option("FILE", "With --epsilon, compare privately.")] = None,
    epsilon: Annotated[str | None, _option("NUMBER", "The budget to spend.")] = None,
    delta: Delta = None,
    release_policy: Annotated[Path | None, _option("FILE", "Without one, results stay local.")] = None,
    signing_secret: Annotated[str | None, _option("TEXT", "Signs the artifact. Safer: $PLB_SIGNING_SECRET.")] = None,
    report: Annotated[Path, _option("FILE", "The Markdown report.")] = Path("reports/model_comparison.md"),
    json_report: Annotated[Path, _option("FILE", "The local artifact.")] = Path("reports/model_comparison.json"),
    **options: Any,
) -> None:
    """Compare two models on the same rows.

    \b
    Example:
      plb compare new.csv old.csv --target label --unit person
    """
    given = {name: value for name, value in locals().items() if name not in ("options", "prediction_column")}

    from plb_cli.terminal import say
    from plb_engine.evaluation.comparing import compare as compare_models
    from plb_engine.plain_text import harmless

    given |= {
        "prediction_columns": _listed(prediction_columns) or [prediction_column],
        "class_labels": _listed(class_labels),
        "slice_columns": _listed(slice_columns),
        "slices": dict(map(_named, slices or [])),
    }
    outcome = compare_models(**given, **options)
    print(harmless(outcome.summary))
    for warning in outcome.warnings:
        say(warning, label="Warning")
    say("\n  ".join(["Wrote:", *map(str, outcome.files)]))
    say(str(outcome.decision))
    raise typer.Exit(outcome.decision.exit_code)


def _listed(values: list[str] | None) -> list[str]:
    return [item.strip() for value in values or [] for item in value.split(",") if item.strip()]


def _named(text: str) -> tuple[str, str]:
    name, equals, sql = text.partition("=")
    if not equals or not name.strip().isidentifier():
        raise typer.BadParameter("Write it as NAME=SQL, as in 'senior=age >= 65'.", param_hint="--slice")
    return name.strip(), sql
