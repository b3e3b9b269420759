"""A fitted model in Python: its coefficients, its guarantee and its predictions."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from plb_engine.accounting.filters import Balance
from plb_engine.accounting.report import FORMAL_DP, PrivacyReport
from plb_engine.execution.process import private_polars
from plb_engine.models.part import ANSWER, ModelPart
from plb_engine.models.recipe import Predictor
from plb_engine.output_files import check_table_path, check_writable
from plb_engine.runs.inputs import check_outputs
from plb_engine.runs.options import RunOptions
from plb_engine.runs.plan import JobPlan
from plb_engine.runs.releasing import after_release, release
from plb_engine.runs.result import Result, check_exportable
from plb_engine.runs.saved_models import load_model, save_model

FORMAT = "plb-regression-model/v1"
_DIGITS_SHOWN = 4
_SCHEMA = pl.Schema({"term": pl.String()} | dict.fromkeys(["estimate", "estimate_low", "estimate_high"], pl.Float64()))


@dataclass(frozen=True, eq=False, repr=False)
class Model(Result):
    """The coefficients and any number of predictions are all covered by `privacy`."""

    balance: Balance | None  # type: ignore[assignment]
    """None for a model that was loaded from a file or made by a calibrated mechanism."""

    @private_polars
    def predict(self, frame: object) -> pl.Series:
        """The mean for each row of a Polars, pandas or Arrow frame; null if it has a missing or undeclared value."""
        return self._predictor.predict(frame, self.table["estimate"].to_numpy())

    def rounded(self) -> Result:
        """To read. Predictions need more digits."""
        table = self.table.with_columns(pl.col(pl.Float64).round_sig_figs(_DIGITS_SHOWN))
        return replace(self, table=table)

    def __repr__(self) -> str:
        return Result.__repr__(self.rounded())

    def save(self, path: str | Path) -> None:
        """Write JSON from which `load` predicts, with no dataset file and no ledger."""
        check_exportable(is_private=self.privacy.guarantee == FORMAL_DP)
        check_writable(Path(path))
        save_model(Path(path), FORMAT, json.loads(self.to_json()))

    @classmethod
    @private_polars
    def load(cls, path: str | Path) -> "Model":
        def build(saved: dict[str, Any]) -> "Model":
            table = pl.DataFrame(saved.pop("rows"), _SCHEMA)
            privacy, notes, warnings, _ = map(saved.pop, ("privacy", "notes", "warnings", "columns"))
            model = cls(table, PrivacyReport.from_dict(privacy), notes, warnings, saved, None, False, None)
            if model._predictor.terms.names != table["term"].to_list() or table["estimate"].has_nulls():
                raise ValueError
            return model

        return load_model(path, FORMAT, build)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.details[ANSWER])


def release_model(
    plan: JobPlan, part: ModelPart, out: str | Path | None, model: str | Path | None, options: RunOptions
) -> Model:
    """Release a model, and write any files. Their paths are checked before anything is spent."""
    paths = [check_table_path(out)] if out is not None else []
    paths += [check_table_path(model, (".json",))] if model is not None else []
    if paths:
        check_exportable(is_private=options.seed is None)
        check_outputs(paths, plan.spec)
    about = {"queries": {part.name: part.terms.formula}, "models": [part.name]}
    made = Model.of(release(plan, options, about=about), part.name)
    with after_release(is_repeat=made.is_repeat):
        if model is not None:
            made.save(model)
        if out is not None:
            made.write(out)
    return made
