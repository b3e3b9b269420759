"""Statements of several private parts: noisy results that feed a later private step, or the SQL that ends one.

Claim: a later step is as private as if its tables were lookup tables. Why: they are worked out from values that already
have their noise, and the step's share, its keys and its limits on rows were fixed before any was drawn.
Checked by: tests/privacy/test_neighbours.py.
"""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from hashlib import sha256

import numpy as np
import polars as pl
from msgspec.structs import replace as changed

from plb_engine.accounting.spend import Spend
from plb_engine.kernel.context import Context
from plb_engine.queries.composites import NoisyResult, noisy_result
from plb_engine.queries.gate_facts import gate_facts
from plb_engine.queries.measurement import aggregate_id
from plb_engine.queries.result_table import result_table
from plb_engine.queries.stage_error import has_withheld, with_open_ends, with_stage_error
from plb_engine.queries.stage_versions import Doubts, Results, versions_of
from plb_engine.queries.tabulation import Tabulation
from plb_engine.queries.tabulation_plan import TabulationPlan, grouping_id
from plb_engine.runs.gate_facts import ColumnMethod, GateFacts
from plb_engine.runs.parts import Answer
from plb_engine.tuning import shares
from plb_sql.errors import SqlError
from plb_sql.limits import MAX_LATE_TEXT_BYTES
from plb_sql.query import Composite, Query, measured_queries
from plb_sql.steps import Join, RowSource, Scan, WithResults, inputs_of

Tabulations = Mapping[Hashable, Tabulation]
"""By `grouping_id`."""

_ROWS_KEPT = 10_000
_TEXTS = pl.col(pl.String)
_IS_LONG = _TEXTS.str.len_bytes() > MAX_LATE_TEXT_BYTES


class Stages:
    """The noisy results that plans over the same rows wait for, and other versions that they might have had."""

    def __init__(self, plans: Sequence[TabulationPlan], done: Tabulations) -> None:
        query = plans[0].queries[0].query
        self._stages = query.stages
        self._doubts = doubts = {name: _doubts(stage, done) for name, stage in query.stages.items()}
        equated = {column for plan in plans for named in plan.queries for column in named.query.equated}
        self._is_unknown = any(
            each.is_unknown
            or any((name, low.name) in equated for low, _ in each.ends)  # Its ends say nothing of what lies between.
            or (each.missed is not None and _limits_rows(query.rows.build, name))
            for name, each in doubts.items()
        )
        self._versions = [] if self._is_unknown else versions_of(doubts)
        self.held_back = shares.STAGE_ERROR * bool(self._versions)
        """The part of each measurement's share that `allowed_for` spends."""

    def joined(self, plan: TabulationPlan) -> TabulationPlan:
        """The same plan, on rows that are joined to the results."""
        return self._on(plan, {name: each.rows for name, each in self._doubts.items()}) if self._stages else plan

    def allowed_for(self, plan: TabulationPlan, made: Tabulation, context: Context, spend: Spend) -> Tabulation:
        """With intervals for the answer that exact results would give. `spend` is the whole plan's."""
        if plan.unit_count and (self._versions or self._is_unknown):
            made = replace(made, units_measured=made.estimates[aggregate_id(plan.unit_count)])
        if not (self._versions and made.estimates):
            return with_open_ends(made) if self._is_unknown else made
        versions = [self._on(plan, each) for each in self._versions]
        lacking = {tabulation: None for each in self._doubts.values() for tabulation in each.lacking}
        each_part = spend.share(self.held_back / (len(versions) + len(lacking)))
        counting = each_part.share(max(map(plan.share, plan.measurements)))
        if any(has_withheld(each, context, counting) for each in lacking):
            return with_open_ends(made)
        made = with_stage_error(made, versions, context, each_part)
        has_open_end = any(each.has_open_end for each in self._doubts.values())
        return with_open_ends(made, only_unbounded=True) if has_open_end else made

    def _on(self, plan: TabulationPlan, found: Results) -> TabulationPlan:
        results = {
            name: _as_planned(rows, self._stages[name]).with_columns(pl.when(~_IS_LONG).then(_TEXTS))
            for name, rows in found.items()
        }
        contents = sha256(b"".join(rows.write_json().encode() for rows in results.values())).hexdigest()

        def joined(query: Query) -> Query:
            rows = query.rows
            return replace(
                query, rows=replace(rows, build=WithResults(rows.build, results), identity=rows.identity + contents)
            )

        queries = [replace(named, query=joined(named.query)) for named in plan.queries]
        return TabulationPlan(queries, counts_units=plan.unit_count is not None)


def _doubts(stage: Composite, done: Tabulations) -> Doubts:
    try:
        with _result(stage, done) as result:
            return Doubts.of(stage, result)
    except SqlError:
        return Doubts(_rows(stage, done), is_unknown=True)


def _limits_rows(step: RowSource, stage: str) -> bool:
    """Whether a join takes only so many of the stage's rows, and would drop those that a version adds."""
    if isinstance(step, Join) and step.most_matches and (step.most_matches > 1 or not step.keys):
        return _reads(step.right, stage) or _limits_rows(step.left, stage)
    return any(_limits_rows(each, stage) for each in inputs_of(step).values())


def _reads(step: RowSource, table: str) -> bool:
    return step.table == table if isinstance(step, Scan) else any(_reads(s, table) for s in inputs_of(step).values())


def _result(composite: Composite, done: Tabulations) -> AbstractContextManager[NoisyResult]:
    return noisy_result(composite, {name: done[grouping_id(query)] for name, query in composite.parts.items()})


def _no_rows(composite: Composite) -> pl.DataFrame:
    return pl.DataFrame(schema={name: facts.dtype for name, facts in composite.columns.items()})


def _rows(stage: Composite, done: Tabulations) -> pl.DataFrame:
    """In the types that were planned for. If the SQL fails there are none, and a warning says so."""
    try:
        with _result(stage, done) as result:
            return _as_planned(result.rows, stage)
    except SqlError:
        return _no_rows(stage)


def _as_planned(rows: pl.DataFrame, stage: Composite) -> pl.DataFrame:
    return pl.DataFrame(
        [rows.get_column(c.name, default=c.clear(rows.height)).cast(c.dtype, strict=False) for c in _no_rows(stage)]
    )


def with_stage_remarks(remarks: Answer, statement: Query | Composite, done: Tabulations) -> Answer:
    stages = {name: each for query in measured_queries(statement).values() for name, each in query.stages.items()}
    notes, warnings = list(remarks.notes), list(remarks.warnings)
    for stage in stages.values():
        rows = _rows(stage, done)
        if rows.is_empty():
            warnings.append("A later step used a noisy result that has no rows: none was left, or its SQL failed.")
            continue
        if is_cut := any(each.any() for each in rows.select(_IS_LONG)):
            notes.append(f"A later step took a noisy result's texts of over {MAX_LATE_TEXT_BYTES:,} bytes as NULL.")
        if rows.height == 1 and not is_cut:
            used = ", ".join(f"{name} = {value}" for name, value in rows.row(0, named=True).items())
        else:
            used = f"{rows.height:,} rows of {', '.join(rows.columns)}"
        notes.append(
            f"A later step used a noisy result ({used}). Its intervals allow for what the exact one would have "
            "changed, and have empty ends where that cannot be told."
        )
    return replace(remarks, notes=notes, warnings=warnings)


def composite_answer(composite: Composite, done: Tabulations, remarks: Answer, share: float) -> Answer:
    """The noise is paid for, so a failure of the SQL over it keeps the noisy tables, and the job's other answers."""
    plans = [done[grouping_id(query)].plan for query in composite.parts.values()]
    notes, warnings = list(remarks.notes), list(remarks.warnings)
    if composite.counts_groups and any(plan.has_open_keys for plan in plans):
        warnings.append(
            "This aggregates only the groups that were not withheld. Sums leave the rare ones out, and other intervals "
            "are open where those could move the value. Declare the key's `values` or `bounds`, or keep large groups "
            "with HAVING. If each group is one person's, as an order is, add the unit to its GROUP BY."
        )
    try:
        with _result(composite, done) as result:
            keys = [result.names[key] for key in result.keys]
            answer = Answer(result.table(), notes, warnings, {"keys": keys, **remarks.details})
            return _with_gate_facts(answer, composite, result, done, share) if plans[0].unit_count else answer
    except SqlError as error:
        warnings.append(
            f"The SQL over the noisy results failed, so this has no rows; they are in `parts`. {error.reason}"
        )
    tables = [result_table(query, done[grouping_id(query)])[0].head(_ROWS_KEPT) for query in composite.parts.values()]
    details = {"keys": [], "parts": [table.cast(pl.String).to_dicts() for table in tables], **remarks.details}
    units = pl.Series("units", [], pl.Float64) if plans[0].unit_count else None
    return Answer(_no_rows(composite), notes, warnings, details, units)


def _with_gate_facts(
    answer: Answer, composite: Composite, result: NoisyResult, done: Tabulations, share: float
) -> Answer:
    """Only rows that each show one cell can be told to add up to another table's."""
    cells, units, reaches = result.behind()
    parts = {name: (query, done[grouping_id(query)].found_bounds) for name, query in composite.parts.items()}
    query, found = parts[composite.traced or next(iter(parts))]
    bounding = answer.details["bounding"]
    if cells is None:
        facts = GateFacts(rows="", totals=[], cells=[], reach=[], share=share, columns=[])
    else:
        facts = gate_facts(query, cells, bounding, found, share)
    bound = max((float(each["bound"]) for each in bounding), default=None)
    methods = {method.column: method for method in facts.columns}
    columns = [methods.get(name, ColumnMethod(name, bound, [])) for name in reaches]
    reach = [(name, pl.Series(each).replace(np.inf, None).to_list()) for name, each in reaches.items()]
    return replace(answer, units=pl.Series("units", units), gate=changed(facts, reach=reach, columns=columns))
