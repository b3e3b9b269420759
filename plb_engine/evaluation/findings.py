"""What an evaluation or a comparison found, in the shape of its receipt, whichever mode found it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from plb_engine.evaluation.tasks import Task

Json = dict[str, Any]
UNCERTAINTY_SCHEMA = "uncertainty/v1"
EVALUATED, TOO_SMALL = "evaluated", "skipped_min_slice_size"
EXACT_MECHANISM = {"mode": "none", "formal_dp": False, "guarantee_level": "none"}
PERTURBED_MECHANISM = {
    "mode": "metric_perturbation",
    "formal_dp": False,
    "guarantee_level": "heuristic_no_dp_guarantee",
}


@dataclass(frozen=True, eq=False)
class Findings:
    task: Task
    labels: Sequence[str]
    counts: Json
    metrics: Mapping[str, float | None]
    uncertainty: Json | None
    slices: Json
    privacy: Json
    """The `mechanism` and, for a private run, its `report`."""
    sample_id_status: str = "not_configured"
    audit: Json | None = None
    site_sizes: Sequence[int] = ()
    local: Json = field(default_factory=dict)
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
