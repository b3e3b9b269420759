"""`plb run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from plb_cli.run_options import with_run_options

if TYPE_CHECKING:
    from plb_engine.jobs.delivery import JobResult

_ROWS_SHOWN = 40


def register(app: typer.Typer) -> None:
    app.command()(with_run_options(run))


def run(
    job: Annotated[Path, typer.Argument(metavar="JOB", help="A job file or an evaluation config.", show_default=False)],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: reports/ beside the job.")] = None,
    **options: Any,
) -> None:
    """Run a job or an evaluation, then the release gate.

    \b
    Example:
      plb run job.yaml --out reports
    """
    from plb_cli.terminal import say, say_outcome
    from plb_engine.documents import read_document
    from plb_engine.jobs.job_file import is_evaluation

    if is_evaluation(read_document(job)):
        from plb_engine.evaluation.running import run_evaluation
        from plb_engine.plain_text import harmless

        evaluation = run_evaluation(job, out=out, **options)
        print(harmless(evaluation.summary))
        for warning in evaluation.warnings:
            say(warning, label="Warning")
        files, decision = evaluation.files, evaluation.decision
    else:
        from plb_engine.jobs.job import Job
        from plb_engine.jobs.receipt import min_cell_size

        loaded = Job.from_yaml(job)
        result = loaded.run(out, **options)
        _show(result, min_cell_size(loaded.file.policy))
        files, decision = result.files, result.decision
    say_outcome(files, decision)
    raise typer.Exit(decision.exit_code)


def _show(result: "JobResult", min_cell_size: int | None) -> None:
    """Small cells are blank here as in the files, because terminal output gets pasted and logged."""
    from msgspec import convert

    from plb_cli.terminal import say, say_cost
    from plb_engine.plain_text import format_table
    from plb_engine.release.formats.job import ReceiptTable
    from plb_engine.release.suppression import table_for_file

    release = result.release
    for name, answer in release.answers.items():
        if name in result.results:
            stored = convert(result.receipt["shareable"]["results"][name], ReceiptTable)
            table = answer.table if min_cell_size is None else table_for_file(answer.table, stored, min_cell_size)
            print(f"{name}\n{format_table(table, _ROWS_SHOWN)}\n", flush=True)
        for label, remarks in (("Note", answer.notes), ("Warning", answer.warnings)):
            for remark in remarks:
                say(f"{name}: {remark}", label=label)
    for note in result.export_notes:
        say(note, label="Note")
    for warning in release.warnings:
        say(warning, label="Warning")
    new_scope = release.plan.spec.scope if release.scope_created else None
    say_cost(release.privacy, release.balance, is_repeat=release.is_repeat, new_scope=new_scope)
