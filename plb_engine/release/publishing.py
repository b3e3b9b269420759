"""Write a receipt, the audit, the report and, if the gate and the ledger allow it, the export. Faults fail closed."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from plb_engine.errors import InputError, PlbError, RunFailure
from plb_engine.ledger.approvals import ExportContent
from plb_engine.ledger.ledger import Approval, Ledger
from plb_engine.output_files import write_text
from plb_engine.release.decision import AuditStatus, Decision, ExportBlocked, Reason
from plb_engine.release.gate import judge, judge_policy
from plb_engine.release.policy import Policy, StatedPolicy
from plb_engine.release.receipts import COMPARISON, JOB, Receipt, content_digest, now, read_receipt, shareable_receipt

AUDIT_SCHEMA = "release-audit/v1"
_NEW_CONTENT = ExportContent("not drawn yet")
_TABLE, _TABLE_NAME = ".shareable.csv", re.compile(r"[\w .+-]+")
_INDENTED_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class History:
    """Where approvals are kept. Exports count as repeats within one policy id, scope and period."""

    ledger: Ledger
    scope: str = ""
    """A private run's budget scope. Exact results have none."""
    period: str | None = None
    release: str | None = None
    """The id of the stored release that is being exported."""

    def approve(self, policy: Policy, content: ExportContent, *, dry_run: bool = False) -> Approval:
        return self.ledger.approve_export(
            policy.id, content, scope=self.scope, period=self.period, review_reference=policy.review, dry_run=dry_run
        )


@dataclass(frozen=True)
class StaleExport:
    """What an earlier run had exported to a place."""

    receipt_path: Path
    audit: Receipt | None
    """None if there was no export."""
    command: str

    def way_back(self) -> str | None:
        """How to get it back, unless it is there again."""
        if self.audit is None:
            return None
        if export_path(self.receipt_path).exists():
            later = _read_audit(self.receipt_path)
            if later.get("approval") == Approval.REPRODUCED and self.audit.get("digest") in (None, later["digest"]):
                return None
        release = self.audit.get("release")
        found = "" if release else " `plb ledger releases` gives its ID."
        command = self.command.replace("RELEASE_ID", str(release or "ID"), 1)
        return f"An earlier export was removed.{found} To write it again, with no source and no spend, run: {command}"


def export_path(receipt_path: Path) -> Path:
    return receipt_path.with_name(f"{receipt_path.stem}.shareable.json")


def page_path(receipt_path: Path) -> Path:
    """The export as a page."""
    return export_path(receipt_path).with_suffix(".html")


def report_path(receipt_path: Path) -> Path:
    """The local page of a receipt whose run gives it no other name."""
    return receipt_path.with_name(f"{receipt_path.stem.removesuffix('_receipt')}_report.html")


def audit_path(receipt_path: Path) -> Path:
    return receipt_path.with_name(f"{receipt_path.stem}.shareable.release-audit.json")


def table_paths(receipt_path: Path, names: Iterable[str]) -> list[Path]:
    """A job's exported tables as CSV files, and last as one workbook."""
    tables = [receipt_path.with_name(name + _TABLE) for name in names]
    return [*tables, export_path(receipt_path).with_suffix(".xlsx")] if tables else []


def exported_tables(receipt_path: Path) -> list[Path]:
    """Those that the audit says were written. It may have been edited, so it can name no other file."""
    names = _read_audit(receipt_path).get("tables")
    are_names = isinstance(names, list) and all(isinstance(name, str) and _TABLE_NAME.fullmatch(name) for name in names)
    return table_paths(receipt_path, names if isinstance(names, list) and are_names else ())


def release_files(receipt_path: Path, report: Path | None = None) -> list[Path]:
    """What the gate writes, in order. The export exists only when allowed, and has a page if the run has a report."""
    pages = [] if report is None else [report, page_path(receipt_path)]
    return [receipt_path, audit_path(receipt_path), *pages, export_path(receipt_path)]


def withdraw(receipt_path: Path, report: Path | None = None) -> None:
    """Remove an earlier run's export, and every file that tells of its decision."""
    _, audit, *later = release_files(receipt_path, report)
    for path in (*reversed(later), *exported_tables(receipt_path), audit):
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            reason = f"An earlier run's file could not be removed ({error.strerror})."
            raise RunFailure(reason, place=str(path), fix="Remove it, then run again.") from None


@contextmanager
def replacing_export(
    receipt_path: Path, report: Path | None, dataset: Path | None, policy_files: Sequence[Path]
) -> Iterator[StaleExport]:
    """Withdraw a private run's earlier export. An error in the block says how to get it back."""
    words = ("export", dataset or "DATASET", "RELEASE_ID", "--policy", next(iter(policy_files), "FILE"))
    command = shlex.join(map(str, ("plb", *words, "--out", receipt_path.parent)))
    audit = _read_audit(receipt_path) if export_path(receipt_path).exists() else None
    stale = StaleExport(receipt_path, audit, command)
    withdraw(receipt_path, report)
    try:
        yield stale
    except PlbError as error:
        error.fix = "\n".join(filter(None, (error.fix, stale.way_back())))
        raise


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
    export, approved = None, {}
    try:
        if shareable is not None and isinstance(policy, Policy):
            content = _content(receipt, shareable, receipt_path, history.release)
            approval = history.approve(policy, content)
            approved = {"approval": approval, "digest": content.digest, "release": history.release}
            decision = _after(approval, decision)
            if decision.is_allowed:
                export = shareable_receipt(receipt["schema_version"], shareable, secret=secret)
        tables = list(export["shareable"]["results"]) if export and export["schema_version"] == JOB else []
        _write_audit(receipt_path, decision, policy, {**approved, "tables": tables})
        if export is not None and tables:
            from plb_engine.release.shareable_tables import write_tables

            *paths, workbook = table_paths(receipt_path, tables)
            write_tables(export, dict(zip(tables, paths, strict=True)), workbook)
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


def _content(receipt: Receipt, shareable: Receipt, receipt_path: Path, release: str | None) -> ExportContent:
    """A job's tables are approved one by one, so that leaving one out, or renaming it, needs no review."""
    if receipt["schema_version"] != JOB:
        kept = None if release is None else (receipt_path.name, json.dumps(receipt).encode())
        approved = _with_leaders(shareable) if receipt["schema_version"] == COMPARISON else shareable
        return ExportContent(content_digest(approved), (), release, kept)
    synthesis = {key: value for key, value in shareable.items() if "synthe" in key}
    rest = {key: value for key, value in shareable.items() if key != "results" and key not in synthesis}
    parts = [rest, *shareable["results"].values(), *[synthesis] * shareable["covers_synthetic_rows"]]
    return ExportContent(content_digest(shareable), tuple(map(content_digest, parts)), release)


def _with_leaders(comparison: Receipt) -> Receipt:
    """Ledgers hold approvals by who is ahead in each slice. Who wins there follows from figures that are approved."""

    def led(cell: Receipt) -> Receipt:
        gain = cell.get("improvement")
        return cell if gain is None else {**cell, "winner": "a" if gain > 0 else "b" if gain < 0 else "tie"}

    slices = {
        column: {label: led(cell) for label, cell in cells.items()} for column, cells in comparison["slices"].items()
    }
    return {**comparison, "slices": slices}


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


def _read_audit(receipt_path: Path) -> Receipt:
    try:
        return read_receipt(audit_path(receipt_path))
    except InputError:
        return {}


def _write_audit(
    receipt_path: Path, decision: Decision, policy: StatedPolicy, approved: Mapping[str, object] = {}
) -> None:
    audit = {**decision.as_dict(), "schema_version": AUDIT_SCHEMA, "scope": "local", "created_at": now()}
    audit |= {"approval": None, **approved}
    if isinstance(policy, Policy) and policy.reviewed_repeat:
        audit |= {"reviewed_repeat": True, "review_reference": policy.review_reference}
    write_json(audit_path(receipt_path), audit)
