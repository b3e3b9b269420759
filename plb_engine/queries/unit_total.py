"""The noisy count of a job's units, on which the gate judges `min_samples`."""

from collections.abc import Sequence
from datetime import date

from plb_engine.dataset.catalog import sql_tables
from plb_engine.dataset.expressions import quoted
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.parts import UNIT_TOTAL, JobPart, joint_reads
from plb_engine.tuning import shares


def unit_total(spec: DatasetSpec, parts: Sequence[JobPart], *, period: date | None) -> QueryBatch:
    """Cells cannot stand in for it: a person may be in many."""
    reads = joint_reads(parts)
    table = next(table for name, table in spec.tables.items() if name in reads)
    unit = sql_tables(spec)[table.name].unit if table.via else table.unit
    counted = "*" if unit is None else f"DISTINCT {quoted(unit)}"
    sql = f"SELECT COUNT({counted}) AS units FROM {quoted(table.name)}"
    weight = sum(part.weight for part in parts) * shares.UNIT_TOTAL / (1 - shares.UNIT_TOTAL)
    [asked] = QueryBatch.compile(spec, {UNIT_TOTAL: sql}, {UNIT_TOTAL: weight}, period=period).asked
    return QueryBatch([asked.in_others_periods()])
