"""The meter on the three private steps."""

from fractions import Fraction
from numbers import Integral

import polars as pl

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.spend import Family, Spend
from plb_engine.errors import EngineBug
from plb_engine.execution.grid import Floats, Ints
from plb_engine.kernel.draws import NOISY_TOTAL, AnyChoices, Candidates, Draws


def require(condition: object, what: str) -> None:
    """Stop a run that breaks a rule of the kernel. Each condition is on public or noisy values."""
    if not condition:
        raise EngineBug(f"{what}. Nothing was released.")


def whole_bound(bound: int) -> int:
    """A fraction of a step in a total would show through integer noise, and a NumPy integer wraps when squared."""
    require(isinstance(bound, Integral) and bound > 0, "A bound must be a whole number above zero")
    return int(bound)


class Meter:
    """Claim: all the steps that it lets through cost no more than `allowance` together.

    Why: each gets the least noise that its spend buys, and spends add up even when earlier outputs choose them.
    Given a `rho`, their costs in zCDP add up to no more than that either, which makes it a filter for zCDP.
    """

    def __init__(self, draws: Draws, allowance: Spend, rho: Fraction | None = None) -> None:
        self._draws, self._remaining, self._rho = draws, allowance, rho

    @property
    def remaining(self) -> Spend:
        return self._remaining

    def add_noise(self, totals: Ints, sensitivity: int, spend: Spend) -> tuple[Floats, float]:
        """The noisy totals, and the noise's standard deviation."""
        self._use(spend)
        noise = spend.noise(sensitivity)
        return self._draws.perturb(totals, noise), noise.deviation

    def keep(
        self, candidates: Candidates, sensitivity: int, threshold: int, spend: Spend
    ) -> tuple[pl.DataFrame, Floats]:
        """The keys that reach the threshold, sorted, in buffers that never held the others; and their noisy totals."""
        self._use(spend)
        kept = self._draws.keep_all(candidates, spend.noise(sensitivity), threshold)
        kept = kept.sort(kept.drop(NOISY_TOTAL).columns, nulls_last=True)
        noisy = kept.drop_in_place(NOISY_TOTAL).to_numpy()
        return pl.DataFrame(kept.to_dict(as_series=False), schema=kept.schema), noisy

    def choose(self, choices: AnyChoices, spend: Spend) -> Ints:
        """The exponential mechanism: for each choice, the position of one candidate."""
        self._use(spend, is_choice=True)
        return self._draws.choose_all(choices, spend.choice_epsilon / choices.sensitivity)

    def switch_to_gaussian(self, threshold_share: Fraction) -> None:
        """Turn the rest of a pure allowance into Gaussian noise, keeping this share of its delta for thresholds.

        Claim: the whole run is still (epsilon, delta)-DP for the first allowance. Why: what follows is calibrated
        to the epsilon and delta that remain, and basic composition lets later steps depend on earlier ones.
        """
        left = self._remaining
        require(left.family is Family.LAPLACE and 0 <= threshold_share < 1, "The noise family cannot change")
        delta = left.threshold_delta
        self._remaining = Spend.covered_by(Cost.gaussian(left.amount, delta, threshold_delta=delta * threshold_share))

    def _use(self, spend: Spend, *, is_choice: bool = False) -> None:
        left = self._remaining
        fits = 0 < spend.amount <= left.amount and 0 <= spend.threshold_delta <= left.threshold_delta
        require(fits and spend.family is left.family, "A step asked for more than the release was charged")
        if self._rho is not None:
            self._rho -= spend.choice_rho if is_choice else spend.rho
            require(self._rho >= 0, "A step asked for more rho than the release was charged")
        self._remaining = Spend(left.family, left.amount - spend.amount, left.threshold_delta - spend.threshold_delta)
