"""A described table, and what can be asked of it."""

from pathlib import Path
from typing import Any, Self, Unpack

from plb_engine.accounting.exact import Number
from plb_engine.accounting.filters import Balance
from plb_engine.dataset.loading import build_dataset, load_dataset
from plb_engine.jobs.options import RunArguments, RunOptions
from plb_engine.jobs.plan import ledger_of, plan_job, scope_of
from plb_engine.jobs.releasing import after_release, input_files, release
from plb_engine.output_files import check_table_path
from plb_engine.queries.batch import QueryBatch
from plb_engine.result import Result, check_exportable


class Dataset:
    """Takes the keys of a dataset file, where `source` may also be a Polars, pandas or Arrow frame."""

    def __init__(self, source: object = None, **settings: object) -> None:
        self.spec = build_dataset(settings if source is None else {"source": source, **settings})

    @classmethod
    def from_yaml(cls, path: str | Path) -> Self:
        dataset = cls.__new__(cls)
        dataset.spec = load_dataset(path)
        return dataset

    def query(
        self,
        sql: str,
        epsilon: Number,
        delta: Number | None = None,
        *,
        out: str | Path | None = None,
        **options: Unpack[RunArguments],
    ) -> Result:
        """Answer one query, charged to the ledger. `delta` defaults to the same share of the lifetime delta.

        `out` is a .csv, .parquet or .json file to write, and is checked before anything is spent.
        """
        plan = plan_job(self.spec, [QueryBatch.compile(self.spec, {"query": sql})], epsilon, delta)
        if out is not None:
            check_exportable(is_private=options.get("seed") is None)
            check_table_path(out, inputs=input_files(self.spec))
        result = Result.of(release(plan, RunOptions(**options)), "query")
        if out is not None:
            with after_release(is_repeat=result.is_repeat):
                result.write(out)
        return result

    def balance(self, period: str | None = None) -> Balance:
        return ledger_of(self.spec).balance(scope_of(self.spec), period)

    def history(self) -> list[dict[str, Any]]:
        return ledger_of(self.spec).history(scope_of(self.spec))

    def __repr__(self) -> str:
        return f"Dataset({self.spec.name!r}, unit={scope_of(self.spec).unit!r})"
