"""What makes two requests the same, so that one's stored release may answer the other for nothing.

Claim: a free answer is never a second draw, and is never about other rows. Why: it is only ever read from the ledger,
with no context and no sampler, under a mark that covers the budget, how each row is read, and a fingerprint either of
the whole source, or of the public tables and of whole periods that hold every row which the request measures.
Within a mark, a table is matched by its compiled rows, keys and aggregates, all of which are public.
Whether a request repeats thus shows no more than whether the source, or those periods, changed at all.
Checked by: tests/privacy/test_free_answers.py.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import date, timedelta
from fractions import Fraction

import polars as pl

from plb_engine.dataset.expressions import compile_setting, sql_table
from plb_engine.dataset.spec import ColumnSpec, DatasetSpec, TableSpec
from plb_engine.ledger.repeats import Ask, Likeness
from plb_engine.runs.parts import UNIT_TOTAL, Divisible, TableAsked, joint_reads
from plb_engine.runs.plan import JobPlan
from plb_engine.runs.source_state import SourceState
from plb_sql.facts import Kind

OTHER_PARTS = "(other parts)"
_STEPS = {Kind.DATE: timedelta(days=1), Kind.TIMESTAMP: timedelta(seconds=1)}


def likeness_of(plan: JobPlan, state: SourceState) -> Likeness:
    terms = [*map(str, plan.requested), plan.period_name]
    marks = [_digest(terms, plan.spec.identity(), state.fingerprint)]
    if state.period_fingerprint is not None:
        marks.append(_digest(terms, _without_date_bounds(plan.spec).identity(), plan.periods, state.period_fingerprint))
    return replace(asked_of(plan), marks=tuple(marks))


def asked_of(plan: JobPlan) -> Likeness:
    """Without the marks, which need the source."""
    total = sum(part.weight for part in plan.asked)
    parts = [(part.identity, part.weight / total) for part in plan.asked]
    return Likeness((), _digest(parts, _date_bounds(plan, plan.reads)), plan.period is None, tuple(_asks(plan)))


def turn_of(plan: JobPlan) -> str:
    """Equal for requests of the same measurements, which wait for each other so that only one pays."""
    return _digest(
        plan.spec.scope, plan.requested, plan.periods, sorted({ask.measure for ask in _asks(plan) if ask.weight})
    )


def text_of(plan: JobPlan, asked: TableAsked) -> str:
    return _digest(asked.text, _date_bounds(plan, asked.reads))


def _asks(plan: JobPlan) -> Iterator[Ask]:
    """The gate's count of units comes last, with no weight: it goes with any tables of the same people."""
    tables = {name: each for part in plan.asked if isinstance(part, Divisible) for name, each in part.asks.items()}
    others = [part for part in plan.asked if not isinstance(part, Divisible)]
    for name, each in tables.items():
        if name != UNIT_TOTAL:
            measure = _digest(each.measure, _date_bounds(plan, each.reads))
            yield Ask(name, text_of(plan, each), measure, each.weight, each.counts_units)
    if others:
        weight = sum((part.weight for part in others), Fraction(0))
        text = _digest(
            [(part.identity, part.weight / weight) for part in others], _date_bounds(plan, joint_reads(others))
        )
        yield Ask(OTHER_PARTS, text, text, weight)
    if UNIT_TOTAL in tables:
        counted = _digest(tables[UNIT_TOTAL].text, plan.periods)
        yield Ask(UNIT_TOTAL, counted, counted, Fraction(0))


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def _without_date_bounds(spec: DatasetSpec) -> DatasetSpec:
    """They move with the calendar. Those that bear on an answer are in `_date_bounds`."""

    def unbounded(column: ColumnSpec) -> ColumnSpec:
        return replace(column, facts=replace(column.facts, bounds=None)) if column.facts.kind in _STEPS else column

    tables = {
        name: table if table.public else replace(table, columns={n: unbounded(c) for n, c in table.columns.items()})
        for name, table in spec.tables.items()
    }
    return replace(spec, tables=tables)


def _date_bounds(plan: JobPlan, reads: Mapping[str, frozenset[str]]) -> list[object]:
    """The bounds of the dates that are read, less those that lie wholly outside the plan's periods."""
    found: list[object] = []
    for name, columns in sorted(reads.items()):
        table = plan.spec.tables[name]
        for column in (table.columns[each] for each in sorted(columns)):
            if column.facts.kind in _STEPS and column.facts.bounds:
                found += [name, column.name, _cutting_bounds(table, column, plan.periods or ())]
    return found


def _cutting_bounds(table: TableSpec, column: ColumnSpec, periods: tuple[date, ...]) -> list[object]:
    low, high = bounds = column.facts.bounds or (None, None)
    per = compile_setting(table.per, sql_table(table), table.place) if table.per and periods else None
    if per is None or per.columns != {column.name} or not (isinstance(low, date) and isinstance(high, date)):
        return list(bounds)
    step = _STEPS[column.facts.kind]
    ends = pl.Series([low, high], dtype=column.facts.dtype) + pl.Series([-step, step])
    before, after = pl.DataFrame({column.name: ends}).select(per.expr.cast(pl.Date)).to_series()
    return [
        None if before is None or before < periods[0] else low,
        None if after is None or after > periods[-1] else high,
    ]
