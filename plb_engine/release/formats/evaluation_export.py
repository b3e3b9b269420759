"""What may leave of an evaluation or a comparison.

Claim: of the text in a receipt, these structures hold only known words, and the names that the exporter approves.
Why: every other field is a number, and reading a receipt into them drops each field that they do not list.
"""

from typing import Generic, Literal, TypeVar

from msgspec import UNSET, Struct, UnsetType, field

from plb_engine.release.formats.common import ExportedPrivacy, FiniteNumber, Json, Provenance
from plb_engine.release.formats.evaluation_receipt import COMPARISON_SCHEMA, TABLE_SCHEMA, EvaluationRun

T = TypeVar("T")
Figure = FiniteNumber | None
TaskType = Literal["regression", "classification", "multiclass"]
MetricName = Literal[
    "mae",
    "rmse",
    "r2",
    "spearman",
    "accuracy",
    "f1",
    "auroc",
    "log_loss",
    "precision",
    "recall",
    "false_positive_rate",
    "selection_rate",
    "brier",
    "calibration_error",
    "macro_f1",
    "weighted_f1",
    "macro_auroc_ovr",
    "macro_precision",
    "macro_recall",
]
Status = Literal[
    "evaluated",
    "unavailable",
    "disabled",
    "skipped_min_samples",
    "skipped_min_slice_size",
    "undefined_point_estimate",
    "insufficient_valid_resamples",
    "insufficient_valid_permutations",
]
IntervalMethod = Literal[
    "percentile_bootstrap", "paired_percentile_bootstrap", "noise_and_bounding", "noise_bounding_and_sampling"
]
Sampling = Literal["iid_rows", "iid_units", "stratified_by_target"]


class ByMetric(Struct, Generic[T]):
    mae: T | UnsetType = UNSET
    rmse: T | UnsetType = UNSET
    r2: T | UnsetType = UNSET
    spearman: T | UnsetType = UNSET
    accuracy: T | UnsetType = UNSET
    f1: T | UnsetType = UNSET
    auroc: T | UnsetType = UNSET
    log_loss: T | UnsetType = UNSET
    precision: T | UnsetType = UNSET
    recall: T | UnsetType = UNSET
    false_positive_rate: T | UnsetType = UNSET
    selection_rate: T | UnsetType = UNSET
    brier: T | UnsetType = UNSET
    calibration_error: T | UnsetType = UNSET
    macro_f1: T | UnsetType = UNSET
    weighted_f1: T | UnsetType = UNSET
    macro_auroc_ovr: T | UnsetType = UNSET
    macro_precision: T | UnsetType = UNSET
    macro_recall: T | UnsetType = UNSET


class Omission(Struct):
    """Stands in for figures that do not leave."""

    status: Literal["suppressed", "withheld_metric_basis_mismatch"]


class MetricInterval(Struct, kw_only=True):
    estimate: Figure
    lower: Figure
    upper: Figure
    valid_resamples: int | UnsetType = UNSET
    sampling_radius: Figure | UnsetType = UNSET
    status: Status


class StatedUncertainty(Struct, kw_only=True):
    schema_version: Literal["uncertainty/v1"]
    method: IntervalMethod
    confidence_level: FiniteNumber
    resamples: int | UnsetType = UNSET
    sampling: Sampling | UnsetType = UNSET
    metric_basis: Literal["clean_metrics", "noisy_metrics"]
    n_samples: FiniteNumber | UnsetType = UNSET
    status: Status
    metrics: ByMetric[MetricInterval]


class SliceSize(Struct, kw_only=True):
    n: FiniteNumber
    n_units: FiniteNumber | UnsetType = UNSET
    status: Status


class EvaluatedSlice(SliceSize, kw_only=True):
    metrics: ByMetric[Figure]
    uncertainty: StatedUncertainty | None


class CalibrationBin(Struct, kw_only=True):
    start: FiniteNumber = field(name="from")
    end: FiniteNumber = field(name="to")
    share: FiniteNumber
    mean_score: FiniteNumber
    observed: FiniteNumber
    lower: FiniteNumber
    upper: FiniteNumber


class SampleCounts(Struct):
    n_samples: FiniteNumber
    n_units: FiniteNumber | UnsetType = UNSET
    n_clients: int | UnsetType = UNSET


class ApprovedSchema(Struct):
    """Class labels are private under every policy."""

    schema_version: str = TABLE_SCHEMA
    target_column: str | UnsetType = UNSET
    sample_id_column: str | UnsetType = UNSET
    prediction_columns: list[str] | UnsetType = UNSET


class OverallFigures(Struct, kw_only=True):
    task_type: TaskType
    primary_metric: MetricName
    sample_counts: SampleCounts
    metrics: ByMetric[Figure]


class ExportedEvaluation(OverallFigures, kw_only=True):
    input_schema: ApprovedSchema
    metric_source: str = "reported_metrics"
    uncertainty: StatedUncertainty | Omission | None
    slices: dict[str, dict[str, EvaluatedSlice | Omission]]
    gaps: Json | UnsetType = UNSET
    """Worked out afresh from `slices`, so that they tell nothing more."""
    calibration: list[CalibrationBin] | UnsetType = UNSET


class EvaluationExport(Struct, kw_only=True):
    run: EvaluationRun
    evaluation: ExportedEvaluation
    privacy: ExportedPrivacy
    warnings: list[str] | UnsetType = UNSET
    artifacts: list[str] = []
    benchmark: dict[str, str]
    provenance: Provenance


class PairedInterval(MetricInterval, kw_only=True):
    method: IntervalMethod
    confidence_level: FiniteNumber
    resamples: int | UnsetType = UNSET
    sampling: Sampling | UnsetType = UNSET


class RandomizationTest(Struct, kw_only=True):
    method: Literal["paired_randomization_swap"] | UnsetType = UNSET
    alternative: Literal["two_sided"] | UnsetType = UNSET
    permutations: int | UnsetType = UNSET
    valid_permutations: int | UnsetType = UNSET
    p_value: Figure
    status: Status


class Noninferiority(Struct):
    margin: FiniteNumber
    status: Literal["a_noninferior", "noninferiority_not_established", "insufficient_evidence"]


class ComparisonVerdict(Struct):
    practical_threshold: FiniteNumber
    point_estimate: Literal["a_above_threshold", "b_above_threshold", "below_practical_threshold", "undefined"]
    confidence_interval: Literal["a_exceeds_threshold", "b_exceeds_threshold", "inconclusive", "insufficient_evidence"]
    noninferiority: Noninferiority | None


class ComparedSlice(SliceSize, kw_only=True):
    metric_a: Figure | UnsetType = UNSET
    metric_b: Figure | UnsetType = UNSET
    improvement: Figure | UnsetType = UNSET
    winner: Literal["a", "b", "tie", "inconclusive", "undefined"] | UnsetType = UNSET
    paired_interval: PairedInterval | UnsetType = UNSET


class ModelFigures(Struct, kw_only=True):
    metrics: ByMetric[Figure]
    selected_metric: Figure


class ExportedModel(ModelFigures, kw_only=True):
    name: Literal["model_a", "model_b"]


class ComparisonFigures(Struct, kw_only=True):
    task_type: TaskType
    n_samples: FiniteNumber
    n_units: FiniteNumber | UnsetType = UNSET
    metric: MetricName
    direction: Literal["higher_is_better", "lower_is_better"]
    raw_delta_a_minus_b: Figure
    improvement_a_over_b: Figure
    paired_interval: PairedInterval
    randomization_test: RandomizationTest
    decision: ComparisonVerdict


class ComparisonExport(ComparisonFigures, kw_only=True):
    comparison_schema: str = COMPARISON_SCHEMA
    target_column: str | UnsetType
    sample_id_column: str | UnsetType
    model_a: ExportedModel
    model_b: ExportedModel
    slices: dict[str, dict[str, ComparedSlice | Omission]]
    privacy: ExportedPrivacy
    warnings: list[str] | UnsetType = UNSET
    benchmark: dict[str, str]
    provenance: Provenance
    release: Json
    """The gate's decision."""
