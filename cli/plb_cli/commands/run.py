"""`plb run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from plb_cli.arguments import AsJson, Dialect, Estimates, Interval, Params, Period, require_a_job
from plb_cli.json_outcome import print_outcome
from plb_cli.run_options import with_run_options

if TYPE_CHECKING:
    from plb_engine.jobs.delivery import JobResult

_ROWS_SHOWN = 40


def register(app: typer.Typer) -> None:
    app.command()(with_run_options(run))


def run(
    job: Annotated[Path, typer.Argument(metavar="JOB", help="A job file or an evaluation config.", show_default=False)],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: reports/ beside the job.")] = None,
    period: Period = None,
    params: Params = None,
    estimates: Estimates = None,
    interval: Interval = None,
    dialect: Dialect = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Run a job or an evaluation, then the release gate.

    \b
    Examples:
      plb run job.yaml --out reports
      plb run job.yaml --period 2026-03-01 --param site=north --out reports/march --json
    """
    from plb_cli.terminal import say, say_outcome
    from plb_engine.documents import read_document
    from plb_engine.jobs.job_file import is_evaluation

    if is_evaluation(read_document(job)):
        from plb_engine.evaluation.running import run_evaluation
        from plb_engine.plain_text import harmless

        require_a_job(params, period, dialect, estimates, interval)
        evaluation = run_evaluation(job, out=out, **options)
        if not as_json:
            print(harmless(evaluation.summary))
        for warning in evaluation.warnings:
            say(warning, label="Warning")
        files, decision = evaluation.files, evaluation.decision
        budget, warnings, release_id = evaluation.receipt["local"].get("budget"), list(evaluation.warnings), None
    else:
        from plb_engine.jobs.job import Job
        from plb_engine.jobs.parameters import from_options

        loaded = Job.from_yaml(
            job,
            period=period,
            params=from_options(params or ()),
            dialect=dialect,
            estimates=estimates,
            interval=interval,
        )
        result = loaded.run(out, **options)
        _show(result, has_tables=not as_json)
        files, decision = result.files, result.decision
        budget, release_id = result.receipt["local"]["budget"], result.release.id
        own = (f"{name}: {each}" for name, answer in result.release.answers.items() for each in answer.warnings)
        warnings = [*result.release.warnings, *own]
    say_outcome(files, decision)
    if as_json:
        spent = bool(budget) and not budget["is_repeat"]
        fields = {"release": release_id, "budget": budget, "decision": decision.as_dict(), "warnings": warnings}
        print_outcome(files, decision.exit_code, spent=spent, **fields)
    raise typer.Exit(decision.exit_code)


def _show(result: "JobResult", *, has_tables: bool) -> None:
    """Small cells are blank here as in the files, because terminal output gets pasted and logged."""
    from plb_cli.terminal import say, say_cost
    from plb_engine.plain_text import format_table
    from plb_engine.release.repeated_notes import with_their_tables
    from plb_engine.runs.parts import UNIT_TOTAL

    release = result.release
    answers = {name: answer for name, answer in release.answers.items() if name != UNIT_TOTAL}
    for name in (name for name in answers if has_tables and name in result.results):
        print(f"{name}\n{format_table(result.shown[name], _ROWS_SHOWN)}\n", flush=True)
    notes, warnings = ({name: getattr(each, kind) for name, each in answers.items()} for kind in ("notes", "warnings"))
    for label, remarks in (("Note", notes), ("Warning", warnings)):
        for remark, names in with_their_tables(remarks.items()).items():
            say(f"{'every table' if len(names) == len(answers) > 1 else ', '.join(names)}: {remark}", label=label)
    for note in result.export_notes:
        say(note, label="Note")
    for warning in release.warnings:
        say(warning, label="Warning")
    new_scope = release.plan.spec.scope if release.scope_created else None
    say_cost(release.privacy, release.balance, is_repeat=release.is_repeat, new_scope=new_scope)
