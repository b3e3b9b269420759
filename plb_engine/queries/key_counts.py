"""Counts from the noisy support that chose the open keys. All of this is post-processing."""

import math
from dataclasses import replace

import numpy as np

from plb_engine.accounting.spend import Family
from plb_engine.execution.grid import Floats
from plb_engine.mechanisms.key_selection import ChosenKeys
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.influences import Influence, LevelCells, influence_of_people
from plb_engine.queries.measurement import AggregateId, Clipping, Measured
from plb_engine.tuning.bound_choice import Loss
from plb_sql.query import Aggregate, Function

_MISS = 0.025
"""The chance that each end of an interval may miss."""
_KEYS_TO_A_FIT = 256


class LeftToSupport(Measured):
    """Stands for a count that is not measured, since the keys' support gives it."""

    def __init__(self) -> None:
        self.clipping = Clipping(1.0, Loss())

    def estimates(self) -> dict[AggregateId, Estimate]:
        return {}

    def influence(self, aggregate: Aggregate, place: LevelCells) -> Influence:
        return influence_of_people(aggregate, place, 1)


def is_plain_count(aggregate: Aggregate) -> bool:
    return aggregate.function in (Function.COUNT, Function.COUNT_UNITS) and aggregate.filter is None


def support_of(selection: ChosenKeys) -> Estimate:
    """Each key's support, which is its count where a unit has one row.

    Claim: the interval holds 95% of the time given that the key is shown, whatever its true support. Why: passing
    only makes noise larger, so the usual upper end holds, and the lower end is taken from the noise of keys that pass.
    """
    value = selection.support
    deviation = np.array([each.support.deviation for each in selection.rounds])[selection.round]
    threshold = np.array([each.threshold for each in selection.rounds])[selection.round]
    down = deviation * _luck((value - threshold) / deviation, selection.family)
    up = deviation * selection.family.deviations_for_95
    return Estimate(value, np.maximum(value - down, 0), value + up, {selection: 1.0})


def _luck(lead: Floats, family: Family) -> Floats:
    """For a key that passed by `lead`, the noise x with P(noise >= x | noise >= x - lead) = _MISS; in deviations."""
    if family is Family.LAPLACE:
        # Below the threshold every true value is as likely to pass by this much, so a small lead rules none out.
        scales = lead * math.sqrt(2)
        luck = np.log(1 / (2 * _MISS)) - np.log((1 + np.sqrt(1 - np.minimum(np.exp(-scales) / _MISS, 1))) / 2)
        return np.where(scales > -math.log(_MISS), luck / math.sqrt(2), np.inf)
    leads, lucks = _gaussian_luck()
    return np.interp(lead, leads, lucks, left=np.inf)


def _gaussian_luck() -> tuple[Floats, Floats]:
    """Ascending leads and their luck, for thresholds from 30 deviations above the truth down to 6 below."""
    points = np.linspace(31, -6, 741)
    log_tails = np.log([math.erfc(point / math.sqrt(2)) / 2 for point in points])
    lucks = np.interp(log_tails[20:] + math.log(_MISS), log_tails, points)
    return lucks - points[20:], lucks


def count_of(selection: ChosenKeys, measured: Estimate | None) -> Estimate:
    """The count where a unit has one row: the support, averaged by inverse variance with an independent measurement.

    A key that barely passed has a long way to its lower end, and so leans on the measurement.
    """
    own = support_of(selection)
    own = replace(own, low=np.minimum(np.maximum(own.low, 1), own.value))
    if measured is None:
        return own
    # A measured count's lower end stops at zero, so only its upper end shows its noise.
    reaches = own.value - own.low, measured.high - measured.value
    weight = 1 / (1 + (reaches[0] / np.maximum(reaches[1], 1e-9)) ** 2)
    parts = (weight, own), (1 - weight, measured)
    value = weight * own.value + (1 - weight) * measured.value
    down = np.hypot(weight * reaches[0], (1 - weight) * np.maximum(measured.value - measured.low, reaches[1]))
    ups = [share * (each.high - each.value) for share, each in parts]
    up = np.hypot(*ups)
    loadings = {
        source: loading * own_up / np.maximum(up, 1e-9)
        for own_up, (_, each) in zip(ups, parts, strict=True)
        for source, loading in each.loadings.items()
    }
    return Estimate(value, value - down, value + up, loadings).within(1, np.inf)


def steadied(people: Estimate, deviation: float, selection: ChosenKeys) -> Estimate:
    """Counts of people, drawn towards what their support predicts, as far as their noise explains the gaps.

    Among keys of like support, a count is about a fixed multiple of it. Shrinking towards that fit (James and Stein
    1961) lowers their total squared error. A key may be unlike the others, so its interval does not rest on the fit:
    it only gains from the fact that no count is below its support.
    """
    value = people.value.copy()
    for number in range(len(selection.rounds)):
        cells = np.flatnonzero(selection.round == number)
        cells = cells[np.argsort(selection.support[cells], kind="stable")]
        for alike in np.array_split(cells, len(cells) // _KEYS_TO_A_FIT + 1) if len(cells) > 3 else ():
            support = selection.support[alike]
            gaps = value[alike] - support * (support @ value[alike]) / (support @ support)
            noise = (len(alike) - 3) * deviation**2
            value[alike] -= gaps * noise / max(float(gaps @ gaps), noise)
    low = np.minimum(np.maximum(people.low, support_of(selection).low), people.high)
    return replace(people, value=np.clip(value, low, people.high), low=low)
