"""All that is needed, beside its noisy answers, to write a job out. The ledger keeps it with the release."""

from collections.abc import Collection
from pathlib import Path

from msgspec import Struct

from plb_engine.dataset.spec import DatasetSpec

Reads = dict[str, list[str]]
"""Columns, by table."""


class SyntheticFiles(Struct, frozen=True):
    tables: list[str]
    rows: int | None = None
    suffix: str = ".csv"


class JobOutline(Struct, frozen=True):
    job: str | None = None
    """The job file's absolute path."""
    queries: dict[str, str | None] = {}
    """The SQL by name, which a release from version 0.1.0 does not have."""
    models: list[str] = []
    """Those among `queries` that are regressions, and have a formula in place of SQL."""
    params: dict[str, str] = {}
    reads: dict[str, Reads] = {}
    """What is behind each answer."""
    synthesis: SyntheticFiles | None = None
    input_names: list[str] = []
    """As they were then, so that dropping a column from the dataset file does not let its name into an export."""

    @property
    def name(self) -> str:
        return "release" if self.job is None else Path(self.job).stem


def input_names(spec: DatasetSpec, earlier: Collection[str] = ()) -> list[str]:
    tables = spec.tables.values()
    return sorted({*earlier, *(name for each in tables for name in (each.name, *each.stored_columns, *each.slices))})
