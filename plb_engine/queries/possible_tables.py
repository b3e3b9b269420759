"""Make tables that agree into ones with no negative cell. All of this is post-processing.

Flooring each cell would swell a sparse table. So, from coarse to fine, cells that are within the noise are drawn
towards what their table's margins predict, and large cells are left alone. Then all are brought back into agreement,
by moves that keep their sign. The grand total stays as it was fitted. bench/tables.py measures the errors.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from plb_engine.execution.grid import Flags, Floats
from plb_engine.queries.least_squares import Tables, added_up, agree
from plb_engine.queries.overlaps import Overlaps

_MOST_SWEEPS, _FEWEST_SWEEPS, _CELL_SWEEPS = 200, 12, 15_000_000
"""The last is cells times sweeps. Past these, margins are left to differ by a little more than rounding."""
_MOST_SHRINKING = -0.9
_SPREAD = 2.0
"""A cell's variance about its prediction, as a multiple of that prediction's square."""
_SURPRISE = 3.0
"""Deviations above its prediction from which a cell is believed."""
_FLOOR = 0.1
"""Of a small cell's prediction. Every cell starts above zero, as no move could raise it from there."""


def not_negative(
    overlaps: Overlaps, live: Sequence[Flags], tables: Tables, deviations: Mapping[int, float], step: float
) -> Tables:
    """`deviations` give the size of each table's noise, and tables are made to agree to a fraction of `step`."""
    if all(values.min(initial=0) >= 0 for values in tables.values()):
        return tables
    total = added_up(overlaps, tables, 0)
    if total[0] <= 0:
        return {at: np.zeros(len(values)) for at, values in tables.items()}
    margins, noise, sizes = {0: total}, {}, overlaps.sizes
    for margin in margins_of(overlaps, tables):
        holders = [at for at in tables if overlaps.refines[overlaps.of_table[at], margin]]
        # A margin's noise lies between a cell's and that of a sum of independent cells.
        noise[margin] = min(deviations[at] * (sizes[overlaps.of_table[at]] / sizes[margin]) ** 0.25 for at in holders)
        values, is_live = added_up(overlaps, tables, margin), live_in(overlaps, live, tables, margin)
        if values.min(initial=0) < 0:
            values = _steadied(overlaps, margins, margin, values, is_live, noise[margin])
        margins[margin] = values
    _reconcile(overlaps, margins, noise, step)
    asked = {at: margins[overlaps.of_table[at]] for at in tables}
    return {at: values * (total[0] / (values.sum() or 1)) for at, values in asked.items()}


def margins_of(overlaps: Overlaps, tables: Tables) -> list[int]:
    return np.flatnonzero(overlaps.refines[overlaps.of_table[list(tables)]].any(axis=0)).tolist()


def live_in(overlaps: Overlaps, live: Sequence[Flags], tables: Tables, margin: int) -> Flags:
    at = next(at for at in tables if overlaps.refines[overlaps.of_table[at], margin])
    return overlaps.add_up(live[at], overlaps.of_table[at], margin) > 0


def _steadied(overlaps: Overlaps, settled: Tables, margin: int, noisy: Floats, is_live: Flags, noise: float) -> Floats:
    """`settled` has the coarser margins. The sums are worked in deviations, which keeps their powers in range."""
    coarser, noisy = overlaps.next_below(margin) * 2, noisy / noise
    predicted = is_live.astype(np.float64)
    for coarse in coarser:
        ratios = settled[coarse] / noise / np.maximum(overlaps.add_up(predicted, margin, coarse), 1e-100)
        predicted = predicted * ratios[overlaps.parents(margin, coarse)]
    surprise = np.clip((noisy - predicted) / _SURPRISE, 0, 1e9) ** 2
    variance = _SPREAD * predicted**2 + surprise * surprise * surprise
    values = np.maximum(noisy + (predicted - noisy) / (1 + variance), _FLOOR * np.minimum(predicted, 1))
    for coarse in coarser:  # What this added or took is put right among the cells that are still in doubt.
        doubt = values / (1 + (values / _SURPRISE) ** 2)
        gaps = settled[coarse] / noise - overlaps.add_up(values, margin, coarse)
        moves = np.clip(gaps / (overlaps.add_up(doubt, margin, coarse) + 1), -0.7, 2)
        values = values + doubt * moves[overlaps.parents(margin, coarse)]
    return np.where(is_live, np.maximum(values, 1e-9), 0) * noise


def _reconcile(overlaps: Overlaps, margins: Tables, noise: Mapping[int, float], step: float) -> None:
    """Small cells move in proportion to their size, and so keep their sign. Large cells all move alike."""
    finer: dict[int, list[int]] = {}
    for margin in margins:
        for coarse in overlaps.next_below(margin):
            finer.setdefault(coarse, [coarse]).append(margin)
    order = sorted(finer)
    for _ in range(min(max(_CELL_SWEEPS // sum(map(len, margins.values())), _FEWEST_SWEEPS), _MOST_SWEEPS)):
        largest = 0.0
        order.reverse()
        for coarse in order:
            ease = {at: margins[at] * (noise[at] ** 2 / (margins[at] + noise[at])) for at in finer[coarse]}
            ease[coarse] *= coarse > 0
            for at, (gaps, moves) in agree(overlaps, coarse, {at: (at, margins[at], ease[at]) for at in ease}).items():
                margins[at] = margins[at] + ease[at] * np.maximum(moves, _MOST_SHRINKING / noise[at])
                largest = max(largest, np.abs(gaps).max(initial=0))
        if largest < step / 8:
            return
