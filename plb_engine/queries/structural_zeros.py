"""Cells that a job says cannot occur: rows in them are left out, and a noisy count says whether there were any."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from plb_engine.dataset.expressions import quoted
from plb_engine.documents import Node
from plb_engine.execution.grid import Flags
from plb_engine.queries.estimates import Estimate
from plb_engine.runs.parts import Answer
from plb_sql.compiler import compile_expression
from plb_sql.errors import SqlError
from plb_sql.facts import Kind, Table
from plb_sql.query import Aggregate, Function

WARNING = "Rows that `structural_zeros` rules out were found, and left out"
_ADDITIVE = (Function.COUNT, Function.COUNT_UNITS, Function.COUNT_DISTINCT, Function.SUM)
_MOST_RULES = 100
_CLEAR = 2.5
"""Radii of its interval from which a noisy count is believed."""


def read_structural_zeros(node: Node) -> list[str]:
    rules = [] if node.is_null else node.items() if node.is_list else [node]
    if len(rules) > _MOST_RULES:
        raise node.error(f"There are more than {_MOST_RULES} structural zeros.", "Join some with OR or IN.")
    return [rule.text() for rule in rules]


def with_structural_zeros(tables: Mapping[str, Table], rules: Sequence[str]) -> dict[str, Table]:
    """A rule holds for each private table that has its columns."""
    ruled = dict(tables)
    for rule in rules:
        errors = []
        private = [name for name, table in tables.items() if table.public_rows is None]
        for name in private:
            try:
                if compile_expression(rule, tables[name], origin="structural_zeros").facts.kind is not Kind.BOOL:
                    raise SqlError("A structural zero must be a condition.", fix="Write it as age < 15 AND married.")
                ruled[name] = replace(ruled[name], zeros=(*ruled[name].zeros, rule))
            except SqlError as error:
                errors.append(error)
        if len(errors) == len(private):
            raise errors[0]
    return ruled


def check_sql(table: Table) -> str:
    """Counts the units that have such a row."""
    counted = "*" if table.unit is None else f"DISTINCT {quoted(table.unit)}"
    rules = " OR ".join(f"({rule}\n)" for rule in table.zeros)
    return f"SELECT COUNT({counted}) AS units FROM {quoted(table.name)} WHERE {rules}"


def warning(table: str, check: Answer) -> str | None:
    units, _, high = check.table.row(0)
    return f"{WARNING}: about {units:,} units of {table} have some." if units > _CLEAR * max(high - units, 0) else None


def emptied(aggregate: Aggregate, estimate: Estimate, zeros: Flags) -> Estimate:
    """In these cells, counts and sums are exactly 0, and all else is NULL."""
    empty = 0.0 if aggregate.function in _ADDITIVE else np.nan
    unadjusted = estimate.unadjusted and emptied(aggregate, estimate.unadjusted, zeros)
    return replace(estimate.through(lambda values: np.where(zeros, empty, values)), unadjusted=unadjusted)
