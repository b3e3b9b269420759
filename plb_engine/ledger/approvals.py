"""Which content each release policy has already let out."""

from enum import StrEnum

from plb_engine.ledger.chain import Chain

_KINDS = ("approval",)


class Approval(StrEnum):
    FIRST = "first"
    REPRODUCED = "reproduced"
    REVIEWED = "reviewed"
    NEEDS_REVIEW = "needs_review"


def judge(chain: Chain, policy_id: str, digest: str, scope: str, period: str | None, reference: str | None) -> Approval:
    """Content is compared within a policy, scope and period. A reference is used up across the whole policy."""
    earlier = [entry.details for entry in chain.entries(_KINDS, key=policy_id)]
    digests = {past["digest"] for past in earlier if (past["scope"], past["period"]) == (scope, period)}
    if not digests:
        return Approval.FIRST
    if digest in digests:
        return Approval.REPRODUCED
    if reference and all(past["review_reference"] != reference for past in earlier):
        return Approval.REVIEWED
    return Approval.NEEDS_REVIEW
