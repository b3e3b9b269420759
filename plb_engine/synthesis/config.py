"""Synthesis in two stages, for `calibrate`: a public config, then a mechanism that takes a frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from plb_engine.accounting.cost import Cost
from plb_engine.dataset.loading import build_dataset
from plb_engine.documents import Node
from plb_engine.errors import InputError
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.uncharged import uncharged_context
from plb_engine.ledger.scopes import scope_of
from plb_engine.runs.noise_family import choose_family
from plb_engine.runs.plan import JobPlan
from plb_engine.standalone.base import MechanismConfig, Standalone, Target
from plb_engine.standalone.rows import ALL_ROWS, ROW, OneTable, read_people
from plb_engine.synthesis.model import from_json
from plb_engine.synthesis.part import ANSWER, SynthesisPart
from plb_engine.synthesis.result import Synthetic


@dataclass(frozen=True, kw_only=True)
class SynthesisConfig(MechanismConfig):
    """`columns`, `unit` and `constraints` are as in a dataset file. A person's rows share `group_size` rows' weight."""

    enforces_people: ClassVar[bool] = True

    columns: Mapping[str, Mapping[str, Any]]
    unit: str
    mechanism: str = "aim"
    workload: Sequence[Sequence[str]] | None = None
    constraints: Sequence[str] = ()

    def configure(self, target: Target) -> "TableSynthesis":
        if target.poisson_sampling_prob < 1:
            reason = "Synthesis does not sample people."
            raise InputError(reason, fix="Leave out poisson_sampling_prob.", code="bad-poisson-sampling-prob")
        table = {"name": ALL_ROWS.identity, "source": "unread", "unit": self.unit, "columns": self.columns}
        limits = {"budget": {"epsilon": target.useful_epsilon}, "contribution": {"max_rows": target.group_size}}
        spec = build_dataset({**table, **limits, "constraints": self.constraints})
        settings = {"mechanism": self.mechanism, **({} if self.workload is None else {"workload": self.workload})}
        part = SynthesisPart.from_settings(spec, Node.of(settings, "mechanism config"), one_period=False)
        if not target.delta and any(step.has_threshold for step in part.steps):
            raise InputError("Open text needs a delta above 0.", fix="Give one, or declare `values`.", code="bad-delta")
        cost, probe = choose_family([part], target.epsilon, target.delta, scope_of(spec).limit)
        return TableSynthesis(JobPlan(spec, [part], cost, (target.epsilon, target.delta), probe=probe))


@dataclass(frozen=True, eq=False)
class TableSynthesis(Standalone[pl.DataFrame]):
    plan: JobPlan

    @property
    def cost(self) -> Cost:
        return self.plan.cost

    @property
    def unit(self) -> str:
        return self.plan.spec.main.unit or ROW

    def check(self, value: Any) -> pl.DataFrame:
        return read_people(value, self.unit, list(self.plan.spec.main.columns.values())).frame

    def run(self, value: pl.DataFrame, draws: Draws) -> Synthetic:
        answer = self.plan.run(uncharged_context(OneTable(value), self.cost, draws))[ANSWER]
        return Synthetic(from_json(answer.table.item()), self.privacy, answer.notes, answer.warnings)
