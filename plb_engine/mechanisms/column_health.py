"""Find which flags some people's rows have, and then how common those are."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import ONE
from plb_engine.execution.health import Flag
from plb_engine.kernel.context import Context
from plb_engine.tuning import shares

_CLEAR, _DOUBTFUL, _CONFIRMED = Fraction(1, 5000), Fraction(1, 40), Fraction(1, 50)
"""How often noise alone passes each test. A false alarm needs the first, or both others: 1 run in 1,400."""
_PRECISION = 30
"""A figure gets no more budget than brings its noise down to this fraction of the people found."""


class NoisyShare(NamedTuple):
    """With its 95% interval."""

    share: float
    low: float
    high: float


def find_flags(context: Context, table: str, flags: Sequence[Flag], whole: Spend, tables: int) -> dict[int, NoisyShare]:
    """By position, the flags that noise cannot explain, each with the mean share of a unit's rows that have it.

    `whole` is the table's part of the job. Clean data nearly always costs only the first look's share of it.
    The figures come from a look of their own, so that passing a test does not inflate them.
    """
    asked, found = np.arange(len(flags)), dict[int, float]()
    for share, chance in (shares.HEALTH, _CLEAR), (shares.HEALTH_SECOND_LOOK, _CONFIRMED):
        if asked.size:
            spend = whole.share(share)
            people, _ = context.flagged_people(table, [flags[at] for at in asked.tolist()]).add_noise(spend)
            is_found, is_doubtful = (
                people * ONE >= spend.noise(ONE).cutoff(each / len(asked) / tables) for each in (chance, _DOUBTFUL)
            )
            found |= zip(asked[is_found].tolist(), people[is_found], strict=True)
            asked = asked[is_doubtful & ~is_found]
    if not found:
        return {}
    most = whole.share(shares.HEALTH_FIGURES)
    needed = min(_PRECISION * len(found) * most.multiplier / min(found.values()), 1) ** most.family.norm
    spend, ordered = most.share(Fraction(math.floor(99 * needed) + 1, 100)), sorted(found)
    return dict(zip(ordered, _shares(context, table, [flags[at] for at in ordered], spend), strict=True))


def _shares(context: Context, table: str, flags: Sequence[Flag], spend: Spend) -> list[NoisyShare]:
    totals, deviation = context.flag_shares(table, flags).add_noise(spend)
    units = float(totals.sum()) / len(flags)
    reach = spend.family.deviations_for_95 * deviation
    share = np.clip(totals[:-1] / max(units, deviation), 0, 1)
    # Each entry's noise is in the count of units too.
    radius = reach * np.sqrt((1 - share / len(flags)) ** 2 + share**2 / len(flags)) / max(units - reach / 2, reach / 9)
    return list(map(NoisyShare, *np.clip([share, share - radius, share + radius], 0, 1).tolist()))
