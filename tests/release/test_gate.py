import copy
import json
from dataclasses import replace

import pytest

from jobs.project import POLICY, Project
from plb_engine.release.gate import judge
from plb_engine.release.policy import InvalidPolicy, Policy
from plb_engine.release.receipts import sealed

WAIVING = Policy("study", enabled=True, require_privacy_audit=False)
STRICT = Policy("study", enabled=True)
RISK_GATE = {"status": "pass", "publishable": True, "policy": {"max_level": "moderate"}}
ATTACK = {"evidence_level": "empirical_audit", "risk_level": "low"}
SHARED = "invalid_candidate_or_insufficient_counts"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLB_HOME", str(tmp_path_factory.mktemp("home")))
        shop = Project(tmp_path_factory.mktemp("shop"))
        return shop, shop.run().receipt


def changed(receipt, path, value):
    receipt = holder = copy.deepcopy(receipt)
    *parents, last = path.split(".")
    for key in parents:
        holder = holder[key]
    holder[last] = value
    return sealed(receipt)


def verdict(receipt, policy):
    decision, shareable = judge(receipt, policy)
    assert (shareable is not None) == decision.is_allowed
    return decision.outcome, *decision.as_dict()["reason_codes"]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (None, ("needs_review", "missing_policy")),
        (InvalidPolicy("bad"), ("needs_review", "invalid_policy")),
        (Policy("study"), ("deny", "release_disabled")),
        (STRICT, ("needs_review", "required_privacy_evidence_missing")),
        (replace(WAIVING, min_samples=301), ("needs_review", SHARED, "insufficient_counts")),
        (replace(WAIVING, min_samples=300), ("allow", "explicit_policy_passed")),
    ],
)
def test_what_the_policy_decides(ran, policy, expected):
    assert verdict(ran[1], policy) == expected


@pytest.mark.parametrize(
    "gate", [{"status": "fail", "publishable": True}, {"status": "pass"}, {"status": "pass", "publishable": 1}, None]
)
def test_waiving_the_audit_overrides_no_upstream_gate(ran, gate):
    receipt = changed(ran[1], "local.release_evidence", {"gates": [RISK_GATE, gate], "audit": ATTACK})
    assert verdict(receipt, WAIVING) == ("deny", "upstream_release_gate_not_passed")


@pytest.mark.parametrize(
    ("gates", "audit", "status"),
    [
        ([RISK_GATE], None, "not_run"),
        ([RISK_GATE], {"passed": True}, "inconclusive"),
        ([RISK_GATE], ATTACK | {"risk_level": "unknown"}, "inconclusive"),
        ([RISK_GATE | {"policy": {"min_clients": 2}}], ATTACK, "inconclusive"),
        ([RISK_GATE], ATTACK, "pass_under_policy"),
    ],
)
def test_only_a_known_audit_under_a_risk_gate_passes(ran, gates, audit, status):
    decision, _ = judge(changed(ran[1], "local.release_evidence", {"gates": gates, "audit": audit}), STRICT)
    assert (decision.audit_status, decision.is_allowed) == (status, status == "pass_under_policy")


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("schema_version", "job-receipt/v2"),
        ("scope", "shareable"),
        ("local", None),
        ("local.release_evidence", {}),
        ("shareable.units", None),
        ("shareable.units", "many"),
        ("shareable.privacy.report.epsilon", "secret"),
        ("shareable.results.spend.units", [9]),
        ("shareable.results.spend.values", [[{"nested": "secret"}] * 3] * 4),
        ("shareable.results.spend.values", [["text", 1, 2]] * 4),
    ],
)
def test_a_corrupt_candidate_is_told_from_low_counts(ran, path, value):
    assert verdict(changed(ran[1], path, value), WAIVING) == ("needs_review", SHARED, "invalid_candidate")


def test_an_edited_receipt_is_not_exported(ran):
    assert verdict({**ran[1], "created_at": "earlier"}, WAIVING)[-1] == "invalid_candidate"


def test_release_check_prints_only_json_and_changes_nothing(ran, plb, tmp_path, private_home):
    shop, policy = ran[0], tmp_path / "policy.yaml"
    before = {path: path.read_bytes() for path in shop.out.iterdir()}
    for text, receipt, expected in [
        (json.dumps(POLICY), shop.receipt, (0, "explicit_policy_passed")),
        (json.dumps(POLICY | {"enabled": False}), shop.receipt, (1, "release_disabled")),
        (json.dumps(POLICY), shop.export, (1, "invalid_candidate")),
        (json.dumps(POLICY), shop.out / "spend.csv", (1, "unreadable_policy_or_artifact")),
        ("[unclosed", shop.receipt, (1, "unreadable_policy_or_artifact")),
    ]:
        policy.write_text(text)
        checked = plb("release-check", receipt, "--policy", policy)
        assert (checked.code, json.loads(checked.out)["reason_codes"][-1]) == expected
    assert {path: path.read_bytes() for path in shop.out.iterdir()} == before
    assert not list(private_home.iterdir())
