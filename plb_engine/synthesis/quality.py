"""How well a model fits its noisy measurements. This uses released values only, so it is safe to share."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from plb_engine.synthesis.binning import GraphColumn
from plb_engine.synthesis.estimation import GraphicalModel, NoisyMarginal
from plb_engine.synthesis.model import TableModel
from plb_sql.facts import OOD, Kind

_SCHEMA = {"table": str, "columns": str, "cells": int, "distance": float, "noise": float}
_WORTH_A_WARNING = 0.05


def quality_table(models: Sequence[TableModel]) -> pl.DataFrame:
    """For each measurement: its total variation distance from the model, and what its noise alone would give."""
    rows: list[tuple[str, str, int, float, float]] = []
    for model in models:
        rows += _fits(model, model.variables, model.graph, model.measurements, " (first rows)" * bool(model.chain))
        if chain := model.chain:
            rows += _fits(model, model.later_variables(chain.timing, chain.recalls), chain.graph, chain.measurements)
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def model_warnings(models: Sequence[TableModel]) -> Iterator[str]:
    for model in models:
        table = model.table.name
        for name, column in model.columns.items():
            share = column.counts[-2] / column.counts.sum()
            if column.cells.facts.kind is Kind.TEXT and share >= _WORTH_A_WARNING:
                yield f"About {share:.0%} of {table}.{name} has values too rare to show, and is written as {OOD}."
        if model.is_written and table in model.counts and model.counts[table].mean > 1 + _WORTH_A_WARNING:
            yield (
                f"People have several rows in {table}, but a parent table gets one synthetic row for each person. "
                "Make the table with one row for each person the first, or give this one an `order_by`."
            )


def _fits(
    model: TableModel,
    variables: Sequence[GraphColumn],
    graph: GraphicalModel,
    measurements: Sequence[NoisyMarginal],
    remark: str = "",
) -> Iterator[tuple[str, str, int, float, float]]:
    total = max(float(measurements[0].counts.sum()), 1)
    for each in measurements:
        distance = np.abs(graph.marginals[each.clique] - each.counts / total).sum() / 2
        noise = each.deviations.sum() / math.sqrt(2 * math.pi) / total
        columns = ", ".join(variables[at].label for at in each.clique) + remark
        yield model.table.name, columns, len(each.counts), round(distance, 4), round(noise, 4)
