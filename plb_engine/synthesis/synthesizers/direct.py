"""Direct: measure the marginals that the workload lists."""

from dataclasses import dataclass
from fractions import Fraction

from plb_engine.accounting.spend import Spend
from plb_engine.synthesis.estimation import Estimator
from plb_engine.synthesis.synthesizers.marginals import Goal, Marginals


@dataclass(frozen=True)
class Direct:
    def column_share(self, goal: Goal) -> Fraction:
        return Fraction(1, 3) if goal.workload else Fraction(1)

    def expected_marginals(self, columns: int, goal: Goal) -> int:
        return len(goal.workload) or columns

    def run(self, marginals: Marginals, estimator: Estimator, goal: Goal, spend: Spend) -> None:
        """Claim: this costs `spend`. Why: the marginals are public, and their shares of it add up to one."""
        weights = list(map(Fraction, goal.workload.values()))
        total = sum(weights)
        estimator.add(marginals.measure(list(goal.workload), [spend.share(each / total) for each in weights]))
