"""Choose which open keys to show, by weighted selection in rounds (DP-SIPS: Swanberg, Desfontaines, Haney 2023)."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Family, Spend, ceil_sqrt
from plb_engine.execution.cells import OpenKeys
from plb_engine.execution.grid import ONE, Ints
from plb_engine.kernel.context import Context
from plb_engine.kernel.thresholds import threshold_for
from plb_engine.tuning import shares

_USUAL_CAP, _LARGEST_CAP = 100, 10_000


@dataclass(frozen=True, eq=False)
class Round:
    spend: Spend
    weights: Ints
    """A person with k keys gives each `weights[k - 1]`."""

    @property
    def people_needed(self) -> float:
        """How many people, each with no other key, give a key an even chance."""
        return threshold_for(self.weights, self.spend) / int(self.weights[0])


def plan_rounds(spend: Spend, max_keys: int | None) -> list[Round]:
    """The rounds, for people with up to `max_keys` keys each. They follow from public values alone."""
    parts = (Fraction(1),) if max_keys == 1 else shares.KEY_ROUNDS[spend.family]
    return [_plan_round(spend.share(part, of_delta=part), max_keys) for part in parts]


def select_keys(context: Context, keys: OpenKeys, rounds: list[Round]) -> pl.DataFrame:
    """The keys that pass in any round, sorted."""
    found = None
    for step in rounds:
        passed = context.key_support(keys, found, step.weights).keep(step.spend)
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
    return Round(spend, np.array(weights, np.int64))
