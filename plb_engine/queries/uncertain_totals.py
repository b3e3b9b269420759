"""Noisy totals made ready for formulas: given error bars, which formulas carry on."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from plb_engine.accounting.spend import Family
from plb_engine.execution.grid import ONE, Flags, Floats
from plb_engine.execution.measures import Group
from plb_engine.mechanisms.totals import NoisyGroup
from plb_engine.queries.estimates import Estimate, combine, distances
from plb_engine.tuning.bound_choice import UNEVEN_LOSS

_OWN_LOSS, _OWN_SCATTER = 0.5, 0.5
"""The same people make all totals lose, so ratios move less. Each total is allowed this much of its loss apart."""
_OWN_WEIGHT_LOSS = 1.2
"""Surveys sample by what they measure, so the largest weights may have quite other values than the rest."""
_FALSE_PRESENCE, _FALSE_CORRECTION = 1e-6, 0.02


@dataclass(frozen=True, eq=False)
class Total:
    """One part in each cell. The truth is within `radius` of some point from `value - restored` to `value + lost`."""

    value: Floats
    radius: Floats
    restored: Floats
    lost: Floats
    scatter: Floats
    """How much more or less chance may have made it lose, together with the other totals."""
    moves: Mapping[Hashable, Floats] = field(default_factory=dict)
    """Noise beyond `radius`: how far each source moves it, as that moves other totals too."""
    gathered: tuple[Floats, Floats] | None = None
    """How far down and up heavy people in the cell may take it, whatever they do to the other totals."""

    @property
    def reach(self) -> Floats:
        reach: Floats = np.sqrt(self.radius**2 + sum(move**2 for move in self.moves.values()))
        return reach


def uncertain_totals(groups: Sequence[Group], noisy: Sequence[NoisyGroup], family: Family) -> list[list[Total]]:
    """The parts of each group of one measure."""
    rounding = rounding_error([each.values for each in noisy])
    totals = []
    for group, each in zip(groups, noisy, strict=True):
        noise = family.deviations_for_95 * each.deviation + (0 if group.counts_rows else rounding)
        parts = [uncertain_total(part, noise, each, group) for part in each.values]
        if loose := each.loose:
            (again,) = uncertain_totals([group], [loose], family)
            clear = beyond_noise(loose.values.size, 1, family, _FALSE_CORRECTION) * loose.deviation
            parts = [reaching(*own, group.is_signed, clear) for own in zip(parts, again, strict=True)]
        totals.append(parts)
    return totals


def reaching(total: Total, loose: Total, is_signed: bool, clear: float = math.inf) -> Total:
    """Reach as far as the same total under a loose bound, and take that one where they differ by more than `clear`."""
    gap, reach = loose.value - total.value, np.hypot(loose.reach, loose.scatter)
    low, high = gap - reach + np.minimum(loose.lost, 0), gap + reach + np.maximum(loose.lost, 0)
    if not is_signed:  # The tighter bound can only have taken away.
        low, gap, high = np.maximum([low, gap, high], 0)
    shift = np.where(np.abs(gap) > clear, gap, 0)
    gathered = np.minimum(low - shift, 0), np.maximum(high - shift, 0)
    return replace(total, value=total.value + shift, lost=np.zeros(1), gathered=gathered)


def rounding_error(groups: Sequence[Floats]) -> Floats:
    """Rounding a row to the grid moves a part by a step or two, and rows may all round the same way."""
    rounding: Floats = np.max([np.abs(parts).sum(axis=0) for parts in groups], axis=0) * 2 / ONE
    return rounding


def uncertain_total(
    value: Floats, noise: Floats | float, noisy: NoisyGroup, group: Group, tables: Sequence[int] = ()
) -> Total:
    """`tables` has the number of cells in each table, if the values are of several."""
    if not (noisy.loss.high or noisy.scatter):
        none = np.zeros(1)
        return Total(value, noise + none, none, none, none)
    is_signed, apart = group.is_signed, _OWN_WEIGHT_LOSS if group.splits_weight else _OWN_LOSS
    size = np.abs(value) if is_signed else np.maximum(value, 0)
    cells = np.array(tables or [len(value)])
    table = np.repeat(np.arange(len(cells)), cells)
    is_alone, whole = cells[table] == 1, np.bincount(table, size)[table]
    restored = size * noisy.restored
    lost = size * noisy.loss.high * np.where(is_alone, 1, UNEVEN_LOSS) - restored
    scatter = 2 * noisy.scatter * np.sqrt(size / np.where(whole > 0, whole, 1)) * (is_signed | ~is_alone)
    own = 1.0 if is_signed else _OWN_SCATTER
    radius = np.sqrt(noise**2 + (own * scatter) ** 2 + (apart * (size * noisy.loss.high - restored)) ** 2)
    lost = lost * np.sign(value) if is_signed else lost
    return Total(value + restored, radius, restored, lost, scatter * math.sqrt(1 - own**2))


def without_idle_noise(absent: Total, deviation: float) -> Total:
    """Most columns have no NULLs. Unless cells show some, alone or together, leave their noise out of the counts."""
    is_quiet = np.abs(absent.value) < deviation * max(3.0, math.log(10 * len(absent.value) or 1) / math.sqrt(2))
    if absent.value[is_quiet].sum() > 2.5 * deviation * math.sqrt(is_quiet.sum()):
        return absent
    return replace(absent, value=np.where(is_quiet, 0.0, absent.value))


def stands_clear(noisy: NoisyGroup, family: Family) -> Flags:
    """The cells whose parts add up to more than noise would, in any of them."""
    deviations = beyond_noise(noisy.values.size, len(noisy.values), family)
    is_clear: Flags = np.abs(noisy.values.sum(axis=0)) > deviations * noisy.deviation
    return is_clear


def beyond_noise(values: int, parts: int, family: Family, chance: float = _FALSE_PRESENCE) -> float:
    """What noise all but never brings a sum of so many parts to, in any of so many values; in one part's deviations."""
    surprise = math.log(max(values, 1) / chance)
    return surprise / math.sqrt(2) + 2 * (parts - 1) if family is Family.LAPLACE else math.sqrt(2 * surprise * parts)


def propagate(formula: Callable[[Sequence[Floats]], Floats], totals: Sequence[Total], measure: Hashable) -> Estimate:
    """Move each total to the ends of its noise in turn, then all of them together by what bounding may have lost."""
    values = [total.value for total in totals]
    value = formula(values)
    noise: dict[Hashable, list[Floats]] = {
        total: [formula([*values[:i], total.value + sign * total.radius, *values[i + 1 :]]) for sign in (-1, 1)]
        for i, total in enumerate(totals)
        if total.radius.any() or not total.moves
    }
    for source in dict.fromkeys(source for total in totals for source in total.moves):
        noise[source] = [formula([t.value + sign * t.moves.get(source, 0.0) for t in totals]) for sign in (-1, 1)]
    if any(total.scatter.any() for total in totals):
        noise[measure, "scatter"] = [formula([t.value + sign * t.scatter for t in totals]) for sign in (-1, 1)]
    bias = [formula([t.value - t.restored for t in totals]), formula([t.value + t.lost for t in totals])]
    if any(total.gathered for total in totals):
        ends = [
            [formula([*values[:i], total.value + move, *values[i + 1 :]]) for move in total.gathered]
            for i, total in enumerate(totals)
            if total.gathered
        ]
        below, above = np.add(distances(value, bias), combine(value, ends))
        bias = [value - below, value + above]
    down, up = np.add(combine(value, noise.values()), distances(value, bias))
    with np.errstate(invalid="ignore"):
        swings = {source: np.nan_to_num(high - low) for source, (low, high) in {**noise, measure: bias}.items()}
        whole = np.sqrt(sum(swing**2 for swing in swings.values()))
        loadings = {source: np.where(whole > 0, swing / whole, 1.0) for source, swing in swings.items() if swing.any()}
        return Estimate(value, value - down, value + up, loadings or {measure: np.ones(1)})
