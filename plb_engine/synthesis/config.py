"""Synthesis in two stages, for `calibrate`: a public config, then a mechanism that takes frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from plb_engine.dataset.loading import build_dataset
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.documents import Node
from plb_engine.errors import InputError
from plb_engine.kernel.context import Context
from plb_engine.runs.noise_family import log_error
from plb_engine.standalone.base import MechanismConfig, Target
from plb_engine.standalone.row_mechanisms import RowMechanism, Tables
from plb_engine.standalone.rows import ALL_ROWS, ROW, read_people, read_tables
from plb_engine.synthesis.model import from_json
from plb_engine.synthesis.part import ANSWER, SynthesisPart
from plb_engine.synthesis.result import Synthetic

_PLACE = "mechanism config"


@dataclass(frozen=True, kw_only=True)
class SynthesisConfig(MechanismConfig):
    """As a dataset file with no `source`. A person's rows in the first table share `group_size` rows' weight."""

    enforces_people: ClassVar[bool] = True

    columns: Mapping[str, Mapping[str, Any]]
    unit: str
    mechanism: str = "aim"
    workload: Sequence[Sequence[str] | Mapping[str, Any]] | None = None
    constraints: Sequence[str] = ()
    name: str = ALL_ROWS.identity
    tables: Mapping[str, Mapping[str, Any]] | None = None
    order_by: str | None = None
    max_rounds: int | None = None
    max_model_cells: int | None = None

    def configure(self, target: Target) -> "TableSynthesis":
        unread = {"source": "unread"}
        table = {"name": self.name, **unread, "unit": self.unit, "columns": self.columns, **self._given("order_by")}
        limits = {"budget": {"epsilon": target.useful_epsilon}, "contribution": {"max_rows": target.group_size}}
        tables: object = self.tables or {}
        if isinstance(tables, Mapping):
            tables = {name: {**each, **unread} if isinstance(each, Mapping) else each for name, each in tables.items()}
        spec = build_dataset({**table, **limits, "constraints": self.constraints, "tables": tables})
        if any(table.per for table in spec.tables.values()):
            fix = "Give `unit` as the column that names a person. For a budget in each period, use a Dataset."
            raise InputError("A mechanism protects whole people, so `unit` takes no `per`.", place=_PLACE, fix=fix)
        settings = self._given("mechanism", "workload", "max_rounds", "max_model_cells")
        part = SynthesisPart.from_settings(spec, Node.of(settings, _PLACE), one_period=False)
        has_threshold = any(step.has_threshold for step in part.steps)
        cost = target.on_sample.quietest_cost(partial(log_error, [part]), has_threshold=has_threshold)
        return TableSynthesis(target, cost, spec, part)

    def _given(self, *names: str) -> dict[str, object]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


@dataclass(frozen=True, eq=False)
class TableSynthesis(RowMechanism):
    spec: DatasetSpec
    part: SynthesisPart

    @property
    def unit(self) -> str:
        return self.spec.main.unit or ROW

    def check(self, value: Any) -> Tables:
        private = {name: table for name, table in self.spec.tables.items() if not table.public}
        if len(private) > 1 or isinstance(value, Mapping):
            return read_tables(value, private)
        return {self.spec.main.name: read_people(value, self.unit, list(self.spec.main.columns.values())).frame}

    def release(self, context: Context) -> Synthetic:
        answer = self.part.run(context, context.remaining)[ANSWER]
        return Synthetic(from_json(answer.table.item()), self.privacy, answer.notes, answer.warnings)
