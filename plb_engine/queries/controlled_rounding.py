"""Round tables that agree so that they still do, as nearly as is quick to find. It is post-processing."""

from collections.abc import Sequence

import numpy as np

from plb_engine.execution.grid import Flags, Floats, Ints
from plb_engine.queries.least_squares import Tables, added_up
from plb_engine.queries.overlaps import Overlaps
from plb_engine.queries.possible_tables import live_in, margins_of

_TRIES = 6


def in_whole_steps(overlaps: Overlaps, live: Sequence[Flags], tables: Tables, step: float) -> Tables:
    """Each margin adds up exactly to the largest of its own margins, and so to the grand total."""
    whole: Tables = {0: np.round(added_up(overlaps, tables, 0) / step)}
    for margin in margins_of(overlaps, tables)[1:]:
        *others, main = overlaps.below(margin)
        parents, is_live = overlaps.parents(margin, main), live_in(overlaps, live, tables, margin)
        values = _adding_up_to(added_up(overlaps, tables, margin) / step, is_live, parents, whole[main])
        beside = [(overlaps.parents(margin, each), whole[each]) for each in others if not overlaps.refines[main, each]]
        whole[margin] = _rounded(values, parents, whole[main], beside)
    return {at: whole[overlaps.of_table[at]] for at in tables}


def _adding_up_to(values: Floats, is_live: Flags, parents: Ints, totals: Floats) -> Floats:
    """A gap is shared out by the cells' fractions where it can be, so that cells which are all but whole stay so."""
    sizes, fractions = np.abs(values), np.abs(values - np.round(values))
    gaps = totals - np.bincount(parents, values, len(totals))
    is_small = np.abs(gaps) <= np.bincount(parents, fractions, len(totals))
    has_size = np.bincount(parents, sizes, len(totals)) > 0
    shares = np.where(is_small[parents], fractions, np.where(has_size[parents], sizes, is_live))
    weights = np.bincount(parents, shares, len(totals))
    return values + shares / np.where(weights > 0, weights, 1)[parents] * gaps[parents]


def _rounded(values: Floats, parents: Ints, totals: Floats, beside: Sequence[tuple[Ints, Floats]]) -> Floats:
    """A cell is rounded up with about the chance of its fraction (Pareto sampling), so that small cells add up.

    The odds are then tilted, a few times, against the cells of any margin `beside` that came out too high.
    """
    floors = np.floor(values + 1e-9)
    fractions = np.clip(values - floors, 1e-300, 1 - 1e-9)
    scores = np.log(fractions / (1 - fractions)) + np.random.default_rng(0).logistic(size=len(values))
    counts = np.bincount(parents, minlength=len(totals))
    places = np.arange(len(values)) - np.repeat(np.cumsum(counts) - counts, counts)
    is_raised = places < np.repeat(np.round(totals - np.bincount(parents, floors, len(totals))), counts)
    slopes = [np.bincount(cells, fractions * (1 - fractions), len(wanted)) + 1 for cells, wanted in beside]
    tries = []
    for _ in range(_TRIES if beside else 1):
        whole = floors.copy()
        whole[np.argsort(parents - np.clip(scores, -900, 900) / 2048)[is_raised]] += 1
        gaps = [np.bincount(cells, whole, len(wanted)) - wanted for cells, wanted in beside]
        tries.append((sum(float(gap @ gap) for gap in gaps), whole))
        for (cells, _), gap, slope in zip(beside, gaps, slopes, strict=True):
            scores -= (gap / slope * (1.5 / len(beside)))[cells]
    return min(tries, key=lambda each: each[0])[1]
