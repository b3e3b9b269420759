"""What the gate's decision means for the owner of a local page: why nothing may leave, and what to do about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from plb_engine.release.decision import AuditStatus, Decision, Reason
from plb_engine.release.receipts import COMPARISON, EVALUATION, JOB, Receipt
from plb_engine.release.report.numbers import label, number

_RUN_AGAIN = "then run again"
_NEXT_STEPS = {
    Reason.UNREADABLE: f"Correct the policy's path or contents, {_RUN_AGAIN}.",
    Reason.INVALID_POLICY: f"Correct the policy, {_RUN_AGAIN}.",
    Reason.DISABLED: f"To publish, set `enabled: true` in the policy, {_RUN_AGAIN}.",
    Reason.INVALID_CANDIDATE: "Run again from the original files, with the policy in place.",
    Reason.SEEDED: "Run it without a seed.",
    Reason.INSUFFICIENT_COUNTS: "Use more data or, if the policy's owner accepts a smaller group, lower `min_samples`.",
    Reason.NEEDS_REVIEW: "Have the change reviewed, set `reviewed_repeat: true` and a `review_reference` that has not "
    f"been used, {_RUN_AGAIN}.",
    Reason.STORAGE: f"Check the disk and the ledger, {_RUN_AGAIN}.",
}
_ADD_A_POLICY = {
    JOB: "To publish, add a `release` section to the job. That is a new charge, since this run did not count units.",
    EVALUATION: f"To publish, add a `release` section to the config, {_RUN_AGAIN}.",
    COMPARISON: "To publish, run again with `--release-policy`.",
}
_MAKE_A_JOB = "To publish through the gate, ask for this in a job with a `release` section. That is a new charge."
_REASONS = {
    Reason.SEEDED: "The noise came from a test seed, and anyone who knows the seed can remove it.",
    Reason.NEEDS_REVIEW: "This policy id has already released other content.",
}
_WAIVE = "if the policy's owner accepts a release without one, set `require_privacy_audit: false`."
_AUDIT = "Give the config a `split_column` and a `privacy.risk_policy`, so that the membership attack is run and judged"
_VIOLATIONS = {
    "risk_level_exceeds_policy": ("The attack's risk level", "risk_level", "max_level"),
    "member_advantage_exceeds_policy": (
        "The attack's advantage",
        "member_advantage",
        "max_member_advantage",
    ),
    "attack_auc_exceeds_policy": ("The attack's AUC", "attack_auc", "max_attack_auc"),
    "min_clients_not_met": ("The number of sites", "n_clients", "min_clients"),
    "min_total_samples_not_met": ("The number of samples", "total_samples", "min_total_samples"),
    "min_client_samples_not_met": ("The smallest site's size", "min_client_samples", "min_client_samples"),
}
_NO_EVIDENCE = {
    "privacy_attack_required": "`risk_policy` needs a membership attack, and none was run.",
    "unknown_risk_level": "The membership attack could not tell the level of risk.",
    "member_advantage_required": "`max_member_advantage` is set, but the attack gave no advantage.",
    "attack_auc_required": "`max_attack_auc` is set, but the attack gave no AUC.",
}


@dataclass(frozen=True)
class Obstacle:
    reasons: Sequence[str]
    next_step: str


def obstacle_of(receipt: Receipt, decision: Decision) -> Obstacle | None:
    schema, reason = receipt["schema_version"], decision.reason
    if decision.is_allowed:
        return None
    if reason is Reason.UPSTREAM:
        return _failed_gates(receipt["local"]["release_evidence"]["gates"])
    if reason is Reason.AUDIT_MISSING:
        state = "none was run" if decision.audit_status is AuditStatus.NOT_RUN else "this run's was inconclusive"
        step = f"{_AUDIT}; or, {_WAIVE}" if schema == EVALUATION else f"This kind of run has no audit, so {_WAIVE}"
        return Obstacle([f"The policy requires a privacy audit, and {state}."], step)
    if reason is Reason.MISSING_POLICY:
        is_alone = schema == JOB and not receipt["local"]["paths"].get("job")
        return Obstacle([decision.explanation], _MAKE_A_JOB if is_alone else _ADD_A_POLICY[schema])
    if reason is Reason.INSUFFICIENT_COUNTS:
        found = [f"It is {number(round(receipt['shareable']['units']))}."] if schema == JOB else []
        return Obstacle([decision.detail, *found], _NEXT_STEPS[reason])
    return Obstacle([_REASONS.get(reason, decision.explanation)], _NEXT_STEPS[reason])


def _failed_gates(gates: Receipt) -> Obstacle:
    failed = [(violation, gate) for gate in dict(gates).values() for violation in gate["violations"]]
    steps = dict.fromkeys(step for violation, _ in failed for step in _remedy(violation))
    last = "Only the policy's owner should relax a limit, and waiving the audit does not override one."
    return Obstacle([_violation(*each) for each in failed], " ".join([*steps, last]))


def _violation(violation: str, gate: Receipt) -> str:
    if violation not in _VIOLATIONS:
        return _NO_EVIDENCE[violation]
    subject, observed, limit = _VIOLATIONS[violation]
    found = gate["observed"][observed]
    found = label(found) if isinstance(found, str) else number(found)
    return f"{subject} is {found}, and `{limit}` is {gate['policy'][limit]}."


def _remedy(violation: str) -> Iterator[str]:
    if violation in _NO_EVIDENCE:
        yield "Give the attack a `split_column` with enough training rows and others."
    elif violation.endswith("_not_met"):
        yield "Add sites or samples, or leave out a site that is too small."
    else:
        yield "Retrain the model so that it remembers less of its training rows, and evaluate it again."
