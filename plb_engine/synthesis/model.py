"""A fitted model of one or more tables, and its JSON form. It holds public facts and noisy values only."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Any

import numpy as np

from plb_engine.dataset.expressions import compile_setting
from plb_engine.synthesis.binning import Column
from plb_engine.synthesis.cells import Labels, Ranges
from plb_engine.synthesis.constraints import Constraints
from plb_engine.synthesis.estimation import GraphicalModel, NoisyMarginal
from plb_sql.facts import Facts, Kind, Table, Value

Json = dict[str, Any]
_RANGE_KEYS = ("starts", "high", "decimals")


@dataclass(frozen=True, eq=False)
class TableModel:
    """The graph's columns are `columns`, then `counts`, then all of the first model's if `has_parent`."""

    constraints: Constraints
    columns: Mapping[str, Column]
    counts: Mapping[str, Column]
    """For each table, how many of its rows a person has."""
    graph: GraphicalModel
    measurements: Sequence[NoisyMarginal]
    steady: Sequence[str]
    """The columns that have one value in all of a person's rows."""
    rows: int
    """The noisy number of real rows."""
    has_parent: bool
    is_written: bool

    @property
    def modelled(self) -> list[Column]:
        return [*self.columns.values(), *self.counts.values()]

    @property
    def table(self) -> Table:
        return self.constraints.table

    @cached_property
    def period(self) -> Value | None:
        """A row's period, if the unit has one and the modelled columns decide it."""
        value = compile_setting(self.table.per, self.table, "per") if self.table.per else None
        return value if value and set(value.columns) <= set(self.columns) else None


def to_json(models: Sequence[TableModel]) -> str:
    return json.dumps(list(map(_model_json, models)), allow_nan=False, default=str)


def from_json(text: str) -> list[TableModel]:
    return list(map(_model, json.loads(text)))


def _model_json(model: TableModel) -> Json:
    table = model.table
    return {
        "name": table.name,
        "unit": table.unit,
        "per": table.per,
        "declared": {name: _facts_json(facts) for name, facts in table.columns.items()},
        "slices": dict(table.slices),
        "constraints": model.constraints.sqls,
        "columns": {name: _column_json(column) for name, column in model.columns.items()},
        "counts": {name: _column_json(column) for name, column in model.counts.items()},
        "sizes": model.graph.sizes,
        "potentials": [[clique, values.tolist()] for clique, values in model.graph.potentials.items()],
        "measurements": [[m.clique, m.counts.tolist(), m.deviations.tolist()] for m in model.measurements],
        "steady": model.steady,
        "rows": model.rows,
        "has_parent": model.has_parent,
        "is_written": model.is_written,
    }


def _model(saved: Json) -> TableModel:
    declared = {name: _facts(facts) for name, facts in saved["declared"].items()}
    table = Table(saved["name"], declared, saved["slices"], saved["unit"], per=saved["per"])
    return TableModel(
        Constraints(table, saved["constraints"]),
        {name: _column(column, declared[name]) for name, column in saved["columns"].items()},
        {name: _column(column, Facts(Kind.INT)) for name, column in saved["counts"].items()},
        GraphicalModel(saved["sizes"], {tuple(clique): np.array(values) for clique, values in saved["potentials"]}),
        [NoisyMarginal(tuple(clique), *map(np.array, arrays)) for clique, *arrays in saved["measurements"]],
        saved["steady"],
        saved["rows"],
        saved["has_parent"],
        saved["is_written"],
    )


def _column_json(column: Column) -> Json:
    cells = column.cells
    where = {name: getattr(cells, name) for name in (["keys"] if isinstance(cells, Labels) else _RANGE_KEYS)}
    return {**where, "bins": column.bins.tolist(), "counts": column.counts.tolist()}


def _column(saved: Json, facts: Facts) -> Column:
    cells = Labels(facts, saved["keys"]) if "keys" in saved else Ranges(facts, *(saved[key] for key in _RANGE_KEYS))
    return Column(cells, np.array(saved["bins"]), np.array(saved["counts"]))


def _facts_json(facts: Facts) -> Json:
    return {"kind": facts.kind, "bounds": facts.bounds, "values": facts.values}


def _facts(saved: Json) -> Facts:
    kind, bounds = Kind(saved["kind"]), saved["bounds"]
    if bounds and kind in (Kind.DATE, Kind.TIMESTAMP):
        bounds = map((date if kind is Kind.DATE else datetime).fromisoformat, bounds)
    return Facts(kind, bounds and tuple(bounds), saved["values"] and tuple(saved["values"]))
