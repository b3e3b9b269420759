from importlib.metadata import EntryPoint, EntryPoints

import numpy as np
import polars as pl
import pytest
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

from evaluation.prediction_tables import POLICY, attack, evaluate, table
from plb_engine.evaluation import attacks
from plb_engine.evaluation.gates import RiskPolicy, risk_gate
from plb_engine.evaluation.predictions import Predictions
from plb_engine.evaluation.tasks import Task

SPLIT = {"split_column": "split"}


def leaky(size=400):
    closer = (pl.col("prediction") + 4 * pl.col("target")) / 5
    rows = table("regression", size, digits=1)
    return rows.with_columns(prediction=pl.when(split="train").then(closer).otherwise("prediction"))


def test_the_figures_equal_independent_ones_and_a_leak_blocks_by_default(tmp_path):
    rows = leaky()
    outcome = evaluate(tmp_path, rows, input=SPLIT, release=POLICY)
    loss, is_member = (rows["target"] - rows["prediction"]).abs().to_numpy(), (rows["split"] == "train").to_numpy()
    audit, test = attack(outcome), ks_2samp(loss[is_member], loss[~is_member])
    assert audit["attack_auc"] == pytest.approx(roc_auc_score(is_member, -loss), abs=1e-9)
    assert (audit["member_advantage"], audit["loss_threshold"]) == pytest.approx(
        (test.statistic, test.statistic_location)
    )
    assert audit["loss_gap"] == pytest.approx(loss[~is_member].mean() - loss[is_member].mean())
    assert (audit["risk_level"], audit["guarantee"], audit["n_member"]) == ("high", "none", is_member.sum())
    assert audit["held_out_accuracy_lower"] > 0.65
    assert (outcome.decision.reason, outcome.decision.exit_code) == ("upstream_release_gate_not_passed", 1)
    assert evaluate(
        tmp_path, rows, input=SPLIT, release=POLICY, privacy={"risk_policy": {"max_level": "high"}}
    ).decision.is_allowed


def chance_audit(random, people, rows_each=1):
    person = np.repeat(np.arange(people), rows_each)
    rows = Predictions(
        Task.REGRESSION, (), random.random(people)[person], [np.zeros((len(person), 1))], person, person % 2 == 0
    )
    return attacks.loss_threshold_attack(rows)


@pytest.mark.parametrize("rows_each", [1, 10])
def test_chance_does_not_read_as_risk(rows_each):
    random = np.random.default_rng(0)
    audits = pl.DataFrame([chance_audit(random, 100, rows_each) for _ in range(300)])
    assert audits["member_advantage"].mean() > 0.15
    assert (audits["risk_level"] == "low").mean() > 0.93
    assert audits["held_out_accuracy"].mean() == pytest.approx(0.5, abs=0.015)
    assert (audits["held_out_accuracy_lower"] <= 0.5).mean() > 0.95


def test_an_audit_too_small_to_show_anything_passes_no_gate():
    audit = chance_audit(np.random.default_rng(0), 6)
    assert risk_gate(RiskPolicy(), audit)["violations"] == ["unknown_risk_level"]


def test_risk_policies_name_each_violation():
    strict = RiskPolicy("low", 0.2, 0.6)
    audit = {"risk_level": "moderate", "member_advantage": 0.2, "attack_auc": 0.61}
    assert risk_gate(strict, audit)["violations"] == ["risk_level_exceeds_policy", "attack_auc_exceeds_policy"]
    assert risk_gate(strict, {"risk_level": "low", "attack_auc": 0.5})["violations"] == ["member_advantage_required"]
    assert risk_gate(strict, None)["violations"] == ["privacy_attack_required"]
    assert risk_gate(RiskPolicy(), None)["publishable"]


def boastful(rows):
    return {"risk_level": "low", "rows": len(rows), "guarantee": "formal_dp"}


def test_a_package_can_add_an_attack_but_not_a_guarantee(tmp_path, monkeypatch):
    installed = EntryPoints([EntryPoint("boastful", f"{__name__}:boastful", attacks.ENTRY_POINT_GROUP)])
    monkeypatch.setattr(attacks, "entry_points", installed.select)
    audit = attack(evaluate(tmp_path, leaky(), input=SPLIT, privacy={"attack": "boastful"}))
    assert (audit["rows"], audit["guarantee"], audit["baseline"]) == (400, "none", False)
