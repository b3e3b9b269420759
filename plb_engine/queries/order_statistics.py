"""Measure medians, quantiles, minima and maxima."""

from collections.abc import Callable
from fractions import Fraction

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import ONE
from plb_engine.execution.tallies import Tally
from plb_engine.mechanisms.quantile_grid import QuantileGrid
from plb_engine.mechanisms.quantiles import Quantile, count_rounds, most_rho, release_quantiles
from plb_engine.mechanisms.sampling_error import DrawnQuantile
from plb_engine.queries.encodings import Variable
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.influences import Influence, LevelCells, influence_of_ranks
from plb_engine.queries.measurement import AggregateId, Clipping, Measured, Measurement, Setting, aggregate_id, both
from plb_sql.facts import Kind
from plb_sql.query import Aggregate, Function

_NEXT_TO_NO_ROWS = 0.15
_TOTALS_A_QUANTILE = 12


class OrderStatistics(Measurement):
    """Quantiles of one value over the same rows."""

    @property
    def size(self) -> Fraction:
        return Fraction(count_rounds(self._quantiles))

    @property
    def width(self) -> int:
        return _TOTALS_A_QUANTILE * len(self._quantiles)

    def error(self, spend: Spend) -> float:
        return 1 / float(spend.share(1 / self.size).choice_epsilon)

    def rho(self, spend: Spend) -> Fraction:
        is_limited = self.shape.rows.max_rows is not None and not any(a.is_loose for a in self.aggregates[0].arguments)
        return most_rho(self._quantiles, spend, is_limited=is_limited)

    def run(self, setting: Setting, spend: Spend) -> Measured:
        argument, quantiles, layout = self.aggregates[0].arguments[0], self._quantiles, setting.layout
        variable, is_whole = setting.variable(argument), argument.kind in (Kind.INT, Kind.BOOL, Kind.DATE)
        grid = QuantileGrid.over(variable.low, variable.high, is_whole=is_whole)
        position = grid.position(variable.expr.clip(variable.low, variable.high))
        where = both(self.aggregates[0].filter, variable.expr.is_not_null())
        weight, is_loose, (worth, what) = None, False, (1.0, "rows")
        for given in self.aggregates[0].arguments[1:]:
            own = setting.variable(given)
            weight, is_loose = own.expr * (1 / (own.high or 1)), given.is_loose
            worth, what = own.high, f"of {given.text}"
        tally = Tally(self.shape.rows, (position,), where, layout.cells, points=grid.points, weight=weight)
        noisy = release_quantiles(setting.context, tally, layout.levels, grid, quantiles, spend, is_loose=is_loose)
        estimates = {}
        for aggregate in self.aggregates:
            row = quantiles.index(_quantile(aggregate))
            estimate = Estimate(noisy.values[row], noisy.lows[row], noisy.highs[row], {aggregate_id(aggregate): 1.0})
            estimate = estimate.within(variable.low, variable.high)
            if argument.bounds is None:
                estimate = _open_ended(estimate, variable, noisy.rows_trimmed)
            estimates[aggregate_id(aggregate)] = estimate
        clipping = Clipping(noisy.bound, noisy.loss, limits=[(noisy.bound * worth, what)])

        def influence(aggregate: Aggregate, place: LevelCells) -> Influence:
            values = np.nan_to_num(estimates[aggregate_id(aggregate)].value[place.span], nan=variable.low)
            points = pl.select(grid.position(pl.lit(pl.Series(values)))).to_series().to_numpy().astype(np.int64)
            share, bound = _quantile(aggregate).level, round(noisy.bound * ONE)
            drawn = DrawnQuantile(tally, place.level, bound, share, points.clip(0, grid.points - 1), noisy.loss.high)
            return influence_of_ranks(drawn, place, grid, argument.bounds or (-np.inf, np.inf))

        return _MeasuredQuantiles(estimates, clipping, self._notes(noisy.rows_trimmed), influence)

    @property
    def _quantiles(self) -> list[Quantile]:
        return list(dict.fromkeys(map(_quantile, self.aggregates)))

    def _notes(self, rows_trimmed: float) -> list[str]:
        if not any(quantile.share in (0, 1) for quantile in self._quantiles):
            return []
        subject, rows = self.aggregates[0].arguments[0].text, round(rows_trimmed)
        return [f"MIN and MAX of {subject} are extreme quantiles: about {rows:,} rows of a group lie beyond each."]


def _quantile(aggregate: Aggregate) -> Quantile:
    if aggregate.quantile is None:
        return Quantile(Fraction(aggregate.function is Function.MAX))
    return Quantile(aggregate.quantile, aggregate.function is Function.QUANTILE_CONT)


def _open_ended(estimate: Estimate, variable: Variable, rows_trimmed: float) -> Estimate:
    """An interval that reaches a bound which the engine found does not know where the values end."""
    if rows_trimmed < _NEXT_TO_NO_ROWS:
        return estimate
    low, high = np.where(estimate.low <= variable.low, -np.inf, estimate.low), estimate.high
    return Estimate(estimate.value, low, np.where(high >= variable.high, np.inf, high), estimate.loadings)


class _MeasuredQuantiles(Measured):
    def __init__(
        self,
        estimates: dict[AggregateId, Estimate],
        clipping: Clipping,
        notes: list[str],
        influence: Callable[[Aggregate, LevelCells], Influence],
    ) -> None:
        self._estimates, self.clipping, self.notes, self._influence = estimates, clipping, notes, influence

    def influence(self, aggregate: Aggregate, place: LevelCells) -> Influence:
        return self._influence(aggregate, place)

    def estimates(self) -> dict[AggregateId, Estimate]:
        return self._estimates
