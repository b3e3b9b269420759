"""Regression in two stages, for `calibrate`: a public config, then a mechanism that takes a frame."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from plb_engine.accounting.cost import Cost
from plb_engine.dataset.loading import build_dataset
from plb_engine.errors import InputError
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.uncharged import uncharged_context
from plb_engine.ledger.scopes import scope_of
from plb_engine.models.part import ANSWER, ModelPart
from plb_engine.models.result import Model
from plb_engine.runs.noise_family import choose_family
from plb_engine.standalone.base import MechanismConfig, Standalone, Target
from plb_engine.standalone.rows import ALL_ROWS, ROW, OneTable, read_people


@dataclass(frozen=True, kw_only=True)
class RegressionConfig(MechanismConfig):
    """`columns` and `unit` are as in a dataset file. A unit is protected whole, however many rows it has."""

    enforces_people: ClassVar[bool] = True

    formula: str
    columns: Mapping[str, Mapping[str, Any]]
    unit: str
    family: str = "linear"

    def configure(self, target: Target) -> "TableRegression":
        if target.poisson_sampling_prob < 1:
            reason = "Regression does not sample people."
            raise InputError(reason, fix="Leave out poisson_sampling_prob.", code="bad-poisson-sampling-prob")
        table = {"name": ALL_ROWS.identity, "source": "unread", "unit": self.unit, "columns": self.columns}
        spec = build_dataset({**table, "budget": {"epsilon": target.useful_epsilon}})
        part = ModelPart.alone(spec, self.formula, self.family)
        return TableRegression(part, choose_family([part], target.epsilon, target.delta, scope_of(spec).limit)[0])


@dataclass(frozen=True, eq=False)
class TableRegression(Standalone[pl.DataFrame]):
    part: ModelPart
    charge: Cost

    @property
    def cost(self) -> Cost:
        return self.charge

    @property
    def unit(self) -> str:
        return self.part.table.unit or ROW

    def check(self, value: Any) -> pl.DataFrame:
        return read_people(value, self.unit, list(self.part.table.columns.values())).frame

    def run(self, value: pl.DataFrame, draws: Draws) -> Model:
        context = uncharged_context(OneTable(value), self.cost, draws)
        answer = self.part.run(context, context.remaining)[ANSWER]
        return Model(answer.table, self.privacy, answer.notes, answer.warnings, answer.details, None, False, None)
