"""Plan one GROUP BY for all the queries that share it: what to measure, and each step's share of the budget."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from plb_engine.accounting.spend import Family, Spend
from plb_engine.execution.cells import GridCells, Level
from plb_engine.execution.footprint import Footprint
from plb_engine.execution.grid import ONE
from plb_engine.execution.measures import Group, Measure
from plb_engine.execution.streaming import Foreseen
from plb_engine.queries.distinct import DistinctUnits, DistinctValues
from plb_engine.queries.key_counts import is_plain_count
from plb_engine.queries.layout import GroupingSet, Layout
from plb_engine.queries.measurement import Measurement, Shape, aggregate_id, subject_id
from plb_engine.queries.order_statistics import OrderStatistics
from plb_engine.queries.sums import SharedTotals, Sums, make_blocks, show_occupancy
from plb_engine.runs.parts import Step
from plb_engine.tuning import shares
from plb_sql.query import Aggregate, Argument, Function, Query

MAX_CELLS = 25_000_000
_BYTES_A_CELL, _BYTES_A_TOTAL, _BYTES_AN_OUTPUT = 60, 70, 80
"""For each cell, as measured at a million of them, from the noise to the stored release."""
_USUAL_WIDTH = 4
_QUANTILES = (Function.QUANTILE_CONT, Function.QUANTILE_DISC, Function.WEIGHTED_QUANTILE, Function.MIN, Function.MAX)


@dataclass(frozen=True, eq=False)
class NamedQuery:
    name: str
    query: Query
    weight: Fraction = Fraction(1)


def grouping_id(query: Query) -> Hashable:
    """Equal for queries with the same rows and cells."""
    sets = (frozenset(query.keys[position].identity for position in each) for each in query.grouping_sets)
    return query.rows.identity, frozenset(key.identity for key in query.keys), frozenset(sets)


class TabulationPlan:
    def __init__(self, queries: Sequence[NamedQuery], *, counts_units: bool) -> None:
        first = queries[0].query
        self.queries, self.keys = queries, first.keys
        self.sets: list[GroupingSet] = list(dict.fromkeys(first.grouping_sets))
        self.layout = _public_layout(first, self.sets)
        """None until the keys are chosen, if they are open."""
        self.shape = Shape(first.rows, None if self.layout is None else _widest_grid(self.layout))
        asked = {aggregate_id(a): a for named in queries for a in named.query.aggregates}
        self.unit_count = (
            Aggregate(Function.COUNT if first.rows.max_rows == 1 else Function.COUNT_UNITS) if counts_units else None
        )
        self.unbounded: dict[str, Argument] = {
            argument.identity: argument
            for aggregate in asked.values()
            for argument in aggregate.arguments
            if argument.bounds is None and aggregate.function is not Function.COUNT_DISTINCT
        }
        self.measurements = self._measurements(list(asked.values()), set(asked))
        self._shares = self._split_budget()

    @property
    def has_open_keys(self) -> bool:
        return self.shape.grid is None

    @cached_property
    def weight(self) -> Fraction:
        return sum((named.weight for named in self.queries), Fraction(0))

    @cached_property
    def support_counts(self) -> list[Aggregate]:
        """The counts that the keys' noisy support also gives, as each unit adds 1 to one key."""
        counts = [a for each in self.measurements for a in each.aggregates if is_plain_count(a)]
        return counts if self._reuses_support and self.shape.rows.max_rows == 1 else []

    @cached_property
    def people_count(self) -> Measurement | None:
        """The count of people who may have several keys, which the keys' noisy support steadies."""
        counts = (m for m in self.measurements if isinstance(m, DistinctUnits) and m.shows_occupancy)
        return next(counts, None) if self._reuses_support and self.shape.rows.max_rows != 1 else None

    @property
    def _reuses_support(self) -> bool:
        """Keys that pass were a little lucky on average, which would pile up in a margin or a later sum."""
        adds_up = any(named.query.is_part for named in self.queries)
        return self.has_open_keys and not adds_up and all(len(each) == len(self.keys) for each in self.sets)

    @property
    def left_to_support(self) -> list[Measurement]:
        """The measurements that would only repeat the keys' support. Choosing the keys gets their shares."""
        return [m for m in self.measurements if self.support_counts and all(map(is_plain_count, m.aggregates))]

    def share(self, step: Measurement | str | None) -> Fraction:
        """The share of a measurement, of finding an argument's bounds, or (None) of choosing the keys."""
        return self._shares[step]

    @cached_property
    def sums(self) -> list[Sums]:
        return [each for each in self.measurements if isinstance(each, Sums)]

    def steps(
        self, jointly: Mapping[Measurement, Foreseen | None], pools: Mapping[Measurement | str, Fraction]
    ) -> list[Step]:
        """`jointly` has what is foreseen of the measurements that are fitted together with others.

        `pools` has, for each step that may spend together with others, how many times its own budget they have in all.
        """

        def pooled(step: Measurement | str) -> Callable[[Spend], Fraction] | None:
            return (lambda spend: spend.share(pools[step]).rho / pools[step]) if step in pools else None

        names = ", ".join(named.name for named in self.queries)
        steps = []
        if self.has_open_keys:
            share = sum(map(self.share, self.left_to_support), self.share(None))
            steps.append(Step(f"{names}: choose keys", share, self._selection_error, has_threshold=True))
        for identity, argument in self.unbounded.items():
            label = f"{names}: find bounds of {argument.text}"
            steps.append(Step(label, self.share(identity), lambda s: s.multiplier, rho=pooled(identity)))
        for each in (m for m in self.measurements if m not in self.left_to_support):
            step = Step(f"{names}: {self.label(each)}", self.share(each), each.error, grouping=each.grouping)
            step = replace(step, rho=pooled(each) or each.rho)
            if self.queries[0].query.stages:  # Its rows cannot be built yet, and it may add noise of any kind.
                steps.append(replace(step, grouping=None, rho=pooled(each)))
            else:
                steps.append(replace(step, foreseen=jointly[each] if each in jointly else self._foreseen(each)))
        return [replace(steps[0], footprint=self._footprint), *steps[1:]] if steps else []

    def _foreseen(self, measurement: Measurement) -> Foreseen | None:
        if (groups := measurement.fixed_groups) is None:
            return None
        return self.foreseen([groups])

    def foreseen(self, asked: Sequence[tuple[Group, ...]]) -> Foreseen | None:
        """For measures of these groups over its cells."""
        rows, layout = self.shape.rows, self.layout
        if layout is None or rows.max_rows != 1:
            return None
        grids = [each.cells for each in ([layout] if layout.has_base else layout.apart)]
        return Foreseen([Measure(rows, grid, (Level(grid.size),), groups) for grid in grids for groups in asked])

    @property
    def _footprint(self) -> Footprint:
        """How many open keys will be chosen is not public, so they count for nothing."""
        widths = [each.width for each in self.measurements] or [1]
        cells = 0 if self.layout is None else self.layout.size
        outputs = sum(len(named.query.aggregates) for named in self.queries)
        copies = 1 if self.shape.rows.max_rows == 1 else len(self.sets)
        widest = max((each.width for each in self.measurements if isinstance(each, Sums)), default=1)
        return Footprint(
            cells * (_BYTES_A_CELL + _BYTES_A_TOTAL * sum(widths)),
            cells * _BYTES_AN_OUTPUT * outputs,
            cells * 8 * widest,
            self.shape.rows.growth * copies * math.ceil(widest / _USUAL_WIDTH),
        )

    def label(self, measurement: Measurement) -> str:
        served = [name for named in self.queries for name in outputs_served(named.query, measurement)]
        return ", ".join(dict.fromkeys(served)) or "group sizes"

    def _selection_error(self, spend: Spend) -> float:
        cutoff = spend.noise(ONE).cutoff(spend.threshold_delta)
        return max(cutoff, 1) * (self.shape.breadth if spend.family is Family.LAPLACE else 1)

    def _measurements(self, aggregates: list[Aggregate], asked: set[Hashable]) -> list[Measurement]:
        if self.unit_count and aggregate_id(self.unit_count) not in asked:
            aggregates = [*aggregates, self.unit_count]
        blocks = make_blocks(aggregates)
        if self.keys and not self.has_open_keys and self.shape.rows.max_rows is not None:
            show_occupancy(blocks)
        quantiles = defaultdict(list)
        for aggregate in aggregates:
            if aggregate.function in _QUANTILES:
                quantiles[subject_id(aggregate)].append(aggregate)
        measurements: list[Measurement] = [
            *(Sums(self.shape, linked) for linked in self._linked(blocks)),
            *(DistinctUnits(self.shape, [a]) for a in aggregates if a.function is Function.COUNT_UNITS),
            *(DistinctValues(self.shape, [a]) for a in aggregates if a.function is Function.COUNT_DISTINCT),
            *(OrderStatistics(self.shape, alike) for alike in quantiles.values()),
        ]
        needs_occupancy = not self.has_open_keys and bool(self.keys or not measurements)
        if needs_occupancy and not any(measurement.shows_occupancy for measurement in measurements):
            measurements.append(DistinctUnits(self.shape, []))
        return measurements

    def _linked(self, blocks: list[SharedTotals]) -> list[list[SharedTotals]]:
        """Blocks that meet in one output's formula must share each person's factor."""
        if self.shape.rows.max_rows == 1:
            return [[block] for block in blocks]
        linked = [[block] for block in blocks]
        for query in (named.query for named in self.queries):
            for output in query.outputs:
                used = {aggregate_id(query.aggregates[position]) for position in output.aggregates}
                meets = [each for each in linked if any(aggregate_id(a) in used for b in each for a in b.aggregates)]
                if len(meets) > 1:
                    linked = [each for each in linked if each not in meets] + [[b for each in meets for b in each]]
        return linked

    def _split_budget(self) -> dict[Measurement | str | None, Fraction]:
        """Each query divides its weight among the steps that it needs."""
        split: dict[Measurement | str | None, Fraction] = defaultdict(Fraction)
        for named in self.queries:
            sizes = self._needs(named.query)
            for step, size in sizes.items():
                split[step] += named.weight / self.weight * size / sum(sizes.values())
        return dict(split)

    def _needs(self, query: Query) -> dict[Measurement | str | None, Fraction]:
        asked = set(map(aggregate_id, query.aggregates))
        sizes: dict[Measurement | str | None, Fraction] = {}
        for measurement in self.measurements:
            if asked & set(map(aggregate_id, measurement.aggregates)):
                sizes[measurement] = measurement.size
            elif not measurement.aggregates:
                sizes[measurement] = shares.OCCUPANCY_SIZE
            elif self.unit_count and aggregate_id(self.unit_count) in map(aggregate_id, measurement.aggregates):
                sizes[measurement] = shares.GATE_COUNT_SIZE
        arguments = {a.identity for aggregate in query.aggregates for a in aggregate.arguments}
        sizes |= {identity: shares.VALUE_RANGE_SIZE for identity in self.unbounded if identity in arguments}
        if self.has_open_keys:
            others = max(sum(sizes.values(), Fraction(0)), Fraction(1))
            sizes[None] = others * shares.KEY_SELECTION / (1 - shares.KEY_SELECTION)
        return sizes or dict.fromkeys(self.measurements, Fraction(1))


def outputs_served(query: Query, measurement: Measurement) -> list[str]:
    measured = set(map(aggregate_id, measurement.aggregates))
    return [o.name for o in query.outputs if any(aggregate_id(query.aggregates[i]) in measured for i in o.aggregates)]


def _public_layout(query: Query, sets: Sequence[GroupingSet]) -> Layout | None:
    """None if the keys must be chosen privately: some are open, or there are too many cells to list."""
    keys = query.keys
    sizes = [len(key.public) for key in keys if key.public is not None]
    if len(sizes) < len(keys) or sum(math.prod(sizes[position] for position in each) for each in sets) > MAX_CELLS:
        return None
    return Layout.of_public(keys, sets, query.zeros)


def _widest_grid(layout: Layout) -> GridCells:
    cells = (layout if layout.has_base else max(layout.apart, key=lambda each: each.size)).cells
    assert isinstance(cells, GridCells)
    return cells
