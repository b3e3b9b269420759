"""Write a receipt, the audit and, if the gate and the ledger allow it, the export. Every failure fails closed."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from plb_engine.errors import RunFailure
from plb_engine.ledger.ledger import Approval, Ledger
from plb_engine.output_files import write_text
from plb_engine.release.decision import AuditStatus, Decision, ExportBlocked, Reason
from plb_engine.release.gate import judge, judge_policy
from plb_engine.release.policy import Policy, StatedPolicy
from plb_engine.release.receipts import Receipt, content_digest, now, shareable_receipt

AUDIT_SCHEMA = "release-audit/v1"
_NEW_CONTENT = "not drawn yet"
_INDENTED_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class History:
    """Where approvals are kept. Exports count as repeats within one policy id, scope and period."""

    ledger: Ledger
    scope: str = ""
    """A private run's budget scope. Exact results have none."""
    period: str | None = None

    def approve(self, policy: Policy, digest: str, *, dry_run: bool = False) -> Approval:
        return self.ledger.approve_export(
            policy.id, digest, scope=self.scope, period=self.period, review_reference=policy.review, dry_run=dry_run
        )


def export_path(receipt_path: Path) -> Path:
    return receipt_path.with_name(f"{receipt_path.stem}.shareable.json")


def audit_path(receipt_path: Path) -> Path:
    return receipt_path.with_name(f"{receipt_path.stem}.shareable.release-audit.json")


def release_files(receipt_path: Path) -> list[Path]:
    """The receipt, the audit and the export, which exists only when allowed."""
    return [receipt_path, audit_path(receipt_path), export_path(receipt_path)]


def withdraw(receipt_path: Path) -> None:
    """Remove an earlier run's export, and the audit that allowed it."""
    for path in (export_path(receipt_path), audit_path(receipt_path)):
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            reason = f"An earlier run's file could not be removed ({error.strerror})."
            raise RunFailure(reason, place=str(path), fix="Remove it, then run again.") from None


def foresee(policy: StatedPolicy, history: History, *, has_audit: bool) -> Decision:
    """The best decision that a new draw could get, from public facts and the ledger's approvals. Changes nothing."""
    decision = judge_policy(policy, None if has_audit else AuditStatus.NOT_RUN)
    if not decision.is_allowed or not isinstance(policy, Policy):
        return decision
    return _after(history.approve(policy, _NEW_CONTENT, dry_run=True), decision)


def refuse_if_doomed(policy: StatedPolicy, receipt_path: Path, history: History, *, has_audit: bool) -> None:
    """Before a charge: if the policy asks for an export that no new draw could get, write the audit and raise."""
    decision = foresee(policy, history, has_audit=has_audit)
    if decision.exit_code:
        withdraw(receipt_path)
        _write_audit(receipt_path, decision, policy)
        raise ExportBlocked(decision, str(audit_path(receipt_path)))


def publish(
    receipt: Receipt, policy: StatedPolicy, receipt_path: Path, history: History, *, secret: str | None = None
) -> Decision:
    """The export is written last, so it never exists without its receipt, its approval and its audit."""
    withdraw(receipt_path)
    write_json(receipt_path, receipt)
    return export_if_allowed(receipt, policy, receipt_path, history, secret=secret)


def export_if_allowed(
    receipt: Receipt, policy: StatedPolicy, receipt_path: Path, history: History, *, secret: str | None = None
) -> Decision:
    """For a receipt that is on disk. A disk or ledger fault is raised, and put in the audit if that can be written."""
    decision, shareable = judge(receipt, policy)
    if shareable is None or not isinstance(policy, Policy):
        _write_audit(receipt_path, decision, policy)
        return decision
    try:
        export = shareable_receipt(receipt["schema_version"], shareable, secret=secret)
        approval = history.approve(policy, content_digest(export["shareable"]))
        decision = _after(approval, decision)
        _write_audit(receipt_path, decision, policy, approval)
        if decision.is_allowed:
            write_json(export_path(receipt_path), export)
    except RunFailure as error:
        with suppress(RunFailure):
            withdraw(receipt_path)
            _write_audit(receipt_path, replace(decision, reason=Reason.STORAGE, detail=error.reason), policy)
        raise
    return decision


def write_json(path: Path, fields: Receipt) -> None:
    """Indented for people to read, unless it is too long for that."""
    text = json.dumps(fields, allow_nan=False)
    write_text(path, (json.dumps(fields, indent=2) if len(text) < _INDENTED_CHARACTERS else text) + "\n")


def _after(approval: Approval, decision: Decision) -> Decision:
    return replace(decision, reason=Reason.NEEDS_REVIEW) if approval is Approval.NEEDS_REVIEW else decision


def _write_audit(
    receipt_path: Path, decision: Decision, policy: StatedPolicy, approval: Approval | None = None
) -> None:
    audit = {**decision.as_dict(), "schema_version": AUDIT_SCHEMA, "scope": "local", "created_at": now()}
    audit["approval"] = approval
    if isinstance(policy, Policy) and policy.reviewed_repeat:
        audit |= {"reviewed_repeat": True, "review_reference": policy.review_reference}
    write_json(audit_path(receipt_path), audit)
