"""`plb plan` on the example evaluations."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import plb_engine as plb
from plb_cli.app import app
from plb_engine.evaluation.private.planning import evaluation_plan


@pytest.fixture
def examples(tmp_path):
    source = Path(__file__).parents[2] / "data/evaluation"
    return shutil.copytree(source, tmp_path / "evaluation", ignore=shutil.ignore_patterns("reports"))


def test_plan_opens_no_table_and_spends_nothing(examples):
    (examples / "logistic.csv").unlink()
    done = CliRunner().invoke(app, ["plan", str(examples / "private.yaml"), "--json"])
    plan = json.loads(done.stdout)
    assert (plan["epsilon"], plan["epsilon_spent"], plan["gate"]["can_export"]) == (2, 0, True)
    assert sum(step["share"] for step in plan["steps"]) == pytest.approx(1)


def test_plan_foresees_the_charge_and_the_review_of_a_second_draw(examples):
    config = examples / "private.yaml"
    before = evaluation_plan(config)
    plb.run_evaluation(config)
    after = evaluation_plan(config)
    assert before.balance.epsilon_remaining - after.balance.epsilon_remaining == before.plan.cost.epsilon
    assert after.outlook.reason == "changed_repeated_release_requires_review"


def test_plan_foresees_a_block_by_the_risk_policy(examples):
    config = examples / "private.yaml"
    config.write_text(config.read_text().replace("epsilon: 2", "epsilon: 2, risk_policy: {require_attack: true}"))
    with pytest.raises(plb.ExportBlocked) as blocked:
        plb.run_evaluation(config)
    assert evaluation_plan(config).outlook.reason == blocked.value.decision.reason


def test_exact_evaluation_has_no_plan(examples):
    with pytest.raises(plb.InputError, match="spends no budget"):
        evaluation_plan(examples / "exact.yaml")
