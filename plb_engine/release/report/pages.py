"""The two pages. Neither has a script or a link out, and its content security policy allows only its own style."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from plb_engine.accounting.exact import at_least, at_most
from plb_engine.plain_text import harmless
from plb_engine.release.decision import AuditStatus, Decision
from plb_engine.release.receipts import COMPARISON, JOB, Receipt
from plb_engine.release.report.comparison_body import comparison_body
from plb_engine.release.report.content import Body
from plb_engine.release.report.evaluation_body import evaluation_body
from plb_engine.release.report.guarantee import guarantee_of
from plb_engine.release.report.job_body import exported_job, local_job
from plb_engine.release.report.outcome import obstacle_of
from plb_engine.release.report.shown_tables import WIDTHS

_AUDITS = {
    AuditStatus.NOT_RUN: "None was run.",
    AuditStatus.INCONCLUSIVE: "It was inconclusive.",
    AuditStatus.PASSED: "It passed the policy's limits. That is evidence, not a guarantee.",
    AuditStatus.BLOCKED: "A limit on risk or on size was not met.",
}


def local_page(receipt: Receipt, decision: Decision, export: Receipt | None, shared: Sequence[str]) -> str:
    """`shared` names the page and the JSON file of the export, if there is one."""
    found, local = receipt["shareable"], receipt["local"]
    is_job, stated = receipt["schema_version"] == JOB, found["privacy"].get("report")
    return _render(
        "local.html",
        receipt,
        title=_comparison_title(found) if receipt["schema_version"] == COMPARISON else found["run"]["project"],
        body=local_job(receipt) if is_job else _models(receipt, export),
        decision=decision.as_dict(),
        shared=shared,
        is_blocked=bool(decision.exit_code),
        has_synthetic_rows=bool(found.get("synthesis")),
        budget=local.get("budget"),
        warnings=local["warnings"],
        notes=[note for note in local.get("notes", ()) if not (stated and stated["attacker_gain"] in note)],
        obstacle=obstacle_of(receipt, decision),
    )


def shareable_page(export: Receipt) -> str:
    """Claim: this holds nothing that the export does not. Why: it is given nothing else."""
    found = export["shareable"]
    decision = found["release"] if export["schema_version"] == COMPARISON else found["privacy"]["release"]
    return _render(
        "shareable.html",
        export,
        title=found["benchmark"].get("id") or decision["policy_id"],
        body=exported_job(export) if export["schema_version"] == JOB else _models(export),
        decision=decision,
        period=found["privacy"].get("period"),
    )


def _models(receipt: Receipt, export: Receipt | None = None) -> Body:
    return (comparison_body if receipt["schema_version"] == COMPARISON else evaluation_body)(receipt, export)


def _comparison_title(found: Receipt) -> str:
    return f"{found['model_a']['name']} against {found['model_b']['name']}"


def _render(template: str, source: Receipt, **fields: Any) -> str:
    style = _environment().get_template("page.css").render(is_local=source["scope"] == "local", widths=WIDTHS)
    page = _environment().get_template(template)
    text = page.render(
        fields,
        style=style,
        style_digest=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        guarantee=guarantee_of(source["shareable"]["privacy"]),
        audit=_AUDITS[fields["decision"]["audit_status"]],
        created=source["created_at"][:16].replace("T", " "),
        receipt_id=source["comparison_id" if source["schema_version"] == COMPARISON else "receipt_id"],
    )
    return harmless(text.replace("\r\n", "\n")).encode(errors="replace").decode()


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"at_most": at_most, "at_least": at_least}
    return environment
