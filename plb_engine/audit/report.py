"""What an audit found."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from decimal import ROUND_FLOOR
from typing import Any, ClassVar

import polars as pl

from plb_engine.accounting.exact import readable
from plb_engine.audit.bounds import Parameter
from plb_engine.audit.experiments import WHOLE_JOB
from plb_engine.errors import VerificationFailed
from plb_engine.plain_text import format_table

LABEL = "Empirical audit on made-up tables. It can find a privacy fault, and cannot prove that there is none."
_STATISTICS = (
    "Each test was chosen on half of its runs and scored on the other half, with Clopper-Pearson limits, corrected for "
    "the number of checks."
)
_CHECKS_SHOWN = 60


@dataclass(frozen=True)
class Check:
    step: str
    noise: str
    canary: str
    is_magnified: bool
    runs: int
    """On each table."""
    parameter: Parameter
    claimed: float
    lower_bound: float

    @property
    def passed(self) -> bool:
        return self.lower_bound <= self.claimed


@dataclass(frozen=True, repr=False)
class Audit:
    method: ClassVar[str] = (
        "Each mechanism was called many times on two neighbouring values, for an observer who knows both and sees "
        f"only its output. {_STATISTICS}"
    )

    risk: float
    """The most that the chance can be of any bound here being too high."""
    checks: Sequence[Check]
    divergences: Sequence[str]
    """Differences between neighbours that no noise covers. Each is a fault, and needs no statistics."""

    @property
    def passed(self) -> bool:
        return not self.divergences and all(check.passed for check in self.checks)

    @property
    def exit_code(self) -> int:
        return 0 if self.passed else VerificationFailed.exit_code

    def as_dict(self) -> dict[str, Any]:
        return {
            "guarantee": "empirical_audit",
            "label": LABEL,
            "passed": self.passed,
            "confidence": 1 - self.risk,
            "method": self.method,
            "checks": [asdict(check) | {"passed": check.passed} for check in self.checks],
            "divergences": list(self.divergences),
        }

    def __repr__(self) -> str:
        rows = pl.DataFrame([_row(check) for check in sorted(self.checks, key=lambda check: check.passed)])
        faults = len(self.divergences) + sum(not check.passed for check in self.checks)
        lines = [
            f"{format_table(rows, _CHECKS_SHOWN)}\n\n{self.method}\n",
            *(f"FAULT: {divergence}." for divergence in self.divergences),
            *self._findings(),
            f"FAILED. Faults found: {faults:,}. Do not run this on private data."
            if faults
            else f"Passed: none of {len(self.checks):,} bounds is above its claim.",
            f"{LABEL} No private row was read. Nothing was spent.",
        ]
        return "\n".join(lines)

    def _findings(self) -> list[str]:
        return [f"All bounds hold with confidence 1 - {readable(self.risk)}."]


@dataclass(frozen=True, repr=False)
class JobAudit(Audit):
    method: ClassVar[str] = (
        "The plan ran on a made-up table, and again with each canary added. Its private steps were then drawn afresh, "
        "with earlier adaptive choices held fixed, for an observer who knows both tables and sees every noisy value. "
        "Keys and candidates were shifted alike on both tables to where the canary decides them. A magnified check "
        f"gives the same code a budget at which a fault is easy to see. {_STATISTICS}"
    )

    epsilon: float
    delta: float
    untested: Sequence[str]
    """Steps that no canary moved."""

    @property
    def epsilon_lower_bound(self) -> float:
        """For the whole job, at its delta."""
        whole = (each for each in self.checks if each.step == WHOLE_JOB and each.parameter is Parameter.EPSILON)
        return max((each.lower_bound for each in whole), default=0.0)

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | {
            "claimed_epsilon": self.epsilon,
            "delta": self.delta,
            "epsilon_lower_bound": self.epsilon_lower_bound,
            "untested_steps": list(self.untested),
        }

    def _findings(self) -> list[str]:
        return [
            *[f"Not tested, as no canary moved them: {', '.join(self.untested)}."] * bool(self.untested),
            f"At delta {readable(self.delta)}, epsilon is at least {_rounded_down(self.epsilon_lower_bound)}; "
            f"the job claims {readable(self.epsilon)}.",
            *super()._findings(),
        ]


def _row(check: Check) -> dict[str, object]:
    return {
        "step": check.step,
        "noise": check.noise,
        "budget": "magnified" if check.is_magnified else "own",
        "canary": check.canary,
        "runs": check.runs,
        "claim": f"{check.parameter} {readable(check.claimed, 3)}",
        "at least": _rounded_down(check.lower_bound),
        "result": "ok" if check.passed else "FAULT",
    }


def _rounded_down(bound: float) -> str:
    return readable(bound, 3, ROUND_FLOOR)
