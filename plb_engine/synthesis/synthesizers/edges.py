"""Find the values at which another column's label stops or starts, such as the age below which nobody is married.

A bin across such an edge would mix the two sides, however well its marginals were measured.
"""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import Floats
from plb_engine.execution.marginals import ROW, CodedRows
from plb_engine.kernel.marginals import Candidate
from plb_engine.synthesis.binning import Column
from plb_engine.synthesis.cells import Cells, Ranges
from plb_engine.synthesis.synthesizers.columns import Histograms
from plb_engine.synthesis.synthesizers.marginals import Marginals
from plb_engine.tuning import shares

_AMPLE_ROWS, _LEAST_ROWS = 1500, 250
"""The table's rows for each standard deviation of a measurement's noise."""
_MOST_PAIRS, _MOST_OFFERED = 24, 2_000
_WINDOW = 0.06
"""The share of the rows that is compared on each side of a cut."""
_CLEAR, _DOUBT, _STRAYS = 5, 2.5, 0.03
"""One side stands so many deviations clear. The other is within so many of zero, or has only this share of its rate."""


def with_edges(
    source: Histograms, domains: Mapping[str, Cells], columns: Mapping[str, Column], spend: Spend
) -> tuple[dict[str, Cells], Spend]:
    """The domains with a cut at each edge, and what is left of the spend.

    Claim: this costs the difference. Why: the choices share one part of it equally and the measurements the other.
    Their number, their candidates and the part itself follow from the noisy histograms.
    """
    fields, own = list(columns), list(columns.values())
    partners = list(map(_lasting, own))
    coarse = [at for at, each in enumerate(own) if _cells_a_bin(each).max() > 1 and isinstance(each.cells, Ranges)]
    offers = [(at, other) for at in coarse for other, each in enumerate(partners) if other != at and each.size > 1]
    offers = offers[:: len(offers) // _MOST_OFFERED + 1]
    rows, wanted = float(own[0].counts.sum()) if offers else 0.0, min(len(offers), len(own) // 2 + 1, _MOST_PAIRS)

    def signal(share: Fraction, count: int) -> float:
        return rows * ROW / spend.share(share * (1 - shares.EDGE_CHOICE) / count).noise(source.bound).deviation

    count = next((count for count in range(wanted, 0, -1) if signal(shares.EDGES, count) > _LEAST_ROWS), 0)
    if not count:
        return dict(domains), spend
    share = shares.EDGES
    while share > shares.EDGES / 64 and signal(share / 2, count) > _AMPLE_ROWS:
        share /= 2
    fine = [replace(each, bins=np.arange(each.cells.size)) for each in own]
    coded = [*(own[at] for at in coarse), *(fine[at] for at in coarse), *partners]
    names = [*(fields[at] for at in coarse * 2), *fields]
    codes = [each.locate(pl.col(name)) for each, name in zip(coded, names, strict=True)]
    marginals = Marginals(source.context, CodedRows(source.rows, source.bound, codes, [each.size for each in coded]))
    held = [np.bincount(each.bins, each.counts) / each.counts.sum() for each in coded]
    pairs = [(coarse.index(at), 2 * len(coarse) + other) for at, other in offers]
    choose = marginals.chooser([Candidate((a, b), np.outer(held[a], held[b]).ravel(), 0) for a, b in pairs], rows)
    among, chosen = list(range(len(pairs))), []
    for _ in range(count):
        position, partner = choose(among, spend.share(share * shares.EDGE_CHOICE / count))
        among.remove(pairs.index((position, partner)))
        chosen.append((len(coarse) + position, partner))
    found: dict[str, dict[int, float]] = {}
    for each in marginals.measure_equally(chosen, spend.share(share * (1 - shares.EDGE_CHOICE))):
        column, strengths = coded[each.clique[0]], found.setdefault(names[each.clique[0]], {})
        for cell, strength in _edges(column.counts[:-1], each.counts.reshape(column.size, -1)[:-1], each.deviations[0]):
            strengths[cell] = strengths.get(cell, 0) + strength
    cut = {field: _cut(domains[field], columns[field], strengths) for field, strengths in found.items()}
    return {**domains, **cut}, spend.share(1 - share)


def _cells_a_bin(column: Column) -> np.ndarray:
    return np.bincount(column.bins, column.counts > 0)


def _lasting(column: Column) -> Column:
    """With the bins that a range's new cuts may move merged into one."""
    if not isinstance(column.cells, Ranges):
        return column
    bins = np.where(_cells_a_bin(column)[column.bins] > 1, -1, column.bins)
    return replace(column, bins=np.unique(bins, return_inverse=True)[1])


def _edges(rows: Floats, noisy: Floats, deviation: float) -> list[tuple[int, float]]:
    """The cells at which some labels' rates step from or to nothing, with the height. `noisy` is [cell, label]."""
    used = np.flatnonzero(rows)
    below = np.append(0, rows[used].cumsum())
    sums = np.vstack([np.zeros(noisy.shape[1]), noisy[used].cumsum(axis=0)])
    cuts, reach = np.arange(1, len(used)), _WINDOW * below[-1]
    starts = np.minimum(below.searchsorted(below[cuts] - reach), cuts - 1)
    stops = np.clip(below.searchsorted(below[cuts] + reach), cuts + 1, len(used))
    firsts, lasts = np.array([starts, cuts]), np.array([cuts, stops])
    held = (below[lasts] - below[firsts])[..., None]
    rates, noise = (sums[lasts] - sums[firsts]) / held, deviation * np.sqrt(lasts - firsts)[..., None] / held
    steps = np.abs(rates[1] - rates[0])
    is_empty = rates < _DOUBT * noise + _STRAYS * rates[::-1]
    is_edge = is_empty.any(axis=0) & (steps > _CLEAR * np.hypot(*noise))
    # A rate that only rises slowly from nothing has its steepest step where neither side is empty.
    for cut, start, stop in zip(cuts - 1, starts, stops, strict=True):
        is_edge[cut] &= steps[cut] >= steps[max(start - 1, 0) : stop].max(axis=0)
    heights = (steps * is_edge).sum(axis=1)
    return list(zip(used[1:][heights > 0].tolist(), heights[heights > 0].tolist(), strict=True))


def _cut(domain: Cells, column: Column, strengths: Mapping[int, float]) -> Ranges:
    """At the strongest edges. Most bins are left for the column's own shape."""
    assert isinstance(domain, Ranges)
    strongest = sorted(strengths, key=lambda cell: -strengths[cell])[: column.size // 3]
    return replace(domain, starts=sorted({*domain.starts, *(column.ranges.starts[cell] for cell in strongest)}))
