"""A fitted model of one or more tables, and its JSON form. It holds public facts and noisy values only."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from datetime import date, datetime
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from plb_engine.dataset.expressions import compile_setting, field_name
from plb_engine.dataset.spec import Via
from plb_engine.execution.grid import Floats
from plb_engine.synthesis.binning import Column, GraphColumn
from plb_engine.synthesis.cells import Labels, Ranges, is_moment
from plb_engine.synthesis.constraints import Constraints
from plb_engine.synthesis.estimation import GraphicalModel, NoisyMarginal
from plb_engine.synthesis.history import LaterRows, Recall, Summary, Timeline, Timing, corrected, recalled, trace_of
from plb_engine.synthesis.offsets import Offset, offset_value
from plb_engine.synthesis.raked_model import completed
from plb_sql.facts import Facts, Kind, Table, Value

Json = dict[str, Any]
_RANGE_KEYS = ("starts", "high", "decimals")
_WHOLE = Facts(Kind.INT)
_ADDED_LATER: Json = {"via": None, "keys": [], "order": None, "offsets": {}, "summaries": [], "chain": None}
"""What a model from version 0.1.0 does not state."""


@dataclass(frozen=True, eq=False)
class TableModel:
    """The graph is over `variables`. With a `chain`, it is of each sequence's first row alone."""

    constraints: Constraints
    columns: Mapping[str, Column]
    counts: Mapping[str, Column]
    """For each table, how many of its rows belong to one row of this."""
    steady: Sequence[str]
    """The columns that have one value in all of a person's rows."""
    rows: int
    """The noisy number of real rows."""
    parent: "TableModel | None"
    is_written: bool
    via: Via | None = None
    keys: Sequence[str] = ()
    """The columns that other tables refer to."""
    order: str | None = None
    offsets: Mapping[str, Offset] = field(default_factory=dict)
    summaries: Sequence[Summary] = ()
    graph: GraphicalModel = field(default_factory=lambda: GraphicalModel([], {}))
    measurements: Sequence[NoisyMarginal] = ()
    chain: LaterRows | None = None
    corrections: Floats | None = None

    @cached_property
    def corrected_graph(self) -> GraphicalModel:
        return corrected(self.graph, self.corrections)

    @cached_property
    def inherited(self) -> list[GraphColumn]:
        """What its children are given: its columns as they are, its counts, and what it was given by its parent."""
        name = self.table.name
        own = [GraphColumn(each, pl.col(field_name(name, each)), column) for each, column in self.columns.items()]
        own += [GraphColumn(f"rows in {t}", pl.col(field_name(t, None)), column) for t, column in self.counts.items()]
        if self.parent is None:
            return own
        named = len(self.parent.columns) + len(self.parent.counts)
        return own + [
            each._replace(label=f"{self.parent.table.name}.{each.label}") if at < named else each
            for at, each in enumerate(self.parent.inherited)
        ]

    @cached_property
    def variables(self) -> list[GraphColumn]:
        """`inherited`, with offsets in place of their columns, and then the summaries."""
        variables = list(self.inherited)
        for name, offset in self.offsets.items():
            label, value, own = variables[at := self.position(name)]
            value = value if offset.anchor is None else offset_value(value, offset.anchor, own)
            variables[at] = GraphColumn(label, value, offset.column)
        return variables + [
            GraphColumn(f"usual {table}.{name}", pl.col(field_name(table, name)), column)
            for table, name, column in self.summaries
        ]

    @cached_property
    def timeline(self) -> Timeline | None:
        if self.order is None or not isinstance(self.columns[self.order].cells, Ranges):
            return None
        return Timeline(field_name(self.table.name, self.order), self.columns[self.order])

    def later_variables(self, timing: Timing | None, recalls: Sequence[Recall] = ()) -> list[GraphColumn]:
        variables = list(self.variables)
        if self.order and self.timeline and timing:
            variables[self.position(self.order)] = self.inherited[self.position(self.order)]
            variables += [
                GraphColumn("gap", self.timeline.gap, timing.gap),
                GraphColumn("pace", self.timeline.pace, timing.pace),
            ]
        return variables + recalled(recalls, variables)

    @property
    def summarised(self) -> list[pl.Expr]:
        """For its siblings, aggregates under its columns' field names: the first of a date, or a summary."""
        return [
            (each.value.min() if is_moment(each.column.cells.facts) else trace_of(each).overall).alias(
                field_name(self.table.name, each.label)
            )
            for each in self.inherited[: len(self.columns)]
        ]

    @property
    def shared(self) -> list[str]:
        """The columns whose bins a person's other rows take from one of them."""
        names = {*self.steady, *(self.period.columns if self.period else ())}
        return [name for name in self.columns if name in names and not (self.timeline and name == self.order)]

    @cached_property
    def drawn_in_later_rows(self) -> set[int]:
        """The variables that are drawn once a row has its place in the order."""
        settled = [*self.shared, *([self.order] if self.order and self.timeline else [])]
        return set(range(len(self.columns) + len(self.counts))) - set(map(self.position, settled))

    @property
    def ids(self) -> list[str]:
        """The columns that get fresh numbers."""
        return list(dict.fromkeys(filter(None, [self.table.unit, *self.keys, self.via.column if self.via else None])))

    def position(self, name: str) -> int:
        return list(self.columns).index(name)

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
    models: list[TableModel] = []
    for saved in json.loads(text):
        models.append(_model(saved, models))
    return models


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
        **_fit_json(model.graph, model.measurements),
        "steady": model.steady,
        "rows": model.rows,
        "has_parent": model.parent is not None,
        "is_written": model.is_written,
        "via": model.via and astuple(model.via),
        "keys": model.keys,
        "order": model.order,
        "offsets": {name: [each.anchor, _column_json(each.column)] for name, each in model.offsets.items()},
        "summaries": [[table, name, _column_json(column)] for table, name, column in model.summaries],
        "corrections": _listed(model.corrections),
        "chain": model.chain and _chain_json(model.chain),
    }


def _model(saved: Json, earlier: Sequence[TableModel]) -> TableModel:
    saved = _ADDED_LATER | saved
    declared = {name: _facts(facts) for name, facts in saved["declared"].items()}
    table = Table(saved["name"], declared, saved["slices"], saved["unit"], per=saved["per"])
    via, parent, order = (
        saved["via"] and Via(*saved["via"]),
        earlier[0] if saved["has_parent"] else None,
        saved["order"],
    )
    if via:
        parent = next(each for each in earlier if each.is_written and each.table.name == via.table)
    ancestors = [*parent.constraints.ancestors, parent.table] if parent and parent.is_written else []
    return TableModel(
        Constraints(table, saved["constraints"], ancestors),
        {name: _column(column, declared[name]) for name, column in saved["columns"].items()},
        {name: _column(column) for name, column in saved["counts"].items()},
        saved["steady"],
        saved["rows"],
        parent,
        saved["is_written"],
        via,
        saved["keys"],
        order,
        {
            name: Offset(anchor, _column(column, _WHOLE if anchor else declared[name]))
            for name, (anchor, column) in saved["offsets"].items()
        },
        [Summary(table, name, _column(column)) for table, name, column in saved["summaries"]],
        *_fit(saved),
        saved["chain"] and _chain(saved["chain"], order and declared[order]),
        _corrections(saved),
    )


def _chain_json(chain: LaterRows) -> Json:
    return {
        "timing": chain.timing and [*map(_column_json, chain.timing[:2]), chain.timing.lasting],
        "stretches": chain.stretches.tolist(),
        "corrections": _listed(chain.corrections),
        "drifted": [[at, shares.tolist()] for at, shares in chain.drifted.items()],
        "recalls": [[at, is_usual, _column_json(column)] for at, is_usual, column in chain.recalls],
        **_fit_json(chain.graph, chain.measurements),
    }


def _chain(saved: Json, order: Facts) -> LaterRows:
    timing = None
    if saved["timing"]:
        gap, pace, lasting = saved["timing"]
        timing = Timing(_column(gap, Facts(Kind.FLOAT) if order.kind is Kind.FLOAT else _WHOLE), _column(pace), lasting)
    recalls = [Recall(at, is_usual, _column(column)) for at, is_usual, column in saved["recalls"]]
    drifted = {at: np.array(shares) for at, shares in saved.get("drifted", ())}
    return LaterRows(timing, recalls, *_fit(saved), np.array(saved["stretches"]), _corrections(saved), drifted)


def _listed(corrections: Floats | None) -> list[float] | None:
    return None if corrections is None else corrections.tolist()


def _corrections(saved: Json) -> Floats | None:
    return np.array(saved["corrections"]) if saved.get("corrections") else None


def _fit_json(graph: GraphicalModel, measurements: Sequence[NoisyMarginal]) -> Json:
    return {
        "sizes": graph.sizes,
        "potentials": [[clique, values.tolist()] for clique, values in graph.potentials.items()],
        "measurements": [[m.clique, m.counts.tolist(), m.deviations.tolist()] for m in measurements],
    }


def _fit(saved: Json) -> tuple[GraphicalModel, list[NoisyMarginal]]:
    graph = GraphicalModel(saved["sizes"], {tuple(clique): np.array(values) for clique, values in saved["potentials"]})
    measurements = [NoisyMarginal(tuple(clique), *map(np.array, arrays)) for clique, *arrays in saved["measurements"]]
    return completed(graph, measurements), measurements


def _column_json(column: Column) -> Json:
    cells = column.cells
    where = {name: getattr(cells, name) for name in (["keys"] if isinstance(cells, Labels) else _RANGE_KEYS)}
    return {**where, "bins": column.bins.tolist(), "counts": column.counts.tolist()}


def _column(saved: Json, facts: Facts = _WHOLE) -> Column:
    cells = Labels(facts, saved["keys"]) if "keys" in saved else Ranges(facts, *(saved[key] for key in _RANGE_KEYS))
    return Column(cells, np.array(saved["bins"]), np.array(saved["counts"]))


def _facts_json(facts: Facts) -> Json:
    return {"kind": facts.kind, "bounds": facts.bounds, "values": facts.values}


def _facts(saved: Json) -> Facts:
    kind, bounds = Kind(saved["kind"]), saved["bounds"]
    if bounds and kind in (Kind.DATE, Kind.TIMESTAMP):
        bounds = map((date if kind is Kind.DATE else datetime).fromisoformat, bounds)
    return Facts(kind, bounds and tuple(bounds), saved["values"] and tuple(saved["values"]))
