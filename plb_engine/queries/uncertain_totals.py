"""Noisy totals made ready for formulas: fitted to their margins, corrected for bounding, and given error bars."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from plb_engine.accounting.spend import Family
from plb_engine.execution.grid import ONE, Flags, Floats
from plb_engine.execution.measures import Group
from plb_engine.mechanisms.totals import NoisyGroup
from plb_engine.queries.estimates import Estimate, combine, distances
from plb_engine.queries.margins import Margins

_UNEVEN_LOSS = 2.5
"""Heavy people may favour some cells, so intervals allow a cell this many times the overall loss."""
_OWN_LOSS = 1 / 3
"""Totals that share a factor lose together; this much of the loss is also allowed to each apart."""
_FALSE_PRESENCE = 1e-6


@dataclass(frozen=True, eq=False)
class Total:
    """One part in each cell. The truth is within `radius` of some point from `value - down` to `value + up`."""

    value: Floats
    radius: Floats
    down: Floats
    up: Floats


def uncertain_totals(
    groups: Sequence[Group], noisy: Sequence[NoisyGroup], family: Family, margins: Margins | None
) -> list[list[Total]]:
    """The parts of each group of one measure."""
    own = [_correction(each) if each.is_loss_measured else None for each in noisy]
    shared = next((correction for correction in own if correction), 1.0)
    worst_loss = max(each.loss.high for each in noisy)
    variance = 1.0 if margins is None else margins.variance_factors()
    # Rounding a row to the grid moves a part by a step or two, and rows may all round the same way.
    rounding = np.max([np.abs(each.values).sum(axis=0) for each in noisy], axis=0) * 2 / ONE
    rounding = rounding if margins is None else np.abs(margins.fit(rounding))
    totals = []
    for group, each, correction in zip(groups, noisy, own, strict=True):
        values = each.values if margins is None else np.array([margins.fit(part) for part in each.values])
        noise = family.deviations_for_95 * each.deviation * np.sqrt(variance) + (0 if group.counts_rows else rounding)
        # People who are long in one group are scaled in all, but weigh less in the others.
        loss = each.loss.high if correction else max(each.loss.high, worst_loss / 2)
        totals.append([_total(part, noise, each, correction or shared, loss, group.is_signed) for part in values])
    return totals


def _correction(noisy: NoisyGroup) -> float:
    """Give back the measured loss in proportion, as far as that enlarges signal and not just noise."""
    power = float(np.sum(noisy.values.sum(axis=0) ** 2))
    signal = 1 - noisy.values.size * noisy.deviation**2 / power if power else 0.0
    return max(1.0, signal * (1 + noisy.loss.estimate))


def _total(value: Floats, noise: Floats, noisy: NoisyGroup, correction: float, loss: float, is_signed: bool) -> Total:
    if not (loss or noisy.scatter or correction > 1):
        none = np.zeros(1)
        return Total(value, noise + none, none, none)
    size = np.abs(value) if is_signed else np.maximum(value, 0)
    is_alone = len(value) == 1
    down = size * (correction - 1)
    up = np.maximum(size * loss * (1 if is_alone else _UNEVEN_LOSS) - down, 0)
    scatter = 0.0 if is_alone and not is_signed else 2 * noisy.scatter * np.sqrt(size / (size.sum() or 1))
    radius = np.sqrt((noise * correction) ** 2 + scatter**2 + (up * _OWN_LOSS) ** 2)
    if is_signed:
        down, up = down * np.sign(value), up * np.sign(value)
    return Total(value * correction, radius, down, up)


def without_idle_noise(absent: Total, deviation: float) -> Total:
    """Most columns have no NULLs. Unless cells show some, alone or together, leave their noise out of the counts."""
    is_quiet = np.abs(absent.value) < deviation * max(3.0, math.log(10 * len(absent.value) or 1) / math.sqrt(2))
    if absent.value[is_quiet].sum() > 2.5 * deviation * math.sqrt(is_quiet.sum()):
        return absent
    return Total(np.where(is_quiet, 0.0, absent.value), absent.radius, absent.down, absent.up)


def stands_clear(noisy: NoisyGroup, family: Family) -> Flags:
    """The cells whose parts add up to more than noise would, in any of them."""
    surprise, parts = math.log(max(noisy.values.size, 1) / _FALSE_PRESENCE), len(noisy.values)
    deviations = (
        surprise / math.sqrt(2) + 2 * (parts - 1) if family is Family.LAPLACE else math.sqrt(2 * surprise * parts)
    )
    is_clear: Flags = np.abs(noisy.values.sum(axis=0)) > deviations * noisy.deviation
    return is_clear


def propagate(formula: Callable[[Sequence[Floats]], Floats], totals: Sequence[Total], measure: Hashable) -> Estimate:
    """Move each total to the ends of its noise in turn, then all of them together by what bounding may have lost."""
    values = [total.value for total in totals]
    value = formula(values)
    noise: dict[Hashable, list[Floats]] = {
        total: [formula([*values[:i], total.value + sign * total.radius, *values[i + 1 :]]) for sign in (-1, 1)]
        for i, total in enumerate(totals)
    }
    bias = [formula([t.value - t.down for t in totals]), formula([t.value + t.up for t in totals])]
    down, up = np.add(combine(value, noise.values()), distances(value, bias))
    with np.errstate(invalid="ignore"):
        swings = {source: np.nan_to_num(high - low) for source, (low, high) in {**noise, measure: bias}.items()}
        whole = np.sqrt(sum(swing**2 for swing in swings.values()))
        loadings = {source: np.where(whole > 0, swing / whole, 1.0) for source, swing in swings.items() if swing.any()}
        return Estimate(value, value - down, value + up, loadings or {measure: np.ones(1)})
