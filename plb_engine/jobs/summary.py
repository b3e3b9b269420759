"""What a job would cost and need, before it runs. No row is read and nothing is spent."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import polars as pl

from plb_engine.accounting.exact import Number, at_most
from plb_engine.accounting.filters import Balance
from plb_engine.guidance.forecast import Forecast, forecast
from plb_engine.guidance.stand_in import Population
from plb_engine.jobs.receipt import budget_facts
from plb_engine.ledger.charges import period_label
from plb_engine.plain_text import format_table
from plb_engine.release.decision import Decision
from plb_engine.release.policy import Policy, StatedPolicy
from plb_engine.runs.plan import JobPlan


@dataclass(frozen=True, eq=False, repr=False)
class PlanSummary:
    plan: JobPlan
    balance: Balance
    runs_that_fit: int
    policy: StatedPolicy
    outlook: Decision
    """The best decision that a new draw could get from the gate."""
    rows: int | None = None
    """About how many rows the table has, if the user said."""
    people: int | None = None
    target_error: str | None = None
    typical: Mapping[str, Number] | None = None

    def assuming(
        self, *, people: int | None = None, target_error: str | None = None, typical: Mapping[str, Number] | None = None
    ) -> Self:
        """With guesses at the people and at some columns' means, or an error such as "5%" to find the epsilon for."""
        return replace(self, people=people, target_error=target_error, typical=typical)

    @cached_property
    def forecast(self) -> Forecast:
        return forecast(
            self.plan, Population.of(self.plan.spec, self.rows, self.people, self.typical), self.target_error
        )

    @property
    def steps(self) -> list[dict[str, Any]]:
        """A step's noise multiplier is its noise's standard deviation for each unit of sensitivity."""
        total = self.plan.spend.amount
        return [
            {"step": step.label, "share": float(spend.amount / total), "noise_multiplier": spend.multiplier}
            for step, spend in self.plan.spends()
        ]

    @property
    def gate_needs(self) -> list[str]:
        policy = self.policy
        if not self.outlook.is_allowed or not isinstance(policy, Policy):
            stops = ["A new draw would stop before its charge."] * self.outlook.exit_code
            return [self.outlook.explanation, *stops]
        needs = [
            f"The export needs a noisy count of at least {policy.min_samples:,} units.",
            f"It blanks cells with a noisy count under {policy.min_cell_size:,} units.",
        ]
        if policy.max_relative_error:
            needs.append(
                f"It blanks values whose interval reaches over {policy.max_relative_error * 100:g}% from them."
            )
        if not policy.include_input_schema:
            needs.append("It withholds input column names, unless `include_input_schema` is true.")
        if self.rows is not None and self.rows < policy.min_samples:
            needs.append(f"With {self.rows:,} rows, the export will probably be blocked.")
        return needs

    def as_dict(self) -> dict[str, Any]:
        return {
            **budget_facts(self.plan),
            **self.balance.as_dict(),
            "runs_that_fit": self.runs_that_fit,
            "rows": self.rows,
            "noise": self.plan.spend.family.value,
            "steps": self.steps,
            **self.forecast.as_dict(),
            "privacy": self.plan.privacy.as_dict(),
            "gate": {
                "can_export": self.outlook.is_allowed,
                "reason_codes": [] if self.outlook.is_allowed else self.outlook.as_dict()["reason_codes"],
                "needs": self.gate_needs,
            },
        }

    def __repr__(self) -> str:
        table = pl.DataFrame(self.steps).select(
            "step",
            (pl.col("share") * 100).round(1).alias("% of budget"),
            pl.col("noise_multiplier").round_sig_figs(3).alias("noise multiplier"),
        )
        unless = "" if self.plan.probe is None else ", unless a private probe finds that Laplace suits the data better"
        noise = f"The noise is {self.plan.spend.family.title()}{unless}."
        paragraphs = (
            [format_table(table)],
            *self.forecast.paragraphs(self.balance.epsilon_remaining),
            [noise, str(self.plan.privacy)],
            self._budget(),
            self.gate_needs,
        )
        return "\n\n".join(map("\n".join, paragraphs))

    def _budget(self) -> list[str]:
        plan = self.plan
        charged = "" if plan.spec.main.per is None else f", in {period_label(plan.charged) or 'every period'}"
        return [
            f"A run costs epsilon {at_most(plan.cost.epsilon)} and delta {at_most(plan.cost.delta)} "
            f"of the scope {plan.spec.scope}{charged}.",
            f"{self.balance.left.capitalize()} are left. Runs like this that still fit: {self.runs_that_fit:,}.",
        ]
