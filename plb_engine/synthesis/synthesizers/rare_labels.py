"""Measure the rows that have a rare label by themselves, such as those of one test in a table of lab results.

Among all rows the noise is set by people's many common rows, and it drowns a rare label's few. People have few rare
rows, so these can share the weight of one row, with as much less noise.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.families import rows_where
from plb_engine.execution.grid import Flags, Floats
from plb_engine.execution.marginals import ROW, Clique, CodedRows
from plb_engine.synthesis.binning import GraphColumn
from plb_engine.synthesis.cells import Labels, Ranges
from plb_engine.synthesis.denoising import clear_of_noise
from plb_engine.synthesis.estimation import Estimator, NoisyMarginal
from plb_engine.synthesis.junction_tree import model_cells
from plb_engine.synthesis.synthesizers.columns import Histograms
from plb_engine.synthesis.synthesizers.marginals import Marginals

_RARE, _ALL_RARE = 0.05, 0.2
"""The most of the rows that one rare label has, and that a column's rare labels have together."""
_AMPLE_ROWS = 200
"""A label with so many rows for each deviation of a marginal's noise needs no help."""
_LEAST_GAIN, _MOST_GAIN = 2, 4
"""In deviations. A fit would crawl in all other cells if these were taken as far more exact."""
_ADDED_CELLS = 20_000
_CLEAR = 2.5
"""A bin that stands fewer deviations clear may be noise alone."""
_STRAYS = 0.25
_UNMEASURED = 1e12


@dataclass(frozen=True, eq=False)
class RareLabels:
    source: Histograms
    variables: Sequence[GraphColumn]
    rare: Mapping[int, Flags]
    """For some variables, which bins are rare."""
    pairs: Sequence[Clique]

    @classmethod
    def worth_measuring(
        cls, source: Histograms, variables: Sequence[GraphColumn], drawn: Collection[int], spend: Spend, total: float
    ) -> Self | None:
        """None unless `spend` would give each pair far less noise than it gives one marginal of all rows."""
        noise = spend.noise(source.bound).deviation / ROW
        varied = [at for at in sorted(drawn) if variables[at].column.size > 1]
        found = {at: _rare_bins(variables[at], min(_RARE, _AMPLE_ROWS * noise / total)) for at in varied}
        rare = {at: flags for at, flags in found.items() if flags.any()}
        pairs: list[Clique] = [pair for pair in itertools.combinations(varied, 2) if rare.keys() & pair]
        if (
            not pairs
            or _LEAST_GAIN * spend.share(Fraction(1, len(pairs))).noise(ROW).deviation / ROW > noise * source.lightness
        ):
            return None
        return cls(source, variables, rare, pairs)

    def correct(self, estimator: Estimator, spend: Spend) -> None:
        """Add the pairs that the model holds, and those that it gets wrong while it has room for them.

        Claim: this costs `spend`. Why: the pairs share it equally, and which rows count follows from noisy values
        and each row's own codes.
        """
        before, sizes = estimator.model, estimator.model.sizes
        room = model_cells(sizes, before.potentials) + _ADDED_CELLS
        least = min(each.deviations.min() for each in estimator.measurements) / _MOST_GAIN
        for noisy in self._marginals(self.variables).measure_equally(self.pairs, spend):
            pair = noisy.clique
            if model_cells(sizes, [*estimator.model.potentials, pair]) > room:
                continue
            expected = before.including([pair]).marginals[pair].reshape(sizes[pair[0]], -1) * estimator.total
            for own in (self._scaled(noisy, expected, axis) for axis, at in enumerate(pair) if at in self.rare):
                if pair in before.potentials or _differs(own, expected.ravel()):
                    estimator.add([replace(own, deviations=own.deviations.clip(least))])
                    estimator.rule_out({pair: (own.counts == 0) & (own.deviations < _UNMEASURED)})

    def in_fine_cells(self, spend: Spend) -> Iterator[tuple[int, Floats]]:
        """For each range and rare label, the rows that clearly have the label in each of the range's cells.

        Claim: this costs at most `spend`, which the pairs share equally.
        """
        fine = {at for at, each in enumerate(self.variables) if isinstance(each.column.cells, Ranges)}
        variables = [
            each._replace(column=replace(each.column, bins=np.arange(each.column.cells.size))) if at in fine else each
            for at, each in enumerate(self.variables)
        ]
        pairs = [pair for pair in self.pairs if fine.intersection(pair)]
        for noisy in self._marginals(variables).measure_equally(pairs, spend):
            counts = noisy.counts.reshape(variables[noisy.clique[0]].column.size, -1)
            label, at = sorted(noisy.clique, key=fine.__contains__)
            for own in (counts if label < at else counts.T)[self.rare[label]]:
                clear = own * (own > clear_of_noise(noisy.deviations[0], spend.family))
                if clear.sum() > max(own.sum() / 2, 0):
                    yield at, clear / self.source.lightness

    def _marginals(self, variables: Sequence[GraphColumn]) -> Marginals:
        """Of these variables, in the rows that have a rare label."""
        is_rare = [self.variables[at].code.is_in(np.flatnonzero(each).tolist()) for at, each in self.rare.items()]
        codes, sizes = [each.code for each in variables], [each.column.size for each in variables]
        rows = rows_where(self.source.rows, pl.any_horizontal(is_rare))
        return Marginals(self.source.context, CodedRows(rows, ROW, codes, sizes))

    def _scaled(self, noisy: NoisyMarginal, expected: Floats, axis: int) -> NoisyMarginal:
        """Only how each rare label's rows are spread is told: these rows have other weights than the model's."""
        deviation, counts = noisy.deviations[0], noisy.counts.reshape(expected.shape).swapaxes(0, axis)
        clear = counts * (counts > _CLEAR * deviation)
        # Where the clear cells hold nearly all of a label's rows, the others hold only noise.
        held, of_sum = clear.sum(axis=1, keepdims=True), _CLEAR * deviation * np.sqrt(len(counts[0]))
        is_whole = counts.sum(axis=1, keepdims=True) - held < np.minimum(of_sum, _STRAYS * held)
        counts = np.where(is_whole & (held > of_sum), clear, counts)
        seen = counts.sum(axis=1, keepdims=True)
        is_told = self.rare[noisy.clique[axis]][:, None] & (seen > of_sum)
        scale = np.maximum(expected.sum(axis=1 - axis)[:, None], seen / self.source.lightness) / np.where(
            is_told, seen, np.inf
        )
        deviations = np.broadcast_to(np.where(is_told, deviation * scale, _UNMEASURED), counts.shape)
        return NoisyMarginal(noisy.clique, *(each.swapaxes(0, axis).ravel() for each in (counts * scale, deviations)))


def _rare_bins(variable: GraphColumn, most: float) -> Flags:
    column = variable.column
    shares = np.bincount(column.bins, column.counts) / column.counts.sum()
    with_rarer = np.sort(shares).cumsum()[shares.argsort().argsort()]
    rare: Flags = (shares < most) & (with_rarer < _ALL_RARE) & isinstance(column.cells, Labels)
    return rare


def _differs(measured: NoisyMarginal, expected: Floats) -> bool:
    """A chi-squared test on the cells that were measured."""
    squares = (((measured.counts - expected) / measured.deviations) ** 2)[measured.deviations < _UNMEASURED]
    return bool(squares.sum() > len(squares) + 3 * np.sqrt(2 * len(squares)))
