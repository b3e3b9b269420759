"""Write a release out as a job's files, and put it to the gate. No row is read and nothing is spent."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from plb_engine.jobs.outputs import JobOutputs, staging
from plb_engine.jobs.receipt import job_candidate, job_receipt
from plb_engine.output_files import write_table
from plb_engine.release.decision import Decision
from plb_engine.release.policy import StatedPolicy
from plb_engine.release.publishing import History, export_if_allowed, exported_tables, release_files, write_json
from plb_engine.release.receipts import Receipt, signing_secret
from plb_engine.release.suppression import TOO_NOISY, find_blanks
from plb_engine.runs.releasing import Release
from plb_engine.runs.result import Result

if TYPE_CHECKING:
    from plb_engine.models.result import Model


@dataclass(frozen=True, eq=False, repr=False)
class JobResult:
    release: Release
    results: Mapping[str, Result]
    """By query name. These are local: no cell is suppressed."""
    receipt: Mapping[str, Any]
    decision: Decision
    files: list[Path]
    way_back: str | None = None
    """If the run removed an export that it did not write again, how to get that back."""
    shown: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """The tables as in their files, with what the policy leaves blank."""

    @property
    def export_notes(self) -> list[str]:
        """What the files and the export leave out."""
        blanked = {name: self.receipt["shareable"]["results"][name]["suppressed_cells"] for name in self.results}
        notes = [
            f"{name}: small cells suppressed in the files: {count:,}. With `enabled: false` they are written whole."
            for name, count in blanked.items()
            if count
        ]
        notes += [
            f"{name}: rows with a value that `max_relative_error` leaves blank: {table[TOO_NOISY].sum():,}."
            for name, table in self.shown.items()
            if TOO_NOISY in table.columns and TOO_NOISY not in self.results[name].table.columns
        ]
        if blanked and self.decision.is_allowed and not self.receipt["local"]["policy"]["include_input_schema"]:
            notes.append("The export replaces any name that shows an input column; `include_input_schema` keeps them.")
        return [*notes, *filter(None, [self.way_back])]

    def __repr__(self) -> str:
        return "\n\n".join([*(f"{name}\n{result!r}" for name, result in self.results.items()), str(self.decision)])


def deliver(made: Release, outputs: JobOutputs, policy: StatedPolicy, history: History) -> JobResult:
    candidate = job_candidate(outputs, made)
    blanks = find_blanks(candidate.results, policy)
    for name, table in candidate.results.items():
        table.suppressed_cells = int(blanks[name].rows.sum()) if blanks[name].cells else None
    receipt = job_receipt(outputs, made, policy, candidate)
    shown = {name: blanks[name].for_file(made.answers[name].table) for name in outputs.queries}
    _write_local(made, outputs, shown, receipt)
    decision = export_if_allowed(
        receipt,
        policy,
        outputs.receipt,
        replace(history, release=made.id),
        secret=signing_secret(),
        report=outputs.report,
    )
    gated = (*release_files(outputs.receipt, outputs.report), *exported_tables(outputs.receipt))
    files = [*outputs.results, *filter(Path.exists, gated)]
    results = {name: _model(made, name) if name in outputs.outline.models else Result.of(made, name) for name in shown}
    return JobResult(made, results, receipt, decision, files, shown=shown)


def _model(made: Release, name: str) -> "Model":
    from plb_engine.models.result import Model

    return Model.of(made, name)


def _write_local(made: Release, outputs: JobOutputs, shown: Mapping[str, pl.DataFrame], receipt: Receipt) -> None:
    """The tables and their receipt appear together, or not at all."""
    with staging(outputs.folder) as scratch:
        for name, path in outputs.tables.items():
            write_table(scratch / path.name, shown[name])
        for name, path in outputs.models.items():
            _model(made, name).save(scratch / path.name)
        if outputs.synthetic and outputs.outline.synthesis:
            from plb_engine.synthesis.part import write_rows

            paths = {table: scratch / path.name for table, path in outputs.synthetic.items()}
            write_rows(made.answers, paths, outputs.outline.synthesis.rows)
        write_json(scratch / outputs.receipt.name, receipt)
        outputs.require_own()  # Another job may have written here in the meantime.
