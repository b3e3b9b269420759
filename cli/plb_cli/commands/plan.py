"""`plb plan`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from plb_cli.arguments import AsJson, Dialect, Interval, Params, Period, require_a_job


def register(app: typer.Typer) -> None:
    app.command()(plan)


def plan(
    job: Annotated[Path, typer.Argument(metavar="JOB", help="A job file or a private evaluation.", show_default=False)],
    rows: Annotated[int | None, typer.Option(metavar="N", help="About how many rows the table has.")] = None,
    people: Annotated[int | None, typer.Option(metavar="N", help="About how many people they are from.")] = None,
    target_error: Annotated[
        str | None,
        typer.Option(
            metavar="ERROR", help="Find the epsilon for an error such as 5%, 20 or, for one output, mean=0.5."
        ),
    ] = None,
    typical: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=MEAN[+-SD]", help="A column's usual size and spread, if far below its bound."),
    ] = None,
    period: Period = None,
    params: Params = None,
    dialect: Dialect = None,
    interval: Interval = None,
    as_json: AsJson = False,
) -> None:
    """Show a job's cost and expected errors before it runs.

    It also says what the release gate will need. It reads no row and spends nothing.

    \b
    Examples:
      plb plan job.yaml --rows 100000
      plb plan job.yaml --rows 100000 --people 20000 --target-error 5%
    """
    from plb_engine.documents import read_document
    from plb_engine.jobs.job import Job
    from plb_engine.jobs.job_file import is_evaluation
    from plb_engine.jobs.parameters import from_options
    from plb_engine.plain_text import harmless

    if is_evaluation(read_document(job)):
        from plb_engine.evaluation.private.planning import evaluation_plan

        require_a_job(params, period, dialect, interval)
        summary = evaluation_plan(job, rows)
    else:
        values = from_options(params or ())
        summary = Job.from_yaml(job, period=period, params=values, dialect=dialect, interval=interval).plan(rows)
    means = {name: mean for name, _, mean in (each.partition("=") for each in typical or ())}
    summary = summary.assuming(people=people, target_error=target_error, typical=means)
    print(json.dumps(summary.as_dict(), indent=2) if as_json else harmless(repr(summary)))
