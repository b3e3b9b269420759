"""What a row is drawn given, beside its parent row: its siblings' summaries, and the rows before it.

Each is worked out alike from real rows and from the synthetic rows drawn so far, so nothing is drawn that later rows
could contradict. This sees noisy values only.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from plb_engine.execution.grid import Floats
from plb_engine.execution.sequences import (
    BEFORE,
    FIRST,
    LAST,
    LEVELS,
    ROWS,
    ROWS_LEFT,
    TOP_SCORE,
    Trace,
    previous_field,
    usual_field,
)
from plb_engine.synthesis.binning import Column, GraphColumn
from plb_engine.synthesis.cells import Ranges, steps_within, whole_numbers_below
from plb_engine.synthesis.estimation import GraphicalModel, NoisyMarginal
from plb_sql.facts import Facts, Kind

LONG_SEQUENCE = 12
_NEARLY_ALL, _MOST_OF_THE_WAY = 0.999, 0.75
_PACE_STEPS, _SLOWEST_PACE = 2, 63
"""A pace is on a scale of logarithms, with so many steps to a doubling, down from the whole range in one gap."""
_LEAST_SHARE = 2.0 ** (-_SLOWEST_PACE / _PACE_STEPS)
LEVEL_RANGE = Ranges(Facts(Kind.INT), [0], LEVELS - 1)
PACES = Ranges(Facts(Kind.INT), [0], _SLOWEST_PACE)


def scores_of(column: Column) -> list[int] | None:
    """For bins with an order, their centred ranks, and 0 for NULL. Two labels always have an order."""
    shares = np.bincount(column.bins[:-1], column.counts[:-1], column.size)
    if not isinstance(column.cells, Ranges) and np.count_nonzero(shares) > 2:
        return None
    ranks = (np.cumsum(shares) - shares / 2) / (shares.sum() or 1)
    return [int(score) for score in (2 * ranks - 1) * (shares > 0) * (TOP_SCORE - 1)]


def trace_of(variable: GraphColumn) -> Trace:
    return Trace(variable.code, scores_of(variable.column))


def same_bins(column: Column, *, has_null: bool) -> Column:
    """For the codes of a column, as they are."""
    bins = np.append(np.arange(column.size), column.size if has_null else 0)
    return Column(whole_numbers_below(column.size), bins, np.append(np.ones(column.size), has_null))


class Summary(NamedTuple):
    """The level or the commonest code of a column, in the rows that a sibling table has under the same parent row."""

    table: str
    name: str
    column: Column


class Recall(NamedTuple):
    """The previous code of the variable at this position, or its usual one."""

    at: int
    is_usual: bool
    column: Column


@dataclass(frozen=True, eq=False)
class Timeline:
    """The ordering column, along which a sequence moves by gaps."""

    field: str
    column: Column

    @cached_property
    def span(self) -> tuple[float, float]:
        """About the lowest and the highest values that rows have."""
        ranges = self.column.ranges
        return float(ranges.starts[self.column.cell_at(1 - _NEARLY_ALL)]), float(
            ranges.lasts[self.column.cell_at(_NEARLY_ALL)]
        )

    @property
    def gaps(self) -> Ranges:
        ranges = self.column.ranges
        return steps_within(0.0, float(ranges.high) - float(ranges.starts[0]), ranges.facts.kind)

    @property
    def gap(self) -> pl.Expr:
        now, before = (self.column.ranges.number(pl.col(name)) for name in (self.field, BEFORE))
        return (now - before).clip(0.0, float(self.gaps.high)).cast(self.gaps.facts.dtype)

    @property
    def pace(self) -> pl.Expr:
        """The time that is left for each row to come. Given it, sequences that fill a window end with it."""
        share = (self.span[1] - self.column.ranges.number(pl.col(BEFORE))) / pl.col(ROWS_LEFT) / self._length
        return (share.clip(_LEAST_SHARE, 1).log(2) * _PACE_STEPS).floor().cast(pl.Int64, strict=False) + _SLOWEST_PACE

    def paces(self, before: Floats, rows_left: np.ndarray) -> Floats:
        """The same for numbers."""
        share = (self.span[1] - before) / rows_left / self._length
        paces: Floats = np.floor(np.log2(share.clip(_LEAST_SHARE, 1)) * _PACE_STEPS) + _SLOWEST_PACE
        return paces

    @property
    def lasts(self) -> pl.Expr:
        """Whether a long sequence goes on until near the end of the range. NULL for a short one."""
        first, last = (self.column.ranges.number(pl.col(name)) for name in (FIRST, LAST))
        return pl.when(pl.col(ROWS) >= LONG_SEQUENCE).then(last - first > _MOST_OF_THE_WAY * (self.span[1] - first))

    @property
    def _length(self) -> float:
        return self.span[1] - self.span[0] or 1


class Timing(NamedTuple):
    gap: Column
    pace: Column
    lasting: float
    """The share of long sequences that go on until the end of the range."""


@dataclass(frozen=True, eq=False)
class LaterRows:
    """A model of the rows after the first. Its variables are the table's, then any gap and pace, then the recalls."""

    timing: Timing | None
    recalls: Sequence[Recall]
    graph: GraphicalModel
    measurements: Sequence[NoisyMarginal]
    stretches: Floats
    """For each bin of the order, what the gaps there are multiplied by in sequences that fill the range."""
    corrections: Floats | None = None
    drifted: Mapping[int, Floats] = field(default_factory=dict)
    """For ranges that are drawn in other shares than were fitted, those shares."""

    @cached_property
    def corrected_graph(self) -> GraphicalModel:
        return corrected(self.graph, self.corrections)


def corrected(graph: GraphicalModel, corrections: Floats | None) -> GraphicalModel:
    """For drawing rows given others, with what `calibration` adds to the potentials. Its marginals mean nothing."""
    return graph if corrections is None else GraphicalModel(graph.sizes, graph.by_clique(graph.vector + corrections))


def recalled(recalls: Sequence[Recall], variables: Sequence[GraphColumn]) -> list[GraphColumn]:
    """Each recall's trace is numbered by the position of its variable."""
    return [
        GraphColumn(f"usual {variables[at].label}", pl.col(usual_field(at)), column)
        if is_usual
        else GraphColumn(f"previous {variables[at].label}", pl.col(previous_field(at)), column)
        for at, is_usual, column in recalls
    ]
