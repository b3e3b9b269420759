"""`plb synth`: a synthesis outside a job, with the local report that a job would have."""

from dataclasses import replace
from pathlib import Path

from msgspec.structs import replace as changed

from plb_engine.jobs.job_file import SYNTH
from plb_engine.jobs.outline import JobOutline, input_names
from plb_engine.jobs.receipt import Listing, job_candidate, job_receipt
from plb_engine.output_files import check_table_path, write_text
from plb_engine.release.gate import judge
from plb_engine.runs.inputs import check_outputs
from plb_engine.runs.options import RunOptions
from plb_engine.runs.plan import JobPlan
from plb_engine.runs.releasing import Release, after_release, release
from plb_engine.runs.result import check_exportable
from plb_engine.synthesis.files import output_paths
from plb_engine.synthesis.part import SynthesisPart
from plb_engine.synthesis.result import Synthetic


def synthesize(
    plan: JobPlan, part: SynthesisPart, out: str | Path | None, model: str | Path | None, options: RunOptions
) -> Synthetic:
    """Release a model, and write any files. Their paths are checked before anything is spent."""
    tables = [] if out is None else list(output_paths(out, part.tables).values())
    report = None if out is None else _report_path(Path(out), tables)
    if paths := list(filter(None, [*tables, report, None if model is None else check_table_path(model, (".json",))])):
        check_exportable(is_private=options.seed is None)
        check_outputs(paths, plan.spec)
    released = release(plan, options)
    made = Synthetic.of(released, part.rows)
    with after_release(is_repeat=made.is_repeat):
        if model is not None:
            made.save(model)
        if out is not None and report is not None:
            made = replace(made, files=made.write(out), report=report)
            write_text(report, _page(released, tables))
    return made


def _report_path(out: Path, tables: list[Path]) -> Path:
    return out.with_name(f"{out.stem}_report.html") if tables == [out] else out / f"{SYNTH}_report.html"


def _page(released: Release, tables: list[Path]) -> str:
    from plb_engine.release.report.pages import local_page

    spec, reads = released.plan.spec, {table: sorted(columns) for table, columns in released.plan.reads.items()}
    listing = Listing(JobOutline(reads={SYNTH: reads}, input_names=input_names(spec)), [], True, tables, "")
    candidate = job_candidate(listing, released)
    candidate.run = changed(candidate.run, project=spec.name)
    receipt = job_receipt(listing, released, None, candidate)
    return local_page(receipt, judge(receipt, None)[0], None, [])
