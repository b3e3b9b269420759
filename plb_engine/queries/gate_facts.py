"""Work out what the gate must know of a query's table. It is all post-processing."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from plb_engine.execution.grid import Floats
from plb_engine.queries.measurement import aggregate_id, subject_id
from plb_engine.queries.result_table import CELL
from plb_engine.queries.tabulation import Tabulation
from plb_engine.runs.gate_facts import ColumnMethod, GateFacts
from plb_engine.tuning.value_range import FoundBounds
from plb_sql.calls import SELECTIONS, TEMPORAL
from plb_sql.query import Argument, Function, Query, from_number, grouping_column, key_column

_NOT_ADDITIVE = (*SELECTIONS, Function.QUANTILE_CONT)


def units_clear_of_zero(tabulation: Tabulation, rows: pl.DataFrame) -> Floats:
    """A count whose interval reaches zero is taken as zero, or noise alone would often carry an empty cell through."""
    assert tabulation.plan.unit_count is not None
    count = tabulation.estimates[aggregate_id(tabulation.plan.unit_count)].at(rows[CELL].to_numpy())
    return np.where(count.low > 0, np.round(count.value), 0.0)


def gate_facts(
    query: Query,
    rows: pl.DataFrame,
    bounding: Sequence[Mapping[str, Any]],
    found: Mapping[str, FoundBounds],
    share: float,
) -> GateFacts:
    """`rows` has the keys and flags behind the table's rows."""
    cells = {
        _short(key.identity): pl.when(pl.col(grouping_column(at)) == 0).then(
            ("=" + pl.col(key_column(at)).cast(pl.String)).fill_null("")
        )
        for at, key in enumerate(query.keys)
    }
    return GateFacts(
        rows=_short(query.rows.identity),
        totals=sorted({_short(subject_id(each)) for each in query.aggregates if each.function not in _NOT_ADDITIVE}),
        cells=[(each.name, each.to_list()) for each in rows.select(**cells)],
        reach=[],
        share=share,
        columns=list(_methods(query, bounding, found)),
    )


def _methods(
    query: Query, bounding: Sequence[Mapping[str, Any]], found: Mapping[str, FoundBounds]
) -> Iterator[ColumnMethod]:
    for output in (output for output in query.outputs if output.aggregates):
        aggregates = [query.aggregates[at] for at in output.aggregates]
        values = {
            a.identity: a for each in aggregates if each.function is not Function.COUNT_DISTINCT for a in each.arguments
        }
        bound = max((each["bound"] for each in bounding if output.name in each["outputs"]), default=None)
        yield ColumnMethod(
            output.name, None if bound is None else float(bound), [_bounds(each, found) for each in values.values()]
        )


def _bounds(argument: Argument, found: Mapping[str, FoundBounds]) -> list[float | str]:
    ends = found[argument.identity].bounds if argument.identity in found else argument.bounds or ()
    if argument.kind in TEMPORAL:
        return [str(pl.select(from_number(pl.lit(float(end)), argument.kind)).item()) for end in ends]
    return list(map(float, ends))


def _short(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
