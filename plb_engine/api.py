"""A described table, and what can be asked of it."""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from plb_engine.accounting.exact import Number
from plb_engine.accounting.filters import Balance
from plb_engine.dataset.loading import build_dataset, load_dataset
from plb_engine.documents import Node
from plb_engine.execution.process import private_polars
from plb_engine.jobs.parameters import given_parameters, require_used
from plb_engine.jobs.periods import given_period
from plb_engine.ledger.scopes import ledger_of, scope_of
from plb_engine.output_files import check_table_path
from plb_engine.queries.batch import POSSIBLE, QueryBatch
from plb_engine.queries.sampling_plan import TABLE
from plb_engine.queries.structural_zeros import read_structural_zeros
from plb_engine.runs.inputs import check_outputs
from plb_engine.runs.options import RunArguments, RunOptions
from plb_engine.runs.plan import plan_job
from plb_engine.runs.releasing import after_release, release
from plb_engine.runs.result import Result, check_exportable

if TYPE_CHECKING:
    from plb_engine.guidance.check_report import CheckReport
    from plb_engine.guidance.rehearsal import Rehearsal
    from plb_engine.jobs.delivery import JobResult
    from plb_engine.models.result import Model
    from plb_engine.release.policy import Policy
    from plb_engine.synthesis.result import Synthetic


class Dataset:
    """Takes the keys of a dataset file, where `source` may also be a Polars, pandas or Arrow frame."""

    def __init__(self, source: object = None, **settings: object) -> None:
        self.spec = build_dataset(settings if source is None else {"source": source, **settings})

    @classmethod
    def from_yaml(cls, path: str | Path) -> Self:
        dataset = cls.__new__(cls)
        dataset.spec = load_dataset(path)
        return dataset

    @private_polars
    def query(
        self,
        sql: str,
        epsilon: Number,
        delta: Number | None = None,
        *,
        out: str | Path | None = None,
        period: str | date | None = None,
        params: Mapping[str, object] | None = None,
        estimates: str = POSSIBLE,
        interval: str = TABLE,
        structural_zeros: Sequence[str] = (),
        dialect: str = "duckdb",
        **options: Unpack[RunArguments],
    ) -> Result:
        """Answer one query, charged to the ledger. `delta` defaults to the same share of the lifetime delta.

        `out` is a .csv, .parquet or .json file to write, and is checked before anything is spent.
        `period` is the one to read and charge, and `params` has the value of each `$name` in the SQL.
        `estimates`, `interval` and `structural_zeros` are as in a job file.
        """
        named, values = given_period(period, self.spec), given_parameters(params)
        rules = read_structural_zeros(Node.of(structural_zeros, "the query", "structural_zeros"))
        batch = QueryBatch.compile(
            self.spec,
            {"query": sql},
            period=named,
            parameters=values,
            estimates=estimates,
            interval=interval,
            structural_zeros=rules,
            dialect=dialect,
        )
        require_used(values, batch.parameters)
        plan = plan_job(self.spec, [batch], epsilon, delta, named)
        about = {"queries": {"query": sql}, "params": {name: str(value) for name, value in values.items()}}
        if out is not None:
            check_exportable(is_private=options.get("seed") is None)
            check_outputs([check_table_path(out)], self.spec)
        result = Result.of(release(plan, RunOptions(**options), about=about), "query")
        if out is not None:
            with after_release(is_repeat=result.is_repeat):
                result.write(out)
        return result

    @private_polars
    def fit(
        self,
        formula: str,
        epsilon: Number,
        delta: Number | None = None,
        *,
        family: str = "linear",
        table: str | None = None,
        out: str | Path | None = None,
        model: str | Path | None = None,
        period: str | date | None = None,
        **options: Unpack[RunArguments],
    ) -> "Model":
        """Fit a `linear`, `logistic` or `poisson` regression such as "y ~ age + sex", charged to the ledger.

        `out` is a .csv, .parquet or .json file for the coefficients, and `model` a .json file for the model.
        """
        from plb_engine.models.part import ModelPart
        from plb_engine.models.result import release_model

        part = ModelPart.alone(self.spec, formula, family, table)
        plan = plan_job(self.spec, [part], epsilon, delta, given_period(period, self.spec))
        return release_model(plan, part, out, model, RunOptions(**options))

    @private_polars
    def rehearse_fit(
        self,
        formula: str,
        epsilon: Number = 1,
        delta: Number | None = None,
        *,
        family: str = "linear",
        table: str | None = None,
        rows: int | None = None,
    ) -> "Rehearsal":
        """Fit a regression on made-up rows, for free."""
        from plb_engine.guidance.rehearsal import rehearse_answer
        from plb_engine.models.part import ModelPart

        part = ModelPart.alone(self.spec, formula, family, table)
        return rehearse_answer(plan_job(self.spec, [part], epsilon, delta), part.name, rows)

    @private_polars
    def synthesize(
        self,
        epsilon: Number,
        delta: Number | None = None,
        *,
        mechanism: str = "aim",
        rows: int | None = None,
        workload: Sequence[Sequence[str] | Mapping[str, object]] | None = None,
        max_rounds: int | None = None,
        max_model_cells: int | None = None,
        out: str | Path | None = None,
        model: str | Path | None = None,
        **options: Unpack[RunArguments],
    ) -> "Synthetic":
        """Fit a private model of the tables, charged to the ledger, from which any number of rows can be drawn.

        `out` is a .csv or .parquet file or a folder for the rows, which get a report. `model` is a .json file.
        """
        from plb_engine.jobs.synthesis_alone import synthesize
        from plb_engine.synthesis.part import SynthesisPart

        settings = {"mechanism": mechanism, "rows": rows, "workload": workload}
        settings |= {"max_rounds": max_rounds, "max_model_cells": max_model_cells}
        node = Node.of({key: value for key, value in settings.items() if value is not None}, "synthesis settings")
        part = SynthesisPart.from_settings(self.spec, node, one_period=False)
        return synthesize(plan_job(self.spec, [part], epsilon, delta), part, out, model, RunOptions(**options))

    @private_polars
    def rehearse(
        self,
        sql: str,
        epsilon: Number = 1,
        delta: Number | None = None,
        *,
        rows: int | None = None,
        params: Mapping[str, object] | None = None,
        dialect: str = "duckdb",
        interval: str = TABLE,
    ) -> "Rehearsal":
        """Run a query on made-up rows, for free."""
        from plb_engine.guidance.rehearsal import rehearse

        values = given_parameters(params)
        return rehearse(
            self.spec, sql, epsilon, delta, rows=rows, parameters=values, dialect=dialect, interval=interval
        )

    def check(self) -> "CheckReport":
        """Exact counts of what would be unreadable, clamped or out of domain. They are not private: keep them local."""
        from plb_engine.guidance.checking import check

        return check(self.spec)

    def balance(self, period: str | None = None) -> Balance:
        return ledger_of(self.spec).balance(scope_of(self.spec), period)

    def history(self) -> list[dict[str, Any]]:
        return ledger_of(self.spec).history(scope_of(self.spec))

    def releases(self) -> list[dict[str, Any]]:
        """The stored releases of this dataset's scope, oldest first."""
        from plb_engine.jobs.stored_releases import list_releases

        return list_releases(self.spec)

    @private_polars
    def export(
        self,
        id: str,
        policy: "str | Path | Mapping[str, object] | Policy",
        out: str | Path,
        *,
        drop: str | Sequence[str] = (),
    ) -> "JobResult":
        """Put a stored release to the gate and write it into the folder `out`, less any tables in `drop`.

        It reads no source and spends nothing.
        """
        from plb_engine.jobs.stored_releases import export_release

        return export_release(self.spec, id, policy, out, [drop] if isinstance(drop, str) else drop)

    def add_scope(self, *, reference: str) -> None:
        """Open this dataset's scope, on the record, though its rows may have another."""
        ledger_of(self.spec).add_scope(scope_of(self.spec), reference=reference)

    def __repr__(self) -> str:
        return f"Dataset({self.spec.name!r}, unit={scope_of(self.spec).unit!r})"
