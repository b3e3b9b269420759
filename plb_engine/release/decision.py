"""What the gate decides, and each reason that it can give."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar

from plb_engine.errors import PlbError
from plb_engine.release.policy import POLICY_SCHEMA


class Reason(StrEnum):
    UNREADABLE = "unreadable_policy_or_artifact"
    MISSING_POLICY = "missing_policy"
    INVALID_POLICY = "invalid_policy"
    DISABLED = "release_disabled"
    UPSTREAM = "upstream_release_gate_not_passed"
    AUDIT_MISSING = "required_privacy_evidence_missing"
    INVALID_CANDIDATE = "invalid_candidate"
    SEEDED = "seeded_result_not_exportable"
    INSUFFICIENT_COUNTS = "insufficient_counts"
    NEEDS_REVIEW = "changed_repeated_release_requires_review"
    STORAGE = "release_storage_or_lock_failed"
    PASSED = "explicit_policy_passed"


class AuditStatus(StrEnum):
    NOT_RUN = "not_run"
    INCONCLUSIVE = "inconclusive"
    PASSED = "pass_under_policy"
    BLOCKED = "blocked"


_EXPLANATIONS = {
    Reason.UNREADABLE: "The receipt or the policy cannot be read.",
    Reason.MISSING_POLICY: "There is no release policy, so the results stay local.",
    Reason.INVALID_POLICY: "The release policy is not valid.",
    Reason.DISABLED: "The release policy is not enabled, so the results stay local.",
    Reason.UPSTREAM: "A privacy or aggregate gate did not pass. Waiving the audit does not override it.",
    Reason.AUDIT_MISSING: "The policy requires a privacy audit, and none has passed. "
    "Run one, or set `require_privacy_audit: false`.",
    Reason.INVALID_CANDIDATE: "The receipt is not one that can be exported.",
    Reason.SEEDED: "Anyone who knows the seed can remove this result's noise. Run it without a seed.",
    Reason.INSUFFICIENT_COUNTS: "The counts do not meet the policy's minimum.",
    Reason.NEEDS_REVIEW: "This policy id has already released other content. Once the change is reviewed, "
    "set `reviewed_repeat: true` and a `review_reference` that has not been used.",
    Reason.STORAGE: "The export or its approval could not be stored.",
    Reason.PASSED: "The policy allows this export.",
}
_DENIALS = (Reason.DISABLED, Reason.UPSTREAM, Reason.SEEDED)
_EXCLUDED = ("local", "free_form_metadata", "artifact_names_and_hashes", "unapproved_slices", "plugin_fields")
# The format has one code for two reasons. It comes first, and ours follows to say which.
_SHARED_CODE = "invalid_candidate_or_insufficient_counts"
_SHARING_A_CODE = (Reason.INVALID_CANDIDATE, Reason.INSUFFICIENT_COUNTS)


@dataclass(frozen=True)
class Decision:
    reason: Reason
    policy_id: str | None = None
    audit_status: AuditStatus = AuditStatus.NOT_RUN
    detail: str = ""
    """For the operator. It is never exported."""

    @property
    def is_allowed(self) -> bool:
        return self.reason is Reason.PASSED

    @property
    def outcome(self) -> str:
        return "allow" if self.is_allowed else "deny" if self.reason in _DENIALS else "needs_review"

    @property
    def exit_code(self) -> int:
        """1 when the gate blocked an export that the policy asked for."""
        return int(self.reason not in (Reason.PASSED, Reason.MISSING_POLICY, Reason.DISABLED))

    @property
    def explanation(self) -> str:
        return f"{_EXPLANATIONS[self.reason]} {self.detail}".strip()

    def as_dict(self) -> dict[str, Any]:
        return {
            "schema_version": POLICY_SCHEMA,
            "decision": self.outcome,
            "reason_codes": [_SHARED_CODE] * (self.reason in _SHARING_A_CODE) + [self.reason.value],
            "policy_id": self.policy_id,
            "audience": "external",
            "audit_status": self.audit_status.value,
            "excluded_fields": list(_EXCLUDED) if self.is_allowed else [],
            "explanation": self.explanation,
        }

    def __str__(self) -> str:
        return f"Release gate: {self.outcome} ({self.reason}). {self.explanation}"


class ExportBlocked(PlbError):
    """The gate would block this run's export whatever its result, so the run stopped before its charge."""

    exit_code = 1

    def __init__(self, decision: Decision, place: str = "") -> None:
        fix = "For local results alone, remove `release` or give it a valid policy with `enabled: false`."
        super().__init__(str(decision), place=place, fix=fix, code=decision.reason.value)
        self.decision = decision


class Withheld(Exception):
    """An exporter's refusal. Its message becomes the decision's detail."""

    reason: ClassVar[Reason]


class InsufficientCounts(Withheld):
    reason = Reason.INSUFFICIENT_COUNTS


class InvalidCandidate(Withheld):
    reason = Reason.INVALID_CANDIDATE


class OverlappingSlices(Withheld):
    reason = Reason.INVALID_POLICY


class SeededResult(Withheld):
    reason = Reason.SEEDED
