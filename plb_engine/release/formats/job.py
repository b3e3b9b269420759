"""`job-receipt/v1`: a local receipt's `shareable` and `local` parts, and an export's `shareable` part."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, convert

from plb_engine.release.formats.common import (
    ExportedPrivacy,
    FiniteNumber,
    Json,
    ProtectedUnit,
    Provenance,
    ReleaseEvidence,
    StatedGuarantee,
)
from plb_engine.runs.data_warnings import DataWarning
from plb_engine.runs.gate_facts import GateFacts


class Remarks(Struct, kw_only=True):
    notes: list[str]
    warnings: list[str]
    details: Json
    data_warnings: list[DataWarning] = []
    """What the job's paid check found in the columns behind this answer."""


class ReceiptTable(Remarks, kw_only=True):
    """The whole table if it could be exported, and otherwise its first rows."""

    columns: list[str]
    keys: list[str]
    has_open_keys: bool
    row_count: int
    values: list[list[Any]]
    """A list for each column."""
    units: list[FiniteNumber | None] | None
    """Each row's noisy count of units, if the job paid for them."""
    suppressed_cells: int | None
    gate: GateFacts | None = None

    @property
    def margins(self) -> dict[str, list[int]]:
        return convert(self.details.get("margins", {}), dict[str, list[int]])

    @property
    def is_model(self) -> bool:
        return "model" in self.details

    @property
    def is_of_population(self) -> bool:
        return self.details.get("interval") == "population"


class JobPrivacy(Struct):
    noise: str
    report: StatedGuarantee


class JobRun(Struct, kw_only=True):
    project: str
    task: str = "job"
    report_type: str = "private_job"


class JobCandidate(Struct, kw_only=True):
    """What the gate is asked to let out."""

    run: JobRun
    privacy: JobPrivacy
    protects: ProtectedUnit
    units: FiniteNumber | None
    results: dict[str, ReceiptTable]
    synthesis: dict[str, Remarks] | None
    provenance: Provenance


class JobContext(Struct, kw_only=True):
    """What stays local."""

    paths: dict[str, str]
    files: list[str]
    dataset: str
    input_names: list[str]
    sql: dict[str, str]
    budget: Json
    warnings: list[str]
    dirty_columns: Any
    policy: Json | None
    release_evidence: ReleaseEvidence


class ExportedColumn(Struct):
    column: str
    typical_error: float | None
    """The median distance from a shown value to the further end of its interval."""
    unit_bound: float | None
    value_bounds: list[list[float | str]]
    unit_clip: float | UnsetType = UNSET


class ExportedMethod(Struct):
    noise: str
    share_of_budget: float
    columns: list[ExportedColumn]


class ExportedTable(Struct, kw_only=True):
    columns: list[str]
    keys: list[str]
    interval_level: float = 0.95
    interval: Literal["population"] | UnsetType = UNSET
    """Set if a query's intervals allow for sampling too."""
    rare_groups_withheld: bool
    is_model: bool | UnsetType = UNSET
    """Its rows are a regression's terms, and its intervals allow for sampling too."""
    warnings: list[str] | UnsetType = UNSET
    method: ExportedMethod | UnsetType = UNSET
    margins: dict[str, list[int]] | UnsetType = UNSET
    """For each key, the rows in which null stands for all of its values."""
    rows: list[Json]


class MarginalFit(Struct):
    """A synthesis model's fit to one noisy measurement."""

    table: str | None
    columns: str
    cells: int
    distance: float
    noise: float


class JobExport(Struct, kw_only=True):
    run: dict[str, str]
    benchmark: dict[str, str]
    privacy: ExportedPrivacy
    min_cell_size: int
    max_relative_error: float | UnsetType = UNSET
    results: dict[str, ExportedTable]
    covers_synthetic_rows: bool
    synthesis_quality: list[MarginalFit]
    synthesis_warnings: list[str] | UnsetType = UNSET
    provenance: Provenance
