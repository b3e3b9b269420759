"""The export of an evaluation or a comparison: which of its figures a policy lets out."""

from collections.abc import Sequence
from typing import Literal, TypeVar

from msgspec import UNSET, UnsetType, convert, to_builtins
from msgspec.structs import asdict, replace

from plb_engine.release.decision import InsufficientCounts, InvalidCandidate, OverlappingSlices, SeededResult
from plb_engine.release.export_job import export_guarantee, export_warnings
from plb_engine.release.formats.common import (
    EXACT,
    PERTURBED,
    ExportedPrivacy,
    Json,
    MechanismLabel,
    ProtectedUnit,
    Provenance,
)
from plb_engine.release.formats.evaluation_export import (
    ApprovedSchema,
    ByMetric,
    CalibrationBin,
    ComparedSlice,
    ComparisonExport,
    ComparisonFigures,
    EvaluatedSlice,
    EvaluationExport,
    ExportedEvaluation,
    ExportedModel,
    ModelFigures,
    Omission,
    OverallFigures,
    SliceSize,
    StatedUncertainty,
)
from plb_engine.release.formats.evaluation_receipt import EvaluationRun
from plb_engine.release.formats.job import JobPrivacy
from plb_engine.release.policy import Policy
from plb_engine.release.receipts import Receipt
from plb_engine.release.slice_gaps import slice_gaps
from plb_engine.runs.data_warnings import DataWarning

_Slice = TypeVar("_Slice", bound=SliceSize)


def export_evaluation(receipt: Receipt, policy: Policy, decision: Json) -> EvaluationExport:
    found = receipt["shareable"]
    privacy, evaluation = _privacy(found["privacy"], policy), found["evaluation"]
    overall = convert(evaluation, OverallFigures)
    counts = overall.sample_counts
    _check_size(counts.n_samples, counts.n_units, policy)
    if overall.metrics == ByMetric():
        raise InvalidCandidate("It has no metric.")
    uncertainty = convert(evaluation["uncertainty"], StatedUncertainty | None)
    audit = "pass_under_policy" if found["privacy"]["audits"]["membership_inference"] else "not_run"
    slices = _partitions(evaluation["slices"], EvaluatedSlice, counts.n_samples, privacy.mechanism, policy)
    gaps = {
        column: slice_gaps(to_builtins(cells), found["privacy"].get("noise"))
        for column, cells in slices.items()
        if "gaps" in evaluation
    }
    return EvaluationExport(
        run=EvaluationRun(task="predictions", report_type="evaluation"),
        evaluation=ExportedEvaluation(
            **asdict(overall),
            input_schema=_names(evaluation["input_schema"], policy),
            uncertainty=Omission("withheld_metric_basis_mismatch") if privacy.mechanism == PERTURBED else uncertainty,
            slices=slices,
            gaps=gaps or UNSET,
            calibration=_curve(evaluation, counts.n_samples, policy) if privacy.mechanism.formal_dp else UNSET,
        ),
        privacy=replace(privacy, audits={"status": audit}, release=decision),
        warnings=export_warnings(convert(found["privacy"].get("data_warnings", []), list[DataWarning]), policy),
        benchmark=dict(policy.public_benchmark),
        provenance=Provenance(),
    )


def export_comparison(receipt: Receipt, policy: Policy, decision: Json) -> ComparisonExport:
    found = receipt["shareable"]
    privacy, figures, names = (
        _privacy(found["privacy"], policy),
        convert(found, ComparisonFigures),
        _names(found, policy),
    )
    _check_size(figures.n_samples, figures.n_units, policy)
    return ComparisonExport(
        **asdict(figures),
        target_column=names.target_column,
        sample_id_column=names.sample_id_column,
        model_a=_model(found, "model_a"),
        model_b=_model(found, "model_b"),
        slices=_partitions(found["slices"], ComparedSlice, figures.n_samples, privacy.mechanism, policy),
        privacy=privacy,
        warnings=export_warnings(convert(found["privacy"].get("data_warnings", []), list[DataWarning]), policy),
        benchmark=dict(policy.public_benchmark),
        provenance=Provenance(),
        release=decision,
    )


def _model(found: Receipt, name: Literal["model_a", "model_b"]) -> ExportedModel:
    return ExportedModel(name=name, **asdict(convert(found[name], ModelFigures)))


def _privacy(stated: Receipt, policy: Policy) -> ExportedPrivacy:
    mechanism = convert(stated["mechanism"], MechanismLabel)
    if mechanism.mode == EXACT.mode:
        return ExportedPrivacy(EXACT)
    if mechanism.mode == PERTURBED.mode:
        if stated["mechanism"]["seed"] is not None:
            raise SeededResult
        return ExportedPrivacy(PERTURBED)
    if not mechanism.formal_dp:
        raise SeededResult
    return export_guarantee(convert(stated, JobPrivacy), convert(stated["protects"], ProtectedUnit), policy)


def _size(rows: float, units: float | UnsetType) -> float:
    """People, where they are known, and otherwise rows."""
    return rows if units is UNSET else min(rows, units)


def _check_size(rows: float, units: float | UnsetType, policy: Policy) -> None:
    if _size(rows, units) < policy.min_samples:
        raise InsufficientCounts(f"The count of samples is below `min_samples` ({policy.min_samples}).")


def _curve(evaluation: Receipt, units: float, policy: Policy) -> list[CalibrationBin] | UnsetType:
    """Of private results only: exact bins would overlap a slice's labels."""
    bins = convert(evaluation.get("calibration", []), list[CalibrationBin])
    return [each for each in bins if each.share * units >= policy.min_cell_size] or UNSET


def _partitions(
    slices: Receipt, kind: type[_Slice], total: float, mechanism: MechanismLabel, policy: Policy
) -> dict[str, dict[str, _Slice | Omission]]:
    if mechanism == PERTURBED:
        return {}
    if len(policy.slices) > 1 and not mechanism.formal_dp:
        raise OverlappingSlices(
            "`slices` must be one column for exact results, since overlapping partitions reveal their differences. "
            "Private results can leave for several."
        )
    found = {
        column: _partition(slices.get(column, {}), labels, kind, total, mechanism, policy)
        for column, labels in policy.slices.items()
    }
    return {column: cells for column, cells in found.items() if cells}


def _partition(
    cells: Receipt, labels: Sequence[str], kind: type[_Slice], total: float, mechanism: MechanismLabel, policy: Policy
) -> dict[str, _Slice | Omission]:
    """An exact partition goes whole or not at all, since the overall figures would give away what was left out."""
    listed = {label: convert(cells[label], kind) for label in labels if label in cells}
    shown = {
        label: replace(cell, n_units=UNSET)
        for label, cell in listed.items()
        if cell.status == "evaluated"
        and min(_size(cell.n, cell.n_units), cells[label].get("smallest_group", cell.n)) >= policy.min_cell_size
    }
    is_whole = set(shown) == set(cells) == set(labels) and sum(cell.n for cell in shown.values()) == total
    if is_whole or (mechanism.formal_dp and cells):
        return {label: shown.get(label, Omission("suppressed")) for label in labels}
    return {}


def _names(schema: Receipt, policy: Policy) -> ApprovedSchema:
    """The names of input columns, if the policy approves them."""
    keys = ("target_column", "sample_id_column", "prediction_columns") if policy.include_input_schema else ()
    return convert({key: schema[key] for key in keys if schema.get(key)}, ApprovedSchema)
