"""What jobs, evaluations and comparisons state alike."""

import sys
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from plb_engine.version import VERSION

Json = dict[str, Any]
FiniteNumber = int | Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_Pair = Annotated[list[float], Meta(min_length=2, max_length=2)]


class StatedGuarantee(Struct):
    """A `PrivacyReport` as JSON."""

    guarantee: str
    epsilon: float
    delta: float
    unit: str
    neighboring_relation: str
    epsilon_deltas: list[_Pair]
    trade_off_curve: list[_Pair]
    advantage: float
    gdp_estimate: float | None
    attacker_gain: str
    notes: list[str]


class ProtectedUnit(Struct):
    unit: str | None
    per: str | None
    period: str | None


class MechanismLabel(Struct):
    mode: Literal["none", "metric_perturbation", "dp"]
    formal_dp: bool
    guarantee_level: str
    noise: str | UnsetType = UNSET


EXACT = MechanismLabel("none", False, "none")
PERTURBED = MechanismLabel("metric_perturbation", False, "heuristic_no_dp_guarantee")


class ExportedPrivacy(Struct):
    mechanism: MechanismLabel
    report: StatedGuarantee | UnsetType = UNSET
    period: str | UnsetType | None = UNSET
    audits: dict[str, str] | UnsetType = UNSET
    release: Json | UnsetType = UNSET
    """The gate's decision."""


class ReleaseEvidence(Struct):
    """What the gate weighs beside the results. An attack from another package may add fields of its own."""

    gates: list[Json] | dict[str, Json]
    audit: Json | None = None


class PackageName(Struct):
    name: str = "plb-engine"
    version: str | UnsetType = UNSET


class Provenance(Struct):
    """An export's has no version, so that an upgrade does not change approved content."""

    package: PackageName = field(default_factory=PackageName)


THIS_VERSION = Provenance(PackageName(version=VERSION))
