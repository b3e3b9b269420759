"""Synthetic data in Python: a private model, and the rows drawn from it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self

import polars as pl

from plb_engine.accounting.filters import Balance
from plb_engine.accounting.report import FORMAL_DP, PrivacyReport
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.documents import Node
from plb_engine.forking import require_polars_threads
from plb_engine.output_files import check_writable
from plb_engine.runs.releasing import Release
from plb_engine.runs.result import check_exportable
from plb_engine.runs.saved_models import load_model, save_model
from plb_engine.synthesis.comparison import compare_locally
from plb_engine.synthesis.files import output_paths, write_batches
from plb_engine.synthesis.generation import generate
from plb_engine.synthesis.model import TableModel, from_json, to_json
from plb_engine.synthesis.part import ANSWER, row_count
from plb_engine.synthesis.quality import quality_table

FORMAT = "plb-synthetic-model/v1"


class _Described(Protocol):
    spec: DatasetSpec


@dataclass(frozen=True, eq=False, repr=False)
class Synthetic:
    """The model, its quality report and any number of rows are all covered by `privacy`."""

    models: Sequence[TableModel]
    privacy: PrivacyReport
    notes: Sequence[str]
    warnings: Sequence[str]
    rows: int | None = None
    """The rows of the first table. None means a noisy count of the real ones."""
    balance: Balance | None = None
    """None for a model that was loaded from a file."""
    is_repeat: bool = False
    new_scope: str | None = None
    files: Mapping[Path, int] = field(default_factory=dict)
    """The files that were written with the release, and their rows."""
    report: Path | None = None
    """The page that was written beside them."""

    @classmethod
    def of(cls, release: Release, rows: int | None) -> Self:
        answer, scope = release.answers[ANSWER], release.plan.spec.scope if release.scope_created else None
        models, warnings = from_json(answer.table.item()), [*release.warnings, *answer.warnings]
        return cls(models, release.privacy, answer.notes, warnings, rows, release.balance, release.is_repeat, scope)

    @property
    def table(self) -> pl.DataFrame:
        """The first table."""
        return self.tables[self._names[0]]

    @cached_property
    def tables(self) -> dict[str, pl.DataFrame]:
        return self.sample_tables(self.rows)

    def sample(self, rows: int | None = None, *, seed: int = 0) -> pl.DataFrame:
        """Rows of the first table, at no cost. Another seed gives other rows, and has no bearing on privacy."""
        return self.sample_tables(rows, seed=seed)[self._names[0]]

    def sample_tables(self, rows: int | None = None, *, seed: int = 0) -> dict[str, pl.DataFrame]:
        """Every table, with so many rows in the first."""
        require_polars_threads()
        wanted = None if rows is None else row_count(Node.of(rows, "sample", "rows"))
        batches = list(generate(self.models, wanted, Node.of(seed, "sample", "seed").whole(minimum=0)))
        return {name: pl.concat(batch[name] for batch in batches if name in batch) for name in self._names}

    @cached_property
    def quality(self) -> pl.DataFrame:
        """Each noisy marginal's distance from the model, beside the distance that its noise alone would give."""
        return quality_table(self.models)

    def compare_locally(self, dataset: _Described) -> pl.DataFrame:
        """Exact distances from the real table. They are NOT private: keep them where the real table is kept."""
        return compare_locally(dataset.spec, self.tables)

    def write(self, out: str | Path) -> dict[Path, int]:
        """Stream `tables` to a .csv or .parquet file, or to CSV files in a folder. Returns each file's rows."""
        require_polars_threads()
        check_exportable(is_private=self.privacy.guarantee == FORMAL_DP)
        paths = output_paths(out, self._names)
        return {paths[name]: rows for name, rows in write_batches(paths, generate(self.models, self.rows)).items()}

    def save(self, path: str | Path) -> None:
        """Write the model, its noisy measurements and its guarantee as JSON."""
        check_exportable(is_private=self.privacy.guarantee == FORMAL_DP)
        check_writable(Path(path))
        saved = {"privacy": self.privacy.as_dict(), "notes": self.notes, "warnings": self.warnings}
        save_model(Path(path), FORMAT, saved | {"tables": json.loads(to_json(self.models))})

    @classmethod
    def load(cls, path: str | Path) -> "Synthetic":
        """The file's digest rules out accidents, but not forgery."""

        def build(saved: dict[str, Any]) -> "Synthetic":
            models, privacy = from_json(json.dumps(saved["tables"])), PrivacyReport.from_dict(saved["privacy"])
            loaded = cls(models, privacy, saved["notes"], saved["warnings"])
            loaded.sample_tables(1)
            return loaded

        return load_model(path, FORMAT, build)

    def __repr__(self) -> str:
        return "\n".join([f"Synthetic({', '.join(self._names)})", *self.warnings, *self.notes, str(self.privacy)])

    @property
    def _names(self) -> list[str]:
        return [model.table.name for model in self.models if model.is_written]
