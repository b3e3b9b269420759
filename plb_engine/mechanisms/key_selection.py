"""Choose which open keys to show, by weighted selection in rounds (DP-SIPS: Swanberg, Desfontaines, Haney 2023)."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Family, Spend
from plb_engine.execution.cells import OpenKeys
from plb_engine.execution.grid import ONE, Floats, Ints
from plb_engine.execution.key_weights import KEY_COUNT_EDGES
from plb_engine.kernel.context import Context
from plb_engine.kernel.sealed import KeptKeys, Noisy
from plb_engine.kernel.thresholds import threshold_for
from plb_engine.tuning import shares

_USUAL_CAP = {Family.GAUSSIAN: 64, Family.LAPLACE: 8}
"""A larger cap raises the threshold. Under Laplace noise it adds no weight either: it only spreads it more evenly."""
_LARGEST_CAP = 10_000
_LONG_TAIL = 100
"""If the last early round finds this many keys, many more are likely to lie near the final threshold."""
_VISIBLE = 3
"""A noisy count of people is believed from this many deviations."""


@dataclass(frozen=True, eq=False)
class ChosenKeys:
    """The keys that passed, sorted, and for each its noisy support: a person adds 1 at most, and 1 to an only key."""

    keys: pl.DataFrame
    support: Floats
    round: Ints
    rounds: list[KeptKeys]
    family: Family
    borrowed: Fraction
    """How much was spent beyond the selection's own budget."""

    @property
    def people_needed(self) -> float:
        """How many people, each with no other key, give a key an even chance."""
        return self.rounds[-1].threshold


def select_keys(context: Context, keys: OpenKeys, spend: Spend, loan: Fraction = Fraction(0)) -> ChosenKeys:
    """The keys that pass in any round. The last also spends the amount `loan`, if it looks set to find many.

    Claim: this costs `spend` and what it says that it borrowed. Why: each round costs its own part, and the parts and
    caps follow from public values and earlier noisy outputs.
    """
    most, cap, left = keys.rows.max_rows, _USUAL_CAP[spend.family], Fraction(1)
    rounds: list[KeptKeys] = []

    def found() -> pl.DataFrame | None:
        return pl.concat(each.keys for each in rounds) if rounds else None

    def take_round(own: Spend, cap: int) -> None:
        rounds.append(context.key_support(keys, found(), _weights(own, cap, most)).keep(own))

    early = () if most == 1 else shares.EARLY_KEY_ROUNDS[spend.family]
    for planned in early:
        part = early[0] if rounds and rounds[-1].keys.is_empty() else planned
        take_round(spend.share(part, of_delta=part), cap)
        left -= part
    borrowed = loan if rounds and rounds[-1].keys.height >= _LONG_TAIL else Fraction(0)
    last = spend.share(left + borrowed / spend.amount, of_delta=left)
    if spend.family is Family.GAUSSIAN and (most is None or most > cap):
        holders = context.key_holders(keys, found()).add_noise(last.share(shares.KEY_CAP))
        last = last.share(1 - shares.KEY_CAP, of_delta=Fraction(1))
        cap = _best_cap(holders, last, most)
    take_round(last, cap)
    return _gathered(rounds, spend.family, borrowed)


def people_needed(spend: Spend, max_keys: int | None) -> float:
    """A forecast of `ChosenKeys.people_needed`, from public values alone."""
    weights = _weights(spend, _USUAL_CAP[spend.family], max_keys)
    return threshold_for(weights, spend) / int(weights[0])


def _weights(spend: Spend, cap: int, max_keys: int | None) -> Ints:
    """A person with k keys gives each `weights[k - 1]`."""
    norm = spend.family.norm
    # Where the noise is slight, weights need not be large, so people can support more keys and two suffice to show one.
    ample = min(ONE, 4 * spend.noise(ONE).cutoff(spend.threshold_delta / _LARGEST_CAP))
    counts = np.arange(1, min(max_keys or _LARGEST_CAP, _LARGEST_CAP, max(cap, (ONE // ample) ** norm)) + 1)
    weights: Ints = ((ONE**norm // counts) ** (1 / norm)).astype(np.int64)
    weights -= weights**norm > ONE**norm // counts  # A float's root may have been rounded up.
    return weights.clip(max=ample)


def _best_cap(holders: Noisy, spend: Spend, max_keys: int | None) -> int:
    """The cap under which people's total weight is worth the most thresholds."""
    people = np.where(holders.values > _VISIBLE * holders.deviation, holders.values, 0)
    # Noise may hide some people with many keys, and too low a cap costs far more than too high a one.
    people[KEY_COUNT_EDGES.searchsorted(_USUAL_CAP[spend.family])] += holders.deviation
    typical = np.ceil(KEY_COUNT_EDGES * 0.7).astype(np.int64)

    def worth(cap: int) -> float:
        weights = _weights(spend, cap, max_keys)
        supported = np.minimum(typical, len(weights))
        return float(people @ (supported * weights[supported - 1])) / threshold_for(weights, spend)

    return max(map(int, KEY_COUNT_EDGES[: np.flatnonzero(people)[-1] + 1]), key=worth)


def _gathered(rounds: list[KeptKeys], family: Family, borrowed: Fraction) -> ChosenKeys:
    keys = pl.concat(each.keys for each in rounds)
    order = keys.select(pl.arg_sort_by(keys.columns, nulls_last=True)).to_series().to_numpy()
    support = np.concatenate([each.support.values for each in rounds])
    numbers = np.repeat(np.arange(len(rounds)), [each.keys.height for each in rounds])
    return ChosenKeys(keys[order], support[order], numbers[order], rounds, family, borrowed)
