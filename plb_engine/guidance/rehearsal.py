"""A query's real plan, run for free on made-up rows."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

import polars as pl

from plb_engine.accounting.exact import Number, readable
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.guidance.new_files import refuse_existing
from plb_engine.guidance.stand_in import Population, stand_in
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.uncharged import uncharged_context
from plb_engine.noise.source import NoiseSource
from plb_engine.output_files import check_table_path, write_table, write_text
from plb_engine.plain_text import format_table
from plb_engine.queries.batch import POSSIBLE, QueryBatch
from plb_engine.queries.sampling_plan import TABLE
from plb_engine.runs.plan import JobPlan, plan_job
from plb_sql.parameters import Parameter

_PREVIEW_ROWS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Rehearsal:
    """It has no privacy report, as it is no release."""

    table: pl.DataFrame
    """The answer, after a column that marks every row as made up, wherever the table is taken."""
    label: str
    notes: Sequence[str]
    warnings: Sequence[str]

    def to_json(self) -> str:
        facts = {"rehearsal": self.label, "columns": self.table.columns, "notes": self.notes, "warnings": self.warnings}
        return f'{json.dumps(facts)[:-1]}, "rows": {self.table.write_json()}}}'

    def write(self, path: str | Path) -> None:
        """Write a new .csv, .parquet or .json file. Made-up figures never replace data or a release."""
        path = check_table_path(path)
        refuse_existing(path)
        if path.suffix.lower() == ".json":
            write_text(path, self.to_json() + "\n")
        else:
            write_table(path, self.table)

    def __repr__(self) -> str:
        return "\n".join([format_table(self.table, _PREVIEW_ROWS), *self.warnings, *self.notes, self.label])

    def _repr_html_(self) -> str:
        lines = [*self.warnings, *self.notes, self.label]
        return self.table._repr_html_() + "".join(f"<p>{escape(line)}</p>" for line in lines)


def rehearse(
    spec: DatasetSpec,
    sql: str,
    epsilon: Number = 1,
    delta: Number | None = None,
    *,
    rows: int | None = None,
    parameters: Mapping[str, Parameter] = {},
    estimates: str = POSSIBLE,
    interval: str = TABLE,
    dialect: str = "duckdb",
) -> Rehearsal:
    """Opens no ledger, and a private source only for the stored type under an uncast AT TIME ZONE.

    It refuses the same SQL as a real run.
    """
    batch = QueryBatch.compile(
        spec, {"query": sql}, parameters=parameters, estimates=estimates, interval=interval, dialect=dialect
    )
    return rehearse_answer(plan_job(spec, [batch], epsilon, delta), "query", rows)


def rehearse_answer(plan: JobPlan, name: str, rows: int | None) -> Rehearsal:
    population = Population.of(plan.spec, rows)
    with stand_in(plan, population) as data:
        answer = plan.run(uncharged_context(data, plan.cost, Draws(NoiseSource())))[name]
    mark = "rehearsal"
    while mark in answer.table.columns:
        mark += "_"
    label = (
        f"Rehearsal at epsilon {readable(plan.cost.epsilon)} on {population}. "
        "These figures are not about your data. Nothing was spent."
    )
    marks = pl.repeat("made-up", answer.table.height, eager=True).alias(mark)
    return Rehearsal(pl.DataFrame([marks, *answer.table]), label, answer.notes, answer.warnings)
