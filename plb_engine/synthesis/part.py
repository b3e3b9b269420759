"""Synthesis as a part of a job. Its answer is the model, so rows can be drawn from a stored release for nothing."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Self

import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.documents import Node
from plb_engine.execution.grid import MAX_ROWS, ONE
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.contribution_bound import WeightBound
from plb_engine.mechanisms.key_selection import people_needed
from plb_engine.runs.parts import Answer, Step
from plb_engine.synthesis.cells import Ranges
from plb_engine.synthesis.files import file_stem, write_batches
from plb_engine.synthesis.generation import generate
from plb_engine.synthesis.layout import Stage, plan_stages
from plb_engine.synthesis.model import TableModel, from_json, to_json
from plb_engine.synthesis.quality import model_warnings, quality_table
from plb_engine.synthesis.synthesizers.aim import AIM, LIMITS, stated_limits
from plb_engine.synthesis.synthesizers.direct import Direct
from plb_engine.synthesis.synthesizers.independent import Independent
from plb_engine.synthesis.synthesizers.marginals import Synthesizer
from plb_engine.synthesis.synthesizers.mst import MST
from plb_engine.synthesis.synthesizers.tabular import Tabular
from plb_engine.synthesis.workload import check_model_size, with_workload
from plb_sql.facts import Facts, Kind
from plb_sql.query import Rows

ANSWER = "synth"
SYNTHESIZERS: Mapping[str, Synthesizer] = {"aim": AIM(), "mst": MST(), "direct": Direct(), "independent": Independent()}
_BOUNDS_PAST = 16
"""A person's rows are counted up to so many times the bound that was chosen for them."""
_MOST_COUNTED = 100_000
_MOST_WEIGHT = 10**6


@dataclass(frozen=True, eq=False)
class SynthesisPart:
    stages: Sequence[Stage]
    mechanism: str
    weight: Fraction
    rows: int | None
    suffix: str
    notes: Sequence[str]
    limits: Mapping[str, int]
    """Those of `aim` that were given."""

    @classmethod
    def from_settings(cls, spec: DatasetSpec, node: Node, *, one_period: bool) -> Self:
        """Read `mechanism`, `workload`, `rows`, `weight`, `format` and `aim`'s limits, which are all optional."""
        keys = {} if node.is_null else node.mapping(("mechanism", "workload", "rows", "weight", "format", *LIMITS))
        mechanism = keys["mechanism"].choice(SYNTHESIZERS) if "mechanism" in keys else "aim"
        weight = keys["weight"].fraction() if "weight" in keys else Fraction(1)
        if not Fraction(1, _MOST_WEIGHT) <= weight <= _MOST_WEIGHT:
            raise keys["weight"].must_be("from 1e-6 to 1e6")
        suffix = keys["format"].choice(("csv", "parquet")) if "format" in keys else "csv"
        rows = row_count(keys["rows"]) if "rows" in keys else None
        notes = ["Each synthetic id stands for one person in one period."] * bool(spec.main.per and not one_period)
        stages = _stages(spec, mechanism, node, keys.get("workload"))
        return cls(stages, mechanism, weight, rows, f".{suffix}", notes, stated_limits(keys, mechanism))

    @property
    def identity(self) -> str:
        weights = [weight for stage in self.stages for weight in stage.workload.values()]
        orders = {stage.table.name: stage.order for stage in self.stages if stage.is_order_stated}
        stated = filter(None, [orders, self.limits, weights * any(each != 1 for each in weights)])
        return json.dumps([ANSWER, self.mechanism, [list(stage.workload) for stage in self.stages], *stated])

    @property
    def measured_rows(self) -> list[Rows]:
        return [stage.rows for stage in self.stages]

    @property
    def tables(self) -> list[str]:
        return [stage.table.name for stage in self.stages if stage.is_written]

    @property
    def steps(self) -> Sequence[Step]:
        return [step for tabular, share in self._tabulars() for step in _steps(tabular, share, self.mechanism)]

    def run(self, context: Context, spend: Spend) -> dict[str, Answer]:
        """Claim: this costs `spend`. Why: the tables' shares of it add up to one, as do their shares of its delta."""
        tabulars = self._tabulars()
        thresholds = sum(len(tabular.open_columns) for tabular, _ in tabulars) or 1
        bounds = [
            tabular.bound(context, spend.share(share, of_delta=Fraction(len(tabular.open_columns), thresholds)))
            for tabular, share in tabulars
        ]
        counts = {
            stage.table.name: self._counts(stage, bound) for stage, bound in zip(self.stages, bounds, strict=True)
        }
        models: list[TableModel] = []
        warnings: list[str] = []
        for (tabular, _), bound in zip(tabulars, bounds, strict=True):
            model, own = tabular.run(context, bound, counts, models)
            models.append(model)
            warnings += own
        quality = quality_table(models).to_dicts()
        rows = {model.table.name: model.rows for model in models if model.is_written}
        details = {"mechanism": self.mechanism, "rows": rows, "quality": quality}
        warnings = list(dict.fromkeys([*warnings, *model_warnings(models)]))
        notes = [*self.notes] + [
            bound.loss.sentence(stage.table.name, [(bound.length / ONE, "rows")])
            for stage, bound in zip(self.stages, bounds, strict=True)
            if bound.loss.people is not None
        ]
        return {ANSWER: Answer(pl.DataFrame({"model": [to_json(models)]}), notes, warnings, details)}

    def _tabulars(self) -> list[tuple[Tabular, Fraction]]:
        total = sum(stage.weight for stage in self.stages)
        synthesizer = AIM(**self.limits) if self.limits else SYNTHESIZERS[self.mechanism]
        return [(Tabular(stage, synthesizer), stage.weight / total) for stage in self.stages]

    def _counts(self, stage: Stage, bound: WeightBound) -> Ranges:
        """The range of a parent row's rows in this table. Everyone has a row in the first."""
        most = min(stage.table.max_rows or bound.length * _BOUNDS_PAST // ONE, _MOST_COUNTED)
        member = stage.family.member
        if (member.via.column if member.via else stage.table.unit) in member.keys:
            most = 1  # The link to the parent is also a key, which no two rows share.
        return Ranges(Facts(Kind.INT), [int(stage.table.name == self.tables[0])], most)


def synthetic_paths(tables: Sequence[str], folder: Path, suffix: str) -> dict[str, Path]:
    """Where a job puts each table."""
    stems = {table: f"{ANSWER}_{file_stem(table)}" if len(tables) > 1 else ANSWER for table in tables}
    return {table: folder / (stem + suffix) for table, stem in stems.items()}


def write_rows(answers: Mapping[str, Answer], paths: Mapping[str, Path], rows: int | None) -> None:
    write_batches(paths, generate(from_json(answers[ANSWER].table.item()), rows))


def row_count(node: Node) -> int:
    if node.whole(minimum=0) > MAX_ROWS:
        raise node.must_be(f"at most {MAX_ROWS:,}")
    return node.whole()


def _stages(spec: DatasetSpec, mechanism: str, settings: Node, workload: Node | None) -> list[Stage]:
    stages = plan_stages(spec)
    if workload is None:
        if mechanism == "direct":
            raise settings.error(
                "`direct` needs a `workload`.", "List the marginals, as in [[age, sex], [age, income]]."
            )
        return stages
    if mechanism not in ("aim", "direct"):
        raise workload.error(f"`{mechanism}` takes no `workload`.", "Remove it, or use `aim` or `direct`.")
    stages = with_workload(stages, workload)
    for stage in stages if mechanism == "direct" else ():
        check_model_size(stage)
    return stages


def _steps(tabular: Tabular, share: Fraction, mechanism: str) -> Iterator[Step]:
    table, max_rows = tabular.stage.table.name, tabular.stage.rows.max_rows
    keys = {name: share * tabular.domain_shares[name] for name in tabular.open_columns}
    label = f"synthesise {table} ({mechanism})" if tabular.stage.is_written else f"count people's rows in {table}"
    yield Step(label, share - sum(keys.values()), lambda spend: tabular.typical(spend).multiplier)
    for name, own in keys.items():
        yield Step(f"choose keys of {name}", own, lambda spend: people_needed(spend, max_rows), True)
