"""What an evaluation or a comparison found, in the shape of its receipt, whichever mode found it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import to_builtins

from plb_engine.evaluation.tasks import Task
from plb_engine.release.formats.common import EXACT, PERTURBED
from plb_engine.release.formats.common import Json as Json

UNCERTAINTY_SCHEMA = "uncertainty/v1"
EVALUATED, TOO_SMALL = "evaluated", "skipped_min_slice_size"
EXACT_MECHANISM: Json = to_builtins(EXACT)
PERTURBED_MECHANISM: Json = to_builtins(PERTURBED)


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
    calibration: list[Json] | None = None
    """The whole table's curve, if its error was asked for."""
