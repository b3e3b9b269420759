"""How a model makes its terms from a frame, as plain JSON. All of it is from the formula and the dataset file."""

from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from plb_engine.dataset.expressions import compile_setting, sql_table
from plb_engine.dataset.spec import ColumnSpec, TableSpec
from plb_engine.execution.design import products
from plb_engine.execution.grid import Floats
from plb_engine.models.fitting import mean_of
from plb_engine.models.terms import ModelFamily, Terms
from plb_engine.standalone.rows import ROW, declared, read_people
from plb_sql.facts import Kind, Table

_CELLS_A_BATCH = 1 << 22


def recipe_of(terms: Terms, table: TableSpec) -> dict[str, Any]:
    """Only the columns that the model reads are named."""
    uses = {name: compile_setting(sql, sql_table(table), table.place).columns for name, sql in table.slices.items()}
    return {
        "formula": terms.formula,
        "family": terms.family.value,
        "table": table.name,
        "columns": {name: _settings(each) for name, each in table.columns.items() if name in terms.reads},
        "slices": {name: sql for name, sql in table.slices.items() if uses[name] <= terms.reads},
    }


def _settings(column: ColumnSpec) -> dict[str, Any]:
    facts = column.facts
    bounds = [str(end) if isinstance(end, date) else end for end in facts.bounds or ()]
    kind = {"values": list(facts.values or ())} if facts.kind is Kind.CATEGORY else {"type": facts.kind.value}
    stored = list(dict.fromkeys([column.name, *column.stored_as])) if column.stored_as else None
    optional = {"bounds": bounds, "missing": list(column.missing), "format": column.format, "from": stored}
    return {**kind, **{key: value for key, value in optional.items() if value}}


class Predictor:
    """Cleans a frame as the dataset's rows were cleaned."""

    def __init__(self, recipe: Mapping[str, Any]) -> None:
        self._columns = {name: declared(name, settings) for name, settings in recipe["columns"].items()}
        table = Table(recipe["table"], {name: each.facts for name, each in self._columns.items()}, recipe["slices"])
        self.terms = Terms.compile(recipe["formula"], ModelFamily(recipe["family"]), table)

    def predict(self, frame: object, coefficients: Floats) -> pl.Series:
        inputs = self.terms.variables[1:]
        reads = {name for each in inputs for name in each.reads}
        rows = read_people(frame, ROW, [each for name, each in self._columns.items() if name in reads])
        values = rows.evaluate(pl.lit(0.0), *(each.expr for each in inputs))
        columns, weights = [*self.terms.products, ((1, None),)], np.append(coefficients, 1)
        predictors = [
            weights @ products([each.fill_null(0).to_numpy() for each in batch], columns)
            for batch in values.iter_slices(_CELLS_A_BATCH // len(columns))
        ]
        means = pl.Series(mean_of(self.terms.family, np.concatenate([np.empty(0), *predictors])))
        is_complete = pl.all_horizontal(pl.all().is_not_null())
        return values.select(prediction=pl.when(is_complete).then(means)).to_series()
