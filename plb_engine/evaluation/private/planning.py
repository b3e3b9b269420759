"""What a private evaluation would cost and need, before it runs."""

from dataclasses import replace
from pathlib import Path

from plb_engine.errors import InputError
from plb_engine.evaluation.config import PrivateMode, load_config
from plb_engine.evaluation.private.releasing import history_of, plan_evaluation
from plb_engine.jobs.summary import PlanSummary
from plb_engine.ledger.scopes import scope_of
from plb_engine.release.decision import AuditStatus
from plb_engine.release.gate import judge_policy
from plb_engine.release.publishing import foresee


def evaluation_plan(path: str | Path, rows: int | None = None) -> PlanSummary:
    """Opens no table and spends nothing. It forecasts no errors, which depend on the model."""
    config = load_config(path)
    if not isinstance(config.privacy, PrivateMode):
        reason = "This evaluation spends no budget, so there is nothing to plan."
        fix = "Run it with `plb run`, or make it private with `privacy: {mode: dp}`."
        raise InputError(reason, place=str(path), fix=fix, code="bad-option")
    plan, _ = plan_evaluation(replace(config, source=None), config.privacy.dataset)
    scope, history, has_audit = scope_of(plan.spec), history_of(plan.spec), config.table.split is not None
    if config.risk_policy.needs_attack and not has_audit:
        outlook = judge_policy(config.policy, AuditStatus.BLOCKED)
    else:
        outlook = foresee(config.policy, history, has_audit=has_audit)
    runs = history.ledger.runs_that_fit(scope, plan.cost)
    return PlanSummary(plan, history.ledger.balance(scope), runs, config.policy, outlook, rows)
