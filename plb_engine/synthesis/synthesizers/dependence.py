"""Find which of a table's columns owe anything to the row before, so that no budget goes on those that do not."""

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import bin_among
from plb_engine.execution.marginals import ROW, CodedRows
from plb_engine.execution.sequences import Sequences, Trace, previous_field
from plb_engine.synthesis.binning import Column
from plb_engine.synthesis.history import Timeline
from plb_engine.synthesis.model import TableModel
from plb_engine.synthesis.synthesizers.columns import Histograms
from plb_engine.synthesis.synthesizers.marginals import Marginals

_FAINT, _DEVIATIONS = 0.02, 3
"""The first is a correlation. A column counts as related if the noise is too large to show one of a few times that."""
_PEOPLE, _MOST_ROWS = 20_000, 300_000
_QUANTILES = (0.1, 0.35, 0.65, 0.9)


def related_to_earlier_rows(model: TableModel, sequences: Sequences, source: Histograms, spend: Spend) -> set[int]:
    """The positions of the columns that repeat their bin more or less often than by chance, and of the order if its
    gaps are unlike those between unrelated rows. Claim: this costs `spend`, which their histograms share equally.
    """
    variables = {at: model.inherited[at] for at in sorted(model.drawn_in_later_rows) if at < len(model.columns)}
    codes = {at: (each.code == pl.col(previous_field(at))).cast(pl.Int64) for at, each in variables.items()}
    expected = {at: _by_chance(each.column) for at, each in variables.items()}
    if model.order and model.timeline:
        at = model.position(model.order)
        codes[at], expected[at] = _unrelated_gaps(model, model.timeline, source.bound / ROW)
    rows = sequences.later_rows({at: Trace(each.code, None) for at, each in variables.items()}, has_usual=False)
    # The last cell takes rows that have no gap or no row before, and is not compared.
    cells = [code.fill_null(len(expected[at])) for at, code in codes.items()]
    coded = CodedRows(rows, source.bound, cells, [len(each) + 1 for each in expected.values()])
    measured = Marginals(source.context, coded).measure_equally([(at,) for at in range(len(cells))], spend)
    related = set()
    for (at, shares), noisy in zip(expected.items(), measured, strict=True):
        counts, deviation = noisy.counts[:-1], noisy.deviations[0]
        miss = np.abs(counts - shares * counts.sum()).max()
        rows_counted, spread = max(counts.sum(), 1), np.sqrt((shares * (1 - shares)).max(initial=0))
        faint, by_chance = _FAINT * rows_counted * spread, np.hypot(deviation, spread * np.sqrt(rows_counted))
        if np.count_nonzero(shares) > 1 and (miss > max(faint, _DEVIATIONS * by_chance) or deviation > faint):
            related.add(at)
    return related


def _by_chance(column: Column) -> np.ndarray:
    """How often two unrelated rows are in different bins, and in the same."""
    same = ((np.bincount(column.bins, column.counts) / column.counts.sum()) ** 2).sum()
    return np.array([1 - same, same])


def _unrelated_gaps(model: TableModel, line: Timeline, weight: float) -> tuple[pl.Expr, np.ndarray]:
    """Classes of gaps, and their shares if each row's place were drawn by itself."""
    assert model.parent
    rng, sizes = np.random.default_rng(0), model.parent.counts[model.table.name]
    counts = np.nan_to_num(sizes.numbers(sizes.any_bins(_PEOPLE, rng), rng)).astype(np.int64)
    counts = counts[np.cumsum(counts) - counts < _MOST_ROWS]
    owners = np.arange(len(counts)).repeat(counts)
    places = line.column.numbers(line.column.any_bins(len(owners), rng), rng)
    is_later = np.diff(owners) == 0
    gaps = np.nan_to_num(np.diff(places[np.lexsort([places, owners])])[is_later])
    cuts = np.unique(np.quantile(np.append(gaps, 0), _QUANTILES))
    weights = np.minimum(weight / (counts[owners[1:][is_later]] - 1), 1)
    shares = np.bincount(np.searchsorted(cuts, gaps), weights, len(cuts) + 1) + 1e-9
    return bin_among(line.gap.cast(pl.Float64), pl.Series(cuts), right_closed=True), shares / shares.sum()
