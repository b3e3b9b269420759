"""Which content each release policy has already let out."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from plb_engine.ledger.chain import Chain

_KINDS = ("approval",)


class Approval(StrEnum):
    FIRST = "first"
    REPRODUCED = "reproduced"
    REVIEWED = "reviewed"
    NEEDS_REVIEW = "needs_review"


@dataclass(frozen=True)
class ExportContent:
    digest: str
    parts: tuple[str, ...] = ()
    """A digest of each part. An export whose parts were all approved together shows nothing new."""
    release: str | None = None
    """The id of the stored release that it comes from."""
    receipt: tuple[str, bytes] | None = None
    """The local receipt's file name and text, to keep if the stored release is not enough to write it again."""


def judge(
    chain: Chain, policy_id: str, content: ExportContent, scope: str, period: str | None, reference: str | None
) -> Approval:
    """Content is compared within a policy, scope and period. A reference is used up across the whole policy."""
    earlier = [entry.details for entry in chain.entries(_KINDS, key=policy_id)]
    alike = [past for past in earlier if (past["scope"], past["period"]) == (scope, period)]
    if not alike:
        return Approval.FIRST
    if any(_shows(past, content) for past in alike):
        return Approval.REPRODUCED
    if reference and all(past["review_reference"] != reference for past in earlier):
        return Approval.REVIEWED
    return Approval.NEEDS_REVIEW


def approve(
    chain: Chain, policy_id: str, content: ExportContent, scope: str, period: str | None, reference: str | None
) -> Approval:
    """Record what is let out, unless the record would say nothing new. Version 0.1.0 recorded no parts."""
    approval = judge(chain, policy_id, content, scope, period, reference)
    named = content.release if content.receipt and content.release else content.digest
    recorded = chain.entries(_KINDS, {"body": named}, scope=scope, key=policy_id)
    is_known = approval is Approval.REPRODUCED and any("parts" in entry.details for entry in recorded)
    if approval is Approval.NEEDS_REVIEW or is_known:
        return approval
    details: dict[str, Any] = {"policy_id": policy_id, "approval": approval, "digest": content.digest}
    details |= {"scope": scope, "period": period, "parts": content.parts, "release": content.release}
    details["review_reference"] = reference if approval is Approval.REVIEWED else None
    if content.receipt is not None:
        details |= {"receipt": content.receipt[0], "sha256": chain.files.write_release(content.receipt[1])}
    chain.add("approval", scope, details, key=policy_id)
    chain.commit()
    return approval


def _shows(approved: dict[str, Any], content: ExportContent) -> bool:
    is_within = bool(content.parts) and set(content.parts).issubset(approved.get("parts", ()))
    return approved["digest"] == content.digest or is_within
