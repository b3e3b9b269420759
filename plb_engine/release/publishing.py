"""Write a receipt, the audit, the report and, if the gate and the ledger allow it, the export. Faults fail closed."""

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


def page_path(receipt_path: Path) -> Path:
    """The export as a page."""
    return export_path(receipt_path).with_suffix(".html")


def audit_path(receipt_path: Path) -> Path:
    return receipt_path.with_name(f"{receipt_path.stem}.shareable.release-audit.json")


def release_files(receipt_path: Path, report: Path | None = None) -> list[Path]:
    """What the gate writes, in order. The export exists only when allowed, and has a page if the run has a report."""
    pages = [] if report is None else [report, page_path(receipt_path)]
    return [receipt_path, audit_path(receipt_path), *pages, export_path(receipt_path)]


def withdraw(receipt_path: Path, report: Path | None = None) -> None:
    """Remove an earlier run's export, and every file that tells of its decision."""
    for path in reversed(release_files(receipt_path, report)[1:]):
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
    receipt: Receipt,
    policy: StatedPolicy,
    receipt_path: Path,
    history: History,
    *,
    secret: str | None = None,
    report: Path | None = None,
) -> Decision:
    """The export is written last, so it never exists without its receipt, its approval and its audit."""
    withdraw(receipt_path, report)
    write_json(receipt_path, receipt)
    return export_if_allowed(receipt, policy, receipt_path, history, secret=secret, report=report)


def export_if_allowed(
    receipt: Receipt,
    policy: StatedPolicy,
    receipt_path: Path,
    history: History,
    *,
    secret: str | None = None,
    report: Path | None = None,
) -> Decision:
    """For a receipt that is on disk. A disk or ledger fault is raised, and put in the audit if that can be written."""
    decision, shareable = judge(receipt, policy)
    export, approval = None, None
    try:
        if shareable is not None and isinstance(policy, Policy):
            approval = history.approve(policy, content_digest(shareable))
            decision = _after(approval, decision)
            if decision.is_allowed:
                export = shareable_receipt(receipt["schema_version"], shareable, secret=secret)
        _write_audit(receipt_path, decision, policy, approval)
        if report is not None:
            _write_pages(receipt, decision, export, receipt_path, report)
        if export is not None:
            write_json(export_path(receipt_path), export)
    except BaseException as error:
        with suppress(RunFailure):
            withdraw(receipt_path, report)
            if isinstance(error, RunFailure):
                _write_audit(receipt_path, replace(decision, reason=Reason.STORAGE, detail=error.reason), policy)
        raise
    return decision


def _write_pages(
    receipt: Receipt, decision: Decision, export: Receipt | None, receipt_path: Path, report: Path
) -> None:
    from plb_engine.release.report.pages import local_page, shareable_page

    shared = [] if export is None else [page_path(receipt_path).name, export_path(receipt_path).name]
    write_text(report, local_page(receipt, decision, export, shared))
    if export is not None:
        write_text(page_path(receipt_path), shareable_page(export))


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
