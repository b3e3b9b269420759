"""Policy gates on an evaluation's evidence. They can block sharing, and guarantee nothing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from plb_engine.evaluation.attacks import RISK_LEVELS


@dataclass(frozen=True)
class RiskPolicy:
    max_level: str = "moderate"
    max_member_advantage: float | None = None
    max_attack_auc: float | None = None
    require_attack: bool = False

    @property
    def needs_attack(self) -> bool:
        has_limit = self.max_member_advantage is not None or self.max_attack_auc is not None
        return self.require_attack or has_limit or self.max_level == "low"


@dataclass(frozen=True)
class AggregatePolicy:
    min_clients: int = 1
    min_total_samples: int | None = None
    min_client_samples: int | None = None


def risk_gate(policy: RiskPolicy, audit: Mapping[str, Any] | None) -> dict[str, Any]:
    if audit is None:
        return _gate(policy, {}, ["privacy_attack_required"] * policy.needs_attack)
    observed = {name: audit.get(name) for name in ("risk_level", "member_advantage", "attack_auc")}
    level, violations = observed["risk_level"], []
    if not isinstance(level, str) or level not in RISK_LEVELS:
        violations.append("unknown_risk_level")
    elif RISK_LEVELS[level] > RISK_LEVELS[policy.max_level]:
        violations.append("risk_level_exceeds_policy")
    for name, limit in (("member_advantage", policy.max_member_advantage), ("attack_auc", policy.max_attack_auc)):
        value = observed[name]
        if limit is None:
            continue
        if not isinstance(value, int | float) or not math.isfinite(value):
            violations.append(f"{name}_required")
        elif value > limit:
            violations.append(f"{name}_exceeds_policy")
    return _gate(policy, observed, violations)


def aggregate_gate(policy: AggregatePolicy, site_sizes: Sequence[int]) -> dict[str, Any]:
    found = {
        "min_clients": len(site_sizes),
        "min_total_samples": sum(site_sizes),
        "min_client_samples": min(site_sizes),
    }
    violations = [f"{key}_not_met" for key, least in asdict(policy).items() if found[key] < (least or 0)]
    observed = {"n_clients": len(site_sizes), "total_samples": sum(site_sizes), "min_client_samples": min(site_sizes)}
    return _gate(policy, observed, violations)


def _gate(policy: RiskPolicy | AggregatePolicy, observed: Mapping[str, Any], violations: list[str]) -> dict[str, Any]:
    return {
        "status": "fail" if violations else "pass",
        "publishable": not violations,
        "policy": asdict(policy),
        "observed": observed,
        "violations": violations,
    }
