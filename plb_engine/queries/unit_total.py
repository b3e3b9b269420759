"""The noisy count of a job's units, on which the gate judges `min_samples`."""

from collections.abc import Sequence
from fractions import Fraction

from plb_engine.dataset.expressions import quoted
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.parts import Part, joint_reads

UNIT_TOTAL = "(release gate)"
"""The answer's name, which no query can have."""
_SHARE = Fraction(1, 20)
"""At epsilon 1 this gives a standard deviation of 20 to 30 units. Cells cannot stand in: a person may be in many."""


def unit_total(spec: DatasetSpec, parts: Sequence[Part], *, one_period: bool) -> QueryBatch:
    reads = joint_reads(parts)
    table = next(table for name, table in spec.tables.items() if name in reads)
    counted = "*" if table.unit is None else f"DISTINCT {quoted(table.unit)}"
    sql = f"SELECT COUNT({counted}) AS units FROM {quoted(table.name)}"
    weight = sum(part.weight for part in parts) * _SHARE / (1 - _SHARE)
    return QueryBatch.compile(spec, {UNIT_TOTAL: sql}, {UNIT_TOTAL: weight}, one_period=one_period)
