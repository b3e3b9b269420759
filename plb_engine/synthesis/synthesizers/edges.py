"""Find the values at which another column's label stops or starts, such as the age below which nobody is married.

A bin across such an edge would mix the two sides, however well its marginals were measured.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import Floats
from plb_engine.execution.marginals import ROW, Clique, CodedRows
from plb_engine.kernel.marginals import Candidate
from plb_engine.synthesis.binning import Column, GraphColumn
from plb_engine.synthesis.cells import Cells, Ranges
from plb_engine.synthesis.synthesizers.columns import Histograms
from plb_engine.synthesis.synthesizers.marginals import Marginals
from plb_engine.synthesis.synthesizers.rare_labels import RareLabels
from plb_engine.tuning import shares

_AMPLE_ROWS, _LEAST_ROWS = 1500, 250
"""The table's rows for each standard deviation of a measurement's noise."""
_MOST_PAIRS, _MOST_OFFERED = 24, 2_000
_WINDOW = 0.06
"""The share of the rows that is compared on each side of a cut."""
_CLEAR, _DOUBT, _STRAYS = 5, 2.5, 0.03
"""One side stands so many deviations clear. The other is within so many of zero, or has only this share of its rate."""
_NARROW = 0.25

_Pair = tuple[str, str]
"""The field of a range, and another whose labels may have edges in it."""


def with_edges(
    source: Histograms, domains: Mapping[str, Cells], columns: Mapping[str, Column], spend: Spend
) -> tuple[dict[str, Cells], Spend]:
    """The domains with a cut at each edge, and what is left of the spend.

    Claim: this costs the difference. Why: the choices share one part of it equally and the measurements the other.
    Their number, their candidates and the part itself follow from the noisy histograms.
    """
    partners = {field: labels for field, each in columns.items() if (labels := _lasting(each)).size > 1}
    coarse = [f for f, each in columns.items() if isinstance(each.cells, Ranges) and _cells_a_bin(each).max() > 1]
    offers = [(field, other) for field in coarse for other in partners if other != field]

    def signal(share: Fraction, count: int) -> float:
        noise = spend.share(share * (1 - shares.EDGE_CHOICE) / count).noise(source.bound)
        return float(columns[coarse[0]].counts.sum()) * ROW / noise.deviation

    share, wanted = shares.EDGES, min(len(offers), len(columns) // 2 + 1, _MOST_PAIRS)
    count = next((count for count in range(wanted, 0, -1) if signal(share, count) > _LEAST_ROWS), 0)
    if not count:
        return dict(domains), spend
    while share > shares.EDGES / 64 and signal(share / 2, count) > _AMPLE_ROWS:
        share /= 2
    choosing = [spend.share(share * shares.EDGE_CHOICE / count)] * count
    chosen = _most_dependent(source, columns, partners, offers[:: len(offers) // _MOST_OFFERED + 1], choosing)
    fine = {field: replace(columns[field], bins=np.arange(columns[field].cells.size)) for field, _ in chosen}
    marginals, cliques = _paired(source, fine, partners, chosen)
    measured = marginals.measure_equally(cliques, spend.share(share * (1 - shares.EDGE_CHOICE)))
    heights = {field: np.zeros(each.size - 1) for field, each in fine.items()}
    for (field, _), each in zip(chosen, measured, strict=True):
        noisy = each.counts.reshape(fine[field].size, -1)
        heights[field] += _edges(fine[field].counts[:-1], noisy[:-1], each.deviations[0])
    cut = {field: _cut(domains[field], columns[field], own) for field, own in heights.items()}
    return {**domains, **cut}, spend.share(1 - share)


def with_rare_stretches(
    source: Histograms, domains: Mapping[str, Cells], columns: Mapping[str, Column], spend: Spend
) -> tuple[dict[str, Cells], dict[str, Floats], Spend]:
    """The domains, cut around each narrow stretch that a rare label keeps to; the rows in each fine cell, with those
    of such labels that noise hid; and what is left of the spend. Claim: this costs the difference.
    """
    fields, own, cut = list(columns), spend.share(shares.RARE_STRETCHES), dict(domains)
    variables = [GraphColumn(field, pl.col(field), each) for field, each in columns.items()]
    rows_in = {field: each.counts for field, each in columns.items()}
    total = float(rows_in[fields[0]].sum())
    rare = RareLabels.worth_measuring(source, variables, range(len(fields)), own, total)
    if not rare or not any(isinstance(each, Ranges) for each in domains.values()):
        return cut, rows_in, spend
    heights = {field: np.zeros(each.cells.size) for field, each in columns.items()}
    for at, rows in rare.in_fine_cells(own):
        field, used = fields[at], np.flatnonzero(rows[:-1])
        counts = np.maximum(rows_in[field], rows)
        rows_in[field] = counts * (total / counts.sum())
        if len(used) and counts[used[0] : used[-1] + 1].sum() < _NARROW * total:
            heights[field][[used[0], used[-1] + 1]] += rows.sum()
            heights[field][0] = 0
    cut |= {field: _cut(cut[field], columns[field], each[:-1]) for field, each in heights.items() if each.any()}
    return cut, rows_in, spend.share(1 - shares.RARE_STRETCHES)


def _most_dependent(
    source: Histograms,
    ranges: Mapping[str, Column],
    partners: Mapping[str, Column],
    offers: Sequence[_Pair],
    spends: Sequence[Spend],
) -> list[_Pair]:
    marginals, cliques = _paired(source, ranges, partners, offers)
    apart = [np.outer(_held(ranges[field]), _held(partners[other])).ravel() for field, other in offers]
    candidates = [Candidate(clique, each / each.sum(), 0) for clique, each in zip(cliques, apart, strict=True)]
    choose, among = marginals.chooser(candidates, _held(ranges[offers[0][0]]).sum()), list(range(len(offers)))
    for spend in spends:
        among.remove(cliques.index(choose(among, spend)))
    return [offers[at] for at in sorted({*range(len(offers))} - {*among})]


def _paired(
    source: Histograms, ranges: Mapping[str, Column], partners: Mapping[str, Column], pairs: Sequence[_Pair]
) -> tuple[Marginals, list[Clique]]:
    """Only the columns of these pairs are coded."""
    firsts, seconds = (list(dict.fromkeys(fields)) for fields in zip(*pairs, strict=True))
    coded = [*((field, ranges[field]) for field in firsts), *((field, partners[field]) for field in seconds)]
    codes, sizes = [each.locate(pl.col(field)) for field, each in coded], [each.size for _, each in coded]
    marginals = Marginals(source.context, CodedRows(source.rows, source.bound, codes, sizes))
    return marginals, [(firsts.index(field), len(firsts) + seconds.index(other)) for field, other in pairs]


def _held(column: Column) -> np.ndarray:
    return np.bincount(column.bins, column.counts)


def _cells_a_bin(column: Column) -> np.ndarray:
    return np.bincount(column.bins, column.counts > 0)


def _lasting(column: Column) -> Column:
    """With the bins that a range's new cuts may move merged into one."""
    if not isinstance(column.cells, Ranges):
        return column
    bins = np.where(_cells_a_bin(column)[column.bins] > 1, -1, column.bins)
    return replace(column, bins=np.unique(bins, return_inverse=True)[1])


def _edges(rows: Floats, noisy: Floats, deviation: float) -> Floats:
    """At each cell's start, how far some labels' rates step from or to nothing. `noisy` is [cell, label]."""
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
    heights = np.zeros(len(rows))
    heights[used[1:]] = (steps * is_edge).sum(axis=1)
    return heights


def _cut(domain: Cells, column: Column, heights: Floats) -> Ranges:
    """At the highest edges. Most bins are left for the column's own shape."""
    assert isinstance(domain, Ranges)
    highest = np.argsort(-heights, kind="stable")[: min(column.size // 3, np.count_nonzero(heights))]
    return replace(domain, starts=sorted({*domain.starts, *(column.ranges.starts[cell] for cell in highest)}))
