"""Read each query's counts, sums and moments from totals that are fitted together. All of this is post-processing.

A group's parts have equal, independent noise, so their total and their differences from their mean are independent
too. The total is fitted to every count of the same rows, and the differences to the group's own tables. Together
that is generalised least squares.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from plb_engine.accounting.spend import Family
from plb_engine.execution.grid import Flags, Floats
from plb_engine.mechanisms.totals import NoisyGroup
from plb_engine.queries.controlled_rounding import in_whole_steps
from plb_engine.queries.estimates import Estimate, printing_step
from plb_engine.queries.influences import LevelCells
from plb_engine.queries.joint_plan import BlockRequest, JointPlan, MeasuredBlock, Strand
from plb_engine.queries.least_squares import FittedNoise, TableFit, Tables, in_cells, reconciled
from plb_engine.queries.live_cells import GroupedTable, live_cells
from plb_engine.queries.measurement import AggregateId, Measurement, Setting, aggregate_id
from plb_engine.queries.possible_tables import not_negative
from plb_engine.queries.sums import NoisySums
from plb_engine.queries.tabulation_plan import TabulationPlan
from plb_engine.queries.uncertain_totals import Total, beyond_noise, reaching, rounding_error, uncertain_total
from plb_sql.facts import Kind
from plb_sql.query import Aggregate, Function

_IDLE = 2.5
"""Deviations within which a count of NULLs over all cells is taken to be noise."""


class JointSums:
    """`occupied` has, for each table, the cells in which its other measurements found rows."""

    def __init__(
        self,
        joint: JointPlan,
        tables: Sequence[GroupedTable],
        blocks: Sequence[MeasuredBlock],
        settings: Mapping[TabulationPlan, Setting],
        occupied: Sequence[Flags],
        family: Family,
    ) -> None:
        self._joint, self._tables, self._family = joint, tables, family
        strands = [strand for block in blocks for strand in block.strands]
        unmeasured = {at for strand in strands for at in self._asked([strand]) if at not in strand.noisy}
        is_judged = [at not in unmeasured for at in range(len(tables))]
        live = live_cells(tables, [strand.noisy for strand in strands], occupied, is_judged, family)
        self._overlaps, self._live = live.overlaps, live.flags
        self._left_out = dict(zip(strands, live.left_out, strict=True))
        self._fits = {
            strand: self._fit_for({at: n.deviation**2 for at, n in strand.noisy.items()}) for strand in strands
        }
        self._parts: dict[Strand, list[Tables]] = {}
        self._count_fits: dict[Hashable, TableFit] = {}
        self._count_noise: dict[tuple[Hashable, TabulationPlan], FittedNoise] = {}
        alike = defaultdict(list)
        for strand in strands:
            alike[strand.counts or strand].append(strand)
        for linked in alike.values():
            self._fit(linked)
        requests = defaultdict(list)
        for block in blocks:
            for request in block.requests:
                requests[request.sums].append((request, block))
        self.measured: dict[Measurement, _FittedSums] = {
            sums: _FittedSums(self, settings[own[0][0].plan], own, family) for sums, own in requests.items()
        }
        self._is_parted = len({block.size_class for block in blocks}) > 1
        self._printed: dict[AggregateId, tuple[Tables, float]] = {}

    def number(self, plan: TabulationPlan, level: int) -> int:
        return self._joint.numbers[plan][level]

    def shown(self, plan: TabulationPlan) -> Flags:
        sizes, layout = self._sizes(plan), self._tables[self._joint.numbers[plan][0]].layout
        is_live, is_fitted = (
            in_cells(self._overlaps, {at: np.where(self._live[at], 1.0, dead) for at in sizes}, sizes) > 0
            for dead in (0.0, 1.0)
        )
        is_optional, is_zero = (
            np.concatenate(list(map(f, range(len(sizes))))) for f in (layout.is_optional, layout.zeros)
        )
        shown: Flags = is_live | (~is_optional & (is_fitted | is_zero))
        return shown

    def totals(self, block: MeasuredBlock, plan: TabulationPlan) -> list[Total]:
        """The block's parts in the plan's cells. Those that it has no use for are zero."""
        sizes = self._sizes(plan)
        values = {
            strand: np.array([in_cells(self._overlaps, part, sizes) for part in self._parts[strand]])
            for strand in block.strands
            if plan in strand.budgets
        }
        rounding, none = rounding_error(list(values.values())), np.zeros(sum(sizes.values()))
        totals = []
        for strand in block.strands:
            if strand not in values:
                totals += [Total(none, none, none, none, none) for _ in range(strand.group.width)]
                continue
            noisy, left_out = _usual(strand), np.broadcast_to(self._left_out[strand], strand.group.width)
            parts = []
            for part, moves, hidden in zip(values[strand], self._moves(strand, plan), left_out, strict=True):
                error = (0 if strand.group.counts_rows else rounding) + (hidden and hidden * _shares(part, sizes))
                total = uncertain_total(part, error, noisy, strand.group, list(sizes.values()))
                # What is restored must be linear in the values, or the tables would no longer agree.
                parts.append(replace(total, value=part * (1 + noisy.restored), moves=moves))
            if noisy.loose:
                parts = list(
                    map(partial(reaching, is_signed=strand.group.is_signed), parts, self._loose(strand, sizes))
                )
            totals += parts
        return totals

    def printed(self, aggregate: Aggregate, plan: TabulationPlan, sign: int) -> tuple[Floats, float]:
        """A count or sum in the plan's cells, on this side of zero and in whole steps; and the step."""
        name = aggregate_id(aggregate)
        if name not in self._printed:
            self._printed[name] = self._in_steps(aggregate, sign)
        (steps, step), sizes = self._printed[name], self._sizes(plan)
        stacked = in_cells(self._overlaps, steps, sizes)
        layout = self._tables[next(iter(sizes))].layout
        for level in (level for level in range(len(sizes)) if level not in layout.finest):
            fine = layout.finest_above(level)
            parents = layout.parent_cells(fine, level)
            stacked[layout.span(level)] = np.bincount(parents, stacked[layout.span(fine)], layout.sizes[level])
        return stacked * step * (sign or 1) + 0.0, step

    def _in_steps(self, aggregate: Aggregate, sign: int) -> tuple[Tables, float]:
        name, values, deviations, widths, steps = aggregate_id(aggregate), {}, {}, {}, []
        for each in (each for each in self.measured.values() if name in each.unadjusted):
            _, estimate = each.unadjusted[name]
            noise = sum(np.square(loading) for source, loading in estimate.loadings.items() if source is not each)
            reach = (estimate.high - estimate.low) * np.sqrt(noise) / 2
            for level, at in enumerate(self._joint.numbers[each.plan]):
                cells = self._overlaps.cells[at] + each.setting.layout.offsets[level]
                values[at], own = estimate.value[cells] * (sign or 1), reach[cells]
                deviations[at] = float(np.quantile(own[own > 0], 0.25)) / 2 if np.any(own > 0) else 1.0
                widths[at] = float(np.sum((estimate.high - estimate.low)[cells])) / max(len(cells), 1) or 1.0
            steps.append(printing_step(estimate))
        is_whole = aggregate.function is Function.COUNT or aggregate.arguments[0].kind in (Kind.INT, Kind.BOOL)
        step = 1.0 if is_whole else max(steps)
        if self._is_parted:
            values = reconciled(self._overlaps, self._live, values, widths)
        if sign:
            values = not_negative(self._overlaps, self._live, values, deviations, step)
        return in_whole_steps(self._overlaps, self._live, values, step), step

    def _fit(self, linked: Sequence[Strand]) -> None:
        """One strand, or all those that count the same rows."""
        counts = None if linked[0].counts is None else self._fit_counts(linked)
        for strand in linked:
            asked, fit, width = self._asked([strand]), self._fits[strand], strand.group.width
            if counts is not None and width == 1:
                self._parts[strand] = [counts]
                continue
            parts = [fit.fit(self._noisy(strand, slice(part, part + 1)), asked) for part in range(width)]
            if counts is not None:
                used = parts[:-1] if self._has_no_nulls(strand) else parts
                gaps = {at: (counts[at] - sum(part[at] for part in used)) / len(used) for at in asked}
                none = {at: 0 * gap for at, gap in gaps.items()}
                parts = [{at: part[at] + gaps[at] for at in asked} for part in used] + [none] * (width - len(used))
            self._parts[strand] = parts

    def _fit_counts(self, linked: Sequence[Strand]) -> Tables:
        weighted: Tables = defaultdict(lambda: np.zeros(1))
        precisions: dict[int, float] = defaultdict(float)
        for strand in linked:
            for at, count in self._noisy(strand, slice(-1 if self._has_no_nulls(strand) else None)).items():
                precision = 1 / (strand.group.width * strand.noisy[at].deviation ** 2)
                weighted[at], precisions[at] = weighted[at] + count * precision, precisions[at] + precision
        fit = self._count_fits[linked[0].counts] = self._fit_for({at: 1 / each for at, each in precisions.items()})
        return fit.fit({at: weighted[at] / each for at, each in precisions.items()}, self._asked(linked))

    def _has_no_nulls(self, strand: Strand) -> bool:
        """Most columns have none. Unless the tables show some, or count the values, their noise is left out."""
        asked = (a for request in strand.requests for a in request.own.aggregates if not request.own.is_same_rows(a))
        if strand.group.otherwise is None or any(each.function is Function.COUNT for each in asked):
            return False
        nulls = [part * self._live[at] for at, part in self._noisy(strand, slice(-1, None)).items()]
        deviations = np.array([noisy.deviation for noisy in strand.noisy.values()])
        precisions = 1 / (np.array([max(self._live[at].sum(), 1) for at in strand.noisy]) * deviations**2)
        largest = np.max(np.array([part.max(initial=0) for part in nulls]) / deviations)
        is_idle = precisions @ [part.sum() for part in nulls] < _IDLE * precisions.sum() ** 0.5
        return bool(is_idle and largest < beyond_noise(sum(map(len, nulls)), 1, self._family))

    def _moves(self, strand: Strand, plan: TabulationPlan) -> Iterator[dict[Hashable, Floats]]:
        """For each part, how far each source of noise moves it at the end of its interval."""
        sizes, width, reach = self._sizes(plan), strand.group.width, self._family.deviations_for_95
        own = [FittedNoise(self._fits[strand], sizes, at) for at in range(width * (strand.counts is None or width > 1))]
        radius = reach * own[0].deviations if own else np.zeros(1)
        if strand.counts is None:
            for source in own:
                yield {source: radius}
            return
        count = self._count_noise.setdefault((strand.counts, plan), FittedNoise(self._count_fits[strand.counts], sizes))
        shared, others, itself = reach * count.deviations / width, -radius / width, radius * (1 - 1 / width)
        for part in range(width):
            yield {count: shared} | {source: itself if at == part else others for at, source in enumerate(own)}

    def _loose(self, strand: Strand, sizes: Mapping[int, int]) -> Iterator[Total]:
        """The strand's parts under its loose bound. Their noise is larger by one factor, so the same fit serves."""
        fit, usual = self._fits[strand], _usual(strand)
        assert usual.loose
        reach = self._family.deviations_for_95 * usual.loose.deviation / usual.deviation
        radius = reach * FittedNoise(fit, sizes).deviations
        for part in range(strand.group.width):
            noisy = {at: n.loose.values[part][self._overlaps.cells[at]] for at, n in strand.noisy.items() if n.loose}
            fitted = in_cells(self._overlaps, fit.fit(noisy, sizes), sizes)
            yield uncertain_total(fitted, radius, usual.loose, strand.group, list(sizes.values()))

    def _noisy(self, strand: Strand, parts: slice) -> Tables:
        return {at: noisy.values[parts].sum(axis=0)[self._overlaps.cells[at]] for at, noisy in strand.noisy.items()}

    def _fit_for(self, variances: Mapping[int, float]) -> TableFit:
        return TableFit(self._overlaps, self._live, variances)

    def _asked(self, strands: Sequence[Strand]) -> list[int]:
        return sorted({at for strand in strands for plan in strand.budgets for at in self._joint.numbers[plan]})

    def _sizes(self, plan: TabulationPlan) -> dict[int, int]:
        return {at: self._tables[at].size for at in self._joint.numbers[plan]}


def _usual(strand: Strand) -> NoisyGroup:
    """For its bound and loss, which differ between tables only where a false limit on rows is measured in each."""
    return max(strand.noisy.values(), key=lambda noisy: noisy.loss.high)


def _bound_in(strand: Strand, table: int, cells: int, family: Family) -> float:
    """A bound in L2 holds only on average over the measured tables, and cells that are added up make people longer."""
    usual = _usual(strand)
    bound = (usual.loose or usual).bound
    if family is Family.LAPLACE or not strand.adapts:
        return bound
    whole = np.hypot.reduce([1 / noisy.deviation for noisy in strand.noisy.values()])
    measured = [strand.noisy[table]] if table in strand.noisy else strand.noisy.values()
    return float(max(bound * whole * each.deviation * max(each.values.shape[1] / cells, 1) ** 0.5 for each in measured))


def _shares(stacked: Floats, sizes: Mapping[int, int]) -> Floats:
    """The most of its table's change that a cell can expect, when a change is spread evenly or by size."""
    tables = np.split(np.abs(stacked), np.cumsum(list(sizes.values()))[:-1])
    shares = [np.maximum(each / (each.sum() or 1), np.sign(each) / (np.count_nonzero(each) or 1)) for each in tables]
    return np.concatenate(shares)


class _FittedSums(NoisySums):
    def __init__(
        self, joint: JointSums, setting: Setting, own: Sequence[tuple[BlockRequest, MeasuredBlock]], family: Family
    ) -> None:
        self._joint, self._own, self.plan = joint, own, own[0][0].plan
        noisy = [_usual(strand) for _, block in own for strand in block.strands]
        is_used = [self.plan in strand.budgets for _, block in own for strand in block.strands]
        blocks, encodings = [request.own for request, _ in own], [block.encoding for _, block in own]
        super().__init__(setting, blocks, encodings, noisy, family, is_used)
        tables = max(len(strand.noisy) * strand.adapts for _, block in own for strand in block.strands)
        if tables > 1:
            self.notes = [
                "A person is scaled alike in all the tables that agree. The limit holds on average over them."
            ]

    def occupied(self, level: int) -> bool:
        return False

    def _bounds(self, place: LevelCells) -> list[float]:
        at = self._joint.number(self.plan, place.number)
        strands = (strand for _, block in self._own for strand in block.strands)
        return [_bound_in(strand, at, max(place.level.size, 1), self.family) for strand in strands]

    def _totals(self) -> Iterator[list[Total]]:
        return (self._joint.totals(block, self.plan) for _, block in self._own)

    def _possible(self, aggregate: Aggregate, estimate: Estimate, sign: int) -> Estimate:
        value, step = self._joint.printed(aggregate, self.plan, sign)
        return replace(estimate.stretched_to(value), step=step)
