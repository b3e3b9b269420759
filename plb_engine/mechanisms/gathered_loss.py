"""Find whether the people past a bound gather in some cells, so that the loss there is out of all proportion.

Ten such people in a cell are lost in noise. How many there are in all the cells that have too many is one count.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from plb_engine.accounting.spend import Norm, Spend
from plb_engine.execution.gathering import THIN, Surplus
from plb_engine.execution.grid import LENGTH_EDGES, ONE, Ints
from plb_engine.kernel.sealed import SealedTotals
from plb_engine.tuning import shares
from plb_engine.tuning.bound_choice import UNEVEN_LOSS, BoundPlan, Lengths

_DOUBTFUL, _CONFIRMED, _PLAIN = Fraction(1, 8), Fraction(1, 50), Fraction(1, 1000)
"""The chances that noise alone calls for a second count, passes that one, and makes it needless."""
_AMPLE, _FEWEST = 9, 2
"""The people past the bound, in deviations of the first count: what it aims at, and what makes it worth taking."""
_ADDED_ERROR, _ADDED_FOR_GROUP = 0.03, 0.15
"""The most that the first count may add to a total's error. People who are a group apart are likelier to gather."""
_BY_CHANCE, _STRAYS = 1.25, 0.03
"""The people too many that chance brings to a cell, and the share of those past the bound that it puts beyond that."""
_COUNTED = 0.7
"""About what is left in the count of five people in a cell."""
_THIN_BREADTH = {Norm.L1: 1, Norm.L2: 3}
"""Someone who lies in the thin layer has at least so many times more rows than length."""


class Gathering(NamedTuple):
    left: list[Spend]
    """What remains of each group's spend."""
    unseen: list[float | None]
    """For each group, about how many people must gather for the count to be sure of them."""
    is_found: bool = False


def find_gathering(
    surpluses: Callable[[Mapping[int, Surplus]], SealedTotals],
    learnt: Sequence[tuple[Lengths, Spend]],
    plans: Sequence[BoundPlan],
    sizes: Sequence[Sequence[int]],
) -> Gathering:
    """The groups with enough people past their bounds share one count. `sizes` has the cells of each one's tables."""
    spends, family = [spend for _, spend in learnt], learnt[0][1].family
    crowds = [lengths.crowd(plan.edge) for (lengths, _), plan in zip(learnt, plans, strict=True)]
    tested = sorted((at for at, own in enumerate(sizes) if max(own) > 1), key=lambda at: -crowds[at].people)
    while tested:
        pool, fewest = Spend(family, sum((spends[at].amount for at in tested), Fraction(0))), crowds[tested[-1]].people
        needed = (_AMPLE * max(len(sizes[at]) for at in tested) * pool.multiplier / max(fewest, 1)) ** family.norm
        affordable = min(_affordable(learnt[at][0], plans[at]) for at in tested)
        share = max(min(Fraction(min(needed, affordable)), shares.MOST_GATHERING), shares.LEAST_GATHERING)
        if fewest > max(_FEWEST * pool.share(share).multiplier, _BY_CHANCE):
            break
        tested.pop()
    else:
        return Gathering(spends, [None] * len(spends))
    asked = {
        at: Surplus(int(LENGTH_EDGES[plans[at].edge]), UNEVEN_LOSS * crowds[at].loss, crowds[at].excess * ONE)
        for at in tested
    }
    levels = np.hstack([np.tile(_levels(plans[at], own, family.norm), sum(sizes[at])) for at, own in asked.items()])
    gathered, strays = surpluses(asked).beyond(levels), _STRAYS * crowds[tested[0]].people

    def least(part: Fraction, chance: Fraction) -> float:
        return pool.share(part).noise(ONE).cutoff(chance) / ONE + strays

    taken, is_found = Fraction(0), False
    second = min(2 * share, shares.MOST_GATHERING)
    for part, doubtful, sure in ((share, _DOUBTFUL, _PLAIN), (second, _CONFIRMED, _CONFIRMED)):
        (people,), _ = gathered.add_noise(pool.share(part))
        taken, is_found = taken + part, people > least(part, sure)
        if is_found or people <= least(part, doubtful):
            break
    unseen = least(share, _DOUBTFUL) + 2 * pool.share(share).multiplier
    unseen *= sum(len(sizes[at]) for at in asked) / _COUNTED
    left = [spend.share(1 - taken * (at in asked)) for at, spend in enumerate(spends)]
    return Gathering(left, [unseen if at in asked else None for at in range(len(spends))], is_found)


def _levels(plan: BoundPlan, surplus: Surplus, norm: Norm) -> Ints:
    """What a cell may have in each layer. A loss of half the noise's deviation leaves an interval much as it was."""
    slight = plan.multiplier * surplus.bound / surplus.cap / 2 * ONE
    levels = _BY_CHANCE * np.array([[THIN], [ONE - THIN]]) + slight / np.array([[_THIN_BREADTH[norm]], [1]])
    whole: Ints = np.minimum(levels, 2.0**62).astype(np.int64)
    return whole


def _affordable(lengths: Lengths, plan: BoundPlan) -> float:
    """The share of a total's budget that it can spare. That is more, the more of its error comes from the loss."""
    errors = [lengths.log_errors(plan.cells, each)[plan.edge] for each in (plan.multiplier, 0.0)]
    from_noise = max(1 - math.exp(errors[1] - errors[0]), 1e-9)
    added = _ADDED_FOR_GROUP if lengths.has_group_apart else _ADDED_ERROR
    return float(1 - (1 + 2 * added / from_noise) ** (-lengths.norm / 2))
