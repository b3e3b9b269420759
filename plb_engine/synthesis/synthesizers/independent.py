"""Independent: every column on its own."""

from dataclasses import dataclass
from fractions import Fraction

from plb_engine.accounting.spend import Spend
from plb_engine.synthesis.estimation import Estimator
from plb_engine.synthesis.synthesizers.marginals import Goal, Marginals


@dataclass(frozen=True)
class Independent:
    def column_share(self, goal: Goal) -> Fraction:
        return Fraction(1)

    def expected_marginals(self, columns: int, goal: Goal) -> int:
        return columns

    def run(self, marginals: Marginals, estimator: Estimator, goal: Goal, spend: Spend) -> None:
        """Claim: this costs nothing. Why: the columns' histograms had the whole budget, and are all that it needs."""
