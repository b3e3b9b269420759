"""The one gate for jobs, evaluations and comparisons: a function of a local receipt and a policy."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import ValidationError, to_builtins

from plb_engine.errors import InputError
from plb_engine.release.decision import AuditStatus, Decision, InvalidCandidate, Reason, Withheld
from plb_engine.release.policy import InvalidPolicy, Policy, StatedPolicy, error_text, load_policy
from plb_engine.release.receipts import COMPARISON, EVALUATION, JOB, Receipt, is_intact, read_receipt

_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValidationError, ValueError)
_RISK_LEVELS = ("low", "moderate", "high")


def judge(receipt: Receipt, policy: StatedPolicy) -> tuple[Decision, dict[str, Any] | None]:
    """The decision and, if it allows one, the export's `shareable` object. The first reason that applies wins."""
    decision = judge_policy(policy)
    if not decision.is_allowed or not isinstance(policy, Policy):
        return decision, None
    try:
        if receipt.get("scope") == "shareable":
            raise InvalidCandidate("It is already an export. Name the local receipt beside it.")
        decision = judge_policy(policy, _audit_status(receipt["local"]["release_evidence"]))
        return _export(receipt, policy, decision) if decision.is_allowed else (decision, None)
    except Withheld as refusal:
        return replace(decision, reason=refusal.reason, detail=str(refusal)), None
    except _MALFORMED:
        return replace(decision, reason=Reason.INVALID_CANDIDATE, detail="A field is missing or malformed."), None


def judge_policy(policy: StatedPolicy, audit: AuditStatus | None = None) -> Decision:
    """As much as can be decided without the results. An `audit` of None is not known yet, and blocks nothing."""
    if policy is None:
        return Decision(Reason.MISSING_POLICY)
    if isinstance(policy, InvalidPolicy):
        return Decision(Reason.INVALID_POLICY, detail=policy.problem)
    if not policy.enabled:
        reason = Reason.DISABLED
    elif audit is AuditStatus.BLOCKED:
        reason = Reason.UPSTREAM
    elif policy.require_privacy_audit and audit not in (None, AuditStatus.PASSED):
        reason = Reason.AUDIT_MISSING
    else:
        reason = Reason.PASSED
    return Decision(reason, policy.id, audit or AuditStatus.NOT_RUN)


def release_check(receipt: str | Path, policy: str | Path | None) -> Decision:
    """A dry run on two files. It changes nothing, and does not look at earlier releases."""
    try:
        return judge(read_receipt(receipt), load_policy(policy))[0]
    except InputError as error:
        return Decision(Reason.UNREADABLE, detail=error_text(error))


def _audit_status(evidence: Receipt) -> AuditStatus:
    listed, audit = evidence["gates"], evidence["audit"]
    gates = list(listed.values() if isinstance(listed, Mapping) else listed)
    if not all(isinstance(g, Mapping) and g.get("status") == "pass" and g.get("publishable") is True for g in gates):
        return AuditStatus.BLOCKED
    if not audit:
        return AuditStatus.NOT_RUN
    is_attack = isinstance(audit, Mapping) and audit.get("evidence_level") == "empirical_audit"
    has_risk_gate = any("max_level" in gate.get("policy", ()) for gate in gates)
    is_passed = is_attack and audit.get("risk_level") in _RISK_LEVELS and has_risk_gate
    return AuditStatus.PASSED if is_passed else AuditStatus.INCONCLUSIVE


def _export(receipt: Receipt, policy: Policy, decision: Decision) -> tuple[Decision, dict[str, Any]]:
    if not is_intact(receipt):
        raise InvalidCandidate("It does not match its digest.")
    # Polars is slow to import, and they need it.
    from polars.exceptions import PolarsError

    from plb_engine.release.export_evaluation import export_comparison, export_evaluation
    from plb_engine.release.export_job import export_job, shown_by_synthetic_rows
    from plb_engine.release.formats.job import JobExport

    export = {JOB: export_job, EVALUATION: export_evaluation, COMPARISON: export_comparison}.get(
        receipt["schema_version"]
    )
    if export is None:
        raise InvalidCandidate("Its `schema_version` is unknown.")
    try:
        made = export(receipt, policy, {**decision.as_dict(), "status": "pass", "publishable": True})
    except PolarsError:
        raise InvalidCandidate("A table is malformed.") from None
    detail = shown_by_synthetic_rows(made) if isinstance(made, JobExport) else ""
    return replace(decision, detail=detail), dict(to_builtins(made))
