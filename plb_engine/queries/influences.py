"""How each person moves an estimate, to first order. It follows from public facts and noisy values alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import Cells, Level
from plb_engine.execution.grid import ONE, Floats
from plb_engine.execution.influence import LinearForm
from plb_engine.execution.measures import Group, Measure
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.quantile_grid import QuantileGrid
from plb_engine.mechanisms.sampling_error import DrawnQuantile, release_ends
from plb_sql.query import Aggregate, Rows


class LevelCells(NamedTuple):
    """One grouping set of a tabulation."""

    rows: Rows
    cells: Cells
    level: Level
    number: int
    span: slice
    """Among the stacked cells."""

    def measure(self, groups: Sequence[Group], *, once_per_cell: bool = False) -> Measure:
        return Measure(self.rows, self.cells, (self.level,), tuple(groups), once_per_cell)


class SamplingReach(NamedTuple):
    down: Floats
    up: Floats
    apart: Floats | float = 0.0
    """The share of it, from 0 to 1, that does not go with other estimates' errors."""


@dataclass(frozen=True, eq=False)
class Influence:
    """A person moves the estimate by `scale` times their value of `form`.

    The form's length is at most 1 for anyone within the bounds that the estimate was made under. So its clip takes no
    more from a person than the estimate's did, and no tail has to be guessed at.
    """

    form: LinearForm
    scale: Floats
    """Infinite where the noisy totals do not tell."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    """Where the estimate can lie."""
    is_total: bool = False
    """If not, its spread is taken around the sample's own mean, and so needs several people."""

    def room(self, value: Floats) -> Floats:
        """How far a value is from its nearer limit, in units of the form."""
        room: Floats = np.minimum(value - self.limits[0], self.limits[1] - value) / self.scale
        return room

    def reach(self, context: Context, value: Floats, radius: Floats, spend: Spend) -> SamplingReach:
        """How far the value moves when the form's total moves by `radius`. Only a quantile takes the spend."""
        distance = np.nan_to_num(radius * self.scale, nan=np.inf, posinf=np.inf)
        return SamplingReach(distance, distance)


def influence_of_totals(
    measure: Measure, slopes: Floats, bounds: Sequence[float], limits: tuple[float, float], *, is_total: bool
) -> Influence:
    """`slopes` are the estimate's in each part, as [part, cell]; `bounds` are each group's, in rows."""
    is_known = np.isfinite(slopes).all(axis=0)
    slopes = np.where(is_known, slopes, 0)
    rise, fall = np.zeros((2, measure.size))
    groups = np.split(slopes, np.cumsum([group.width for group in measure.groups])[:-1])
    for group, own, bound in zip(measure.groups, groups, bounds, strict=True):
        either = np.vstack([own, -own]) if group.is_signed else own
        rise, fall = rise + bound * either.max(axis=0, initial=0), fall - bound * either.min(axis=0, initial=0)
    most = np.maximum(rise, fall)
    form = LinearForm(measure, slopes / np.where(most > 0, most, 1))
    return Influence(form, np.where(is_known, most, np.inf), limits, is_total)


def influence_of_people(count: Aggregate, place: LevelCells, bound: float) -> Influence:
    """On a count of people."""
    group = Group(pl.lit(True) if count.filter is None else count.filter.expr, counts_rows=True)
    measure = place.measure([group], once_per_cell=True)
    return influence_of_totals(measure, np.ones((1, measure.size)), [bound], (0, math.inf), is_total=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class RankInfluence(Influence):
    """On a quantile's rank: `scale` is in rows."""

    drawn: DrawnQuantile
    grid: QuantileGrid

    def room(self, value: Floats) -> Floats:
        return np.full_like(value, np.inf)

    def reach(self, context: Context, value: Floats, radius: Floats, spend: Spend) -> SamplingReach:
        """Where values tie, a quantile moves in jumps, which two quantiles do not make together."""
        rows = radius * self.scale
        (low, high), tied = release_ends(context, self.drawn, rows, spend)
        low_end = np.where(low > 0, self.grid.value(low - self.grid.rounding), self.limits[0])
        high_end = np.where(high < self.grid.points - 1, self.grid.value(high + self.grid.rounding), self.limits[1])
        return SamplingReach(np.fmax(value - low_end, 0), np.fmax(high_end - value, 0), np.fmin(tied / rows, 1))


def influence_of_ranks(
    drawn: DrawnQuantile, place: LevelCells, grid: QuantileGrid, limits: tuple[float, float]
) -> RankInfluence:
    """A row adds the quantile's share, less 1 if it is below. Ties go to the side that gives the larger spread."""
    tally, share = drawn.tally, drawn.share
    assert tally.where is not None
    measure = place.measure([Group(tally.where if tally.weight is None else pl.when(tally.where).then(tally.weight))])
    scale = np.full(measure.size, drawn.bound / ONE * max(share, 1 - share))
    form = LinearForm(measure, np.array([[share], [-1]]) / scale, tally.values[0], drawn.points + (share <= 0.5))
    return RankInfluence(form, scale, limits, drawn=drawn, grid=grid)
