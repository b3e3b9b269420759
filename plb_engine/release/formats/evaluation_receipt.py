"""The local parts of `evaluation-receipt/v1` and `paired-comparison-artifact/v1`."""

from collections.abc import Mapping, Sequence

from msgspec import UNSET, Struct, UnsetType

from plb_engine.release.formats.common import Json, Provenance, ReleaseEvidence

TABLE_SCHEMA = "prediction-table/v1"
COMPARISON_SCHEMA = "paired-comparison/v1"
MetricValues = Mapping[str, float | None]


class EvaluationRun(Struct, kw_only=True):
    run_id: str | None = None
    created_at: str | None = None
    project: str | None = None
    task: str
    report_type: str


class InputSchema(Struct, kw_only=True):
    schema_version: str = TABLE_SCHEMA
    target_column: str
    prediction_columns: Sequence[str]
    class_labels: Sequence[str]
    sample_id_column: str | None
    sample_id_status: str
    unit_column: str | None
    split_column: str | None
    metadata_columns: Sequence[str]
    slice_columns: Sequence[str]


class LocalEvaluation(Struct, kw_only=True):
    task_type: str
    sample_counts: Json
    input_schema: InputSchema
    metrics: MetricValues
    primary_metric: str
    metric_source: str = "reported_metrics"
    uncertainty: Json | None
    slices: Json
    gaps: Json | UnsetType = UNSET
    calibration: list[Json] | UnsetType = UNSET


class EvaluationCandidate(Struct, kw_only=True):
    """What the gate is asked to let out."""

    run: EvaluationRun
    benchmark: Mapping[str, object]
    evaluation: LocalEvaluation
    privacy: Json
    provenance: Provenance
    artifacts: list[str]


class ComparisonContext(Struct, kw_only=True):
    """What stays local."""

    sharing: str = "local_only"
    paths: dict[str, str | None]
    release_evidence: ReleaseEvidence
    notes: Sequence[str]
    warnings: Sequence[str]


class EvaluationContext(ComparisonContext, kw_only=True):
    config_snapshot: Mapping[str, object]
    exact_metrics: MetricValues | UnsetType = UNSET
    baseline_metrics: MetricValues | UnsetType | None = UNSET
    uncertainty: Json | None
    budget: Json | None
