"""A regression as a part of a job. Its answer is the table of coefficients, with all that a prediction needs."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from plb_engine.accounting.spend import Family, Spend
from plb_engine.dataset.expressions import sql_table
from plb_engine.dataset.spec import DatasetSpec, TableSpec
from plb_engine.documents import Node
from plb_engine.errors import InputError
from plb_engine.execution.design import Design
from plb_engine.execution.families import table_rows
from plb_engine.execution.footprint import Footprint
from plb_engine.kernel.context import Context
from plb_engine.models.fitting import Fitted, fit
from plb_engine.models.recipe import recipe_of
from plb_engine.models.terms import ModelFamily, Terms
from plb_engine.runs.parts import Answer, Step
from plb_sql.query import Rows

ANSWER = "model"
"""The name of a lone model's answer, and the key of any model's recipe among its details."""
_MOST_WEIGHT = 10**6
_NAMES_SHOWN, _DIGITS = 5, 9
_READING = (
    "The intervals are for the population's coefficients. They allow for noise, clipping and sampling, clustered by "
    "unit, but not for a handful of extreme units, whom no private method can see. Values are clamped to their "
    "bounds, and rows with a missing or undeclared value are left out."
)


@dataclass(frozen=True, eq=False)
class ModelPart:
    name: str
    table: TableSpec
    terms: Terms
    weight: Fraction = Fraction(1)

    @classmethod
    def from_settings(cls, spec: DatasetSpec, name: str, node: Node) -> Self:
        """Read `formula`, and the optional `family`, `table` and `weight`."""
        keys = node.mapping(("family", "table", "weight"), required=("formula",))
        family = keys["family"].choice([each.value for each in ModelFamily]) if "family" in keys else "linear"
        weight = keys["weight"].fraction() if "weight" in keys else Fraction(1)
        if not Fraction(1, _MOST_WEIGHT) <= weight <= _MOST_WEIGHT:
            raise keys["weight"].must_be("from 1e-6 to 1e6")
        private = [each.name for each in spec.tables.values() if not each.public]
        table = spec.tables[keys["table"].choice(private)] if "table" in keys else spec.main
        try:
            return cls(
                name, table, Terms.compile(keys["formula"].text(), ModelFamily(family), sql_table(table)), weight
            )
        except InputError as error:
            error.place = error.place or keys["formula"].place
            raise

    @classmethod
    def alone(cls, spec: DatasetSpec, formula: str, family: str, table: str | None = None) -> Self:
        settings = {"formula": formula, "family": family, "table": spec.name if table is None else table}
        return cls.from_settings(spec, ANSWER, Node.of(settings, "model"))

    @property
    def identity(self) -> str:
        terms, labels = self.terms, [each.label for each in self.terms.variables]
        return json.dumps([ANSWER, self.name, self.table.name, terms.family, labels, terms.names, sorted(terms.reads)])

    @property
    def measured_rows(self) -> list[Rows]:
        return [self._design.rows]

    @property
    def steps(self) -> Sequence[Step]:
        size = len(self.terms.names)

        def error(spend: Spend) -> float:
            """Laplace noise pays for L1 lengths, and in full for each of about ten steps."""
            return spend.multiplier * (math.sqrt(10 * size) if spend.family is Family.LAPLACE else 1)

        footprint = Footprint(working=200 * size**2, totals=16 * size**2, growth=2)
        return [Step(f"fit {self.name} ({self.terms.family})", Fraction(1), error, footprint=footprint)]

    def run(self, context: Context, spend: Spend) -> dict[str, Answer]:
        # Each partition has a thread already. With threads of its own for each, BLAS takes many times as long.
        with threadpool_limits(1, user_api="blas"):
            return {self.name: self._answer(fit(context, self._design, self.terms, spend))}

    @cached_property
    def _design(self) -> Design:
        table, terms = self.table, self.terms
        rows = table_rows(table.name, terms.reads, table.max_rows if table.has_people else 1)
        columns = [(), *terms.products[terms.has_intercept :], ((0, None),), ((1, None),)]
        return Design(rows, [each.expr for each in terms.variables], columns)

    def _answer(self, fitted: Fitted) -> Answer:
        terms, scaling, (estimates, lows, highs, is_unsettled) = self.terms, fitted.scaling, fitted.coefficients
        warnings = []
        if is_unsettled.any():
            names = [name for name, own in zip(terms.names, is_unsettled, strict=True) if own]
            more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
            warnings.append(
                f"The data does not settle {', '.join(names[:_NAMES_SHOWN])}{more}: such terms are collinear, "
                "separate the outcomes, or rest on too few units for this budget. Their intervals only say so."
            )
        if scaling.unscaled:
            labels = ", ".join(terms.variables[at].label for at in scaling.unscaled)
            warnings.append(
                f"There were too few values to find the size of {labels}, so no interval has ends. Declare bounds."
            )
            lows = highs = np.full(len(lows), np.nan)
        table = pl.DataFrame({"term": terms.names, "estimate": estimates, "estimate_low": lows, "estimate_high": highs})
        shares = scaling.shares[int(not terms.has_intercept) : -2]
        details = {
            "keys": ["term"],
            "bounding": [],
            "people": round(scaling.people),
            "method": fitted.method,
            "steps": fitted.steps,
            ANSWER: recipe_of(terms, self.table),
        }
        units = pl.Series("units", np.round(shares * scaling.people))
        return Answer(
            table.fill_nan(None).with_columns(pl.col(pl.Float64).round_sig_figs(_DIGITS)),
            [*terms.notes, _READING],
            warnings,
            details,
            units,
        )
