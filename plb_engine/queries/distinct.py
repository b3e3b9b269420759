"""Measure counts of distinct people and values. They do not add up across cells, so every level is measured."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Family, Spend
from plb_engine.execution.grid import Flags
from plb_engine.execution.measures import Group, Measure
from plb_engine.execution.tallies import Tally
from plb_engine.mechanisms.breadth_probe import Grouping
from plb_engine.mechanisms.distinct_counts import release_distinct
from plb_engine.mechanisms.key_selection import ChosenKeys
from plb_engine.mechanisms.totals import NoisyGroup, release_again, release_bounded, release_fixed
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.influences import Influence, LevelCells, influence_of_people
from plb_engine.queries.key_counts import steadied
from plb_engine.queries.measurement import AggregateId, Clipping, Measured, Measurement, Setting, aggregate_id, both
from plb_engine.queries.uncertain_totals import propagate, stands_clear, uncertain_totals
from plb_sql.query import Aggregate


class DistinctUnits(Measurement):
    """COUNT(DISTINCT unit). With no aggregate, it only finds the occupied cells, giving each person a length of one."""

    @property
    def shows_occupancy(self) -> bool:
        return all(aggregate.filter is None for aggregate in self.aggregates)

    @property
    def grouping(self) -> Grouping | None:
        return self.shape.grouping if self.aggregates else None

    def error(self, spend: Spend) -> float:
        return spend.multiplier * (self.shape.breadth if spend.family is Family.LAPLACE else 1)

    @cached_property
    def fixed_groups(self) -> tuple[Group, ...]:
        condition = self.aggregates[0].filter if self.aggregates else None
        return (Group(pl.lit(True) if condition is None else condition.expr, counts_rows=True),)

    def run(self, setting: Setting, spend: Spend) -> Measured:
        return self.run_again(None, setting, spend)

    def run_again(self, earlier: Measured | None, setting: Setting, spend: Spend) -> Measured:
        layout, groups = setting.layout, self.fixed_groups
        measure = Measure(self.shape.rows, layout.cells, tuple(layout.levels), groups, once_per_cell=True)
        max_cells = 1 if layout.cells.size <= 1 or not self.aggregates else self.shape.rows.max_rows
        if max_cells is None and isinstance(earlier, _NoisyCounts):
            noisy = release_again(setting.context, measure, [spend], [earlier.noisy])
        elif max_cells is None:
            noisy = release_bounded(setting.context, measure, [spend])
        else:
            limit = min(max_cells, max(layout.cells.size, 1))
            noisy = release_fixed(setting.context, measure, [spend], limit)
        selection = setting.selection if self.shows_occupancy else None
        return _NoisyCounts(setting, self.aggregates, noisy[0], spend.family, selection=selection)


class DistinctValues(Measurement):
    """COUNT(DISTINCT x)."""

    def error(self, spend: Spend) -> float:
        return spend.multiplier

    def run(self, setting: Setting, spend: Spend) -> Measured:
        aggregate = self.aggregates[0]
        value = aggregate.arguments[0].expr
        where = both(aggregate.filter, value.is_not_null())
        tally = Tally(self.shape.rows, (value,), where, setting.layout.cells, once_per_value=True)
        noisy = release_distinct(setting.context, tally, setting.layout.levels, spend)
        return _NoisyCounts(setting, self.aggregates, noisy, spend.family, aggregate.arguments[0].most_values)


class _NoisyCounts(Measured):
    def __init__(
        self,
        setting: Setting,
        aggregates: Sequence[Aggregate],
        noisy: NoisyGroup,
        family: Family,
        most: int | None = None,
        selection: ChosenKeys | None = None,
    ) -> None:
        self.layout, self.aggregates, self.noisy, self.family = setting.layout, aggregates, noisy, family
        self.most, self.selection = np.inf if most is None else most, selection
        self.is_unbiased = setting.is_unbiased
        self.clipping = Clipping(noisy.bound, noisy.loss, noisy.restored > 0)

    def occupied(self, level: int) -> Flags:
        return stands_clear(self.noisy, self.family)[self.layout.span(level)]

    def influence(self, aggregate: Aggregate, place: LevelCells) -> Influence:
        return influence_of_people(aggregate, place, (self.noisy.loose or self.noisy).bound)

    def estimates(self) -> dict[AggregateId, Estimate]:
        (totals,) = uncertain_totals([Group(pl.lit(True), counts_rows=True)], [self.noisy], self.family)
        estimate = propagate(lambda parts: parts[0], totals, self)
        if self.selection is not None:
            estimate = steadied(estimate, self.noisy.deviation, self.selection)
        if not self.is_unbiased:
            estimate = estimate.stretched_to(np.clip(estimate.value, 0, self.most)).within(0, self.most)
        return {aggregate_id(aggregate): estimate for aggregate in self.aggregates}
