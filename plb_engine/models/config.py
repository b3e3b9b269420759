"""Regression in two stages, for `calibrate`: a public config, then a mechanism that takes a frame."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from plb_engine.dataset.loading import build_dataset
from plb_engine.kernel.context import Context
from plb_engine.models.part import ANSWER, ModelPart
from plb_engine.models.result import Model
from plb_engine.runs.noise_family import log_error
from plb_engine.standalone.base import MechanismConfig, Target
from plb_engine.standalone.row_mechanisms import RowMechanism, Tables
from plb_engine.standalone.rows import ALL_ROWS, ROW, read_people


@dataclass(frozen=True, kw_only=True)
class RegressionConfig(MechanismConfig):
    """`columns` and `unit` are as in a dataset file. A unit is protected whole, however many rows it has."""

    enforces_people: ClassVar[bool] = True

    formula: str
    columns: Mapping[str, Mapping[str, Any]]
    unit: str
    family: str = "linear"

    def configure(self, target: Target) -> "TableRegression":
        table: dict[str, object] = {
            "name": ALL_ROWS.identity,
            "source": "unread",
            "unit": self.unit,
            "columns": self.columns,
        }
        if self.unit == ROW:  # Rows cannot be told to belong together, so a larger group is refused.
            table["contribution"] = {"max_rows": target.group_size}
        spec = build_dataset({**table, "budget": {"epsilon": target.useful_epsilon}})
        part = ModelPart.alone(spec, self.formula, self.family)
        return TableRegression(target, target.on_sample.quietest_cost(partial(log_error, [part])), part)


@dataclass(frozen=True, eq=False)
class TableRegression(RowMechanism):
    part: ModelPart

    @property
    def unit(self) -> str:
        return self.part.table.unit or ROW

    def check(self, value: Any) -> Tables:
        return {ALL_ROWS.identity: read_people(value, self.unit, list(self.part.table.columns.values())).frame}

    def release(self, context: Context) -> Model:
        answer = self.part.run(context, context.remaining)[ANSWER]
        return Model(answer.table, self.privacy, answer.notes, answer.warnings, answer.details, None, False, None)
