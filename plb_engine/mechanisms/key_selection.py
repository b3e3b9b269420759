"""Choose which open keys to show, by weighted selection in rounds (DP-SIPS: Swanberg, Desfontaines, Haney 2023)."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Family, Spend, ceil_sqrt
from plb_engine.execution.cells import OpenKeys
from plb_engine.execution.grid import ONE, Ints
from plb_engine.execution.key_weights import total_support
from plb_engine.execution.runner import Data
from plb_engine.execution.tallies import weight_column
from plb_engine.kernel.meter import Curator

_USUAL_CAP, _LARGEST_CAP = 100, 10_000
# The first round finds the commonest keys cheaply, so that people spend their weight on the others.
_ROUNDS = {Family.GAUSSIAN: (Fraction(1, 20), Fraction(19, 20)), Family.LAPLACE: (Fraction(1, 10), Fraction(9, 10))}


@dataclass(frozen=True, eq=False)
class Round:
    spend: Spend
    weights: Ints
    """A person with k keys gives each `weights[k - 1]`."""
    threshold: int

    @property
    def people_needed(self) -> float:
        """How many people, each with no other key, give a key an even chance."""
        return self.threshold / int(self.weights[0])


def plan_rounds(spend: Spend, max_keys: int | None) -> list[Round]:
    """The rounds, for people with up to `max_keys` keys each. They follow from public values alone."""
    shares = (Fraction(1),) if max_keys == 1 else _ROUNDS[spend.family]
    return [_plan_round(spend.share(share, of_delta=share), max_keys) for share in shares]


def select_keys(data: Data, curator: Curator, keys: OpenKeys, rounds: list[Round]) -> pl.DataFrame:
    """The keys that pass in any round, sorted.

    Claim: each round costs its spend, threshold delta included. Why: a person's weights have a length of at most
    ONE, which the noise covers on keys that others support too. Each of the k keys that only they support passes
    with probability at most delta / k.
    """
    found = None
    for step in rounds:
        support = data.total(total_support, keys, found, step.weights)
        totals = support.drop_in_place(weight_column()).to_numpy()
        passed = curator.keep(support, totals, ONE, step.threshold, step.spend)
        found = passed if found is None else pl.concat([found, passed])
    assert found is not None
    return found.sort(found.columns, nulls_last=True)


def _plan_round(spend: Spend, max_keys: int | None) -> Round:
    noise = spend.noise(ONE)
    # Where the noise is slight, weights need not be large, so people can support more keys and two suffice to show one.
    ample = min(ONE, 4 * noise.cutoff(spend.threshold_delta / _LARGEST_CAP))
    cap = min(max_keys or _LARGEST_CAP, _LARGEST_CAP, max(_USUAL_CAP, (ONE // ample) ** spend.family.norm))
    counts = range(1, cap + 1)
    if spend.family is Family.LAPLACE:
        weights = [min(ample, ONE // count) for count in counts]
    else:
        weights = [min(ample, ONE * ONE // ceil_sqrt(count * ONE * ONE)) for count in counts]
    # Weights fall and cutoffs rise with the count, so a doubling is covered by its first weight and last cutoff.
    firsts = [1 << doubling for doubling in range(cap.bit_length())]
    threshold = max(weights[k - 1] + noise.cutoff(spend.threshold_delta / min(2 * k - 1, cap)) for k in firsts)
    return Round(spend, np.array(weights, np.int64), threshold)
