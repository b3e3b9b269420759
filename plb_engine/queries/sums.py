"""Measure counts, sums and everything that follows from them."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import compress, repeat

import numpy as np

from plb_engine.accounting.spend import Family, Spend
from plb_engine.execution.grid import Flags, Floats
from plb_engine.execution.measures import Group, Measure
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.breadth_probe import Grouping
from plb_engine.mechanisms.shared_bounds import release_side_by_side
from plb_engine.mechanisms.totals import NoisyGroup, release_again, release_bounded, release_fixed
from plb_engine.queries.clipping import amounts
from plb_engine.queries.encodings import Encoding, Powers, Variable, encode_separately, encode_together, encode_weighted
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.influences import Influence, LevelCells, influence_of_totals
from plb_engine.queries.measurement import (
    AggregateId,
    Clipping,
    Measured,
    Measurement,
    Setting,
    Shape,
    aggregate_id,
    subject_id,
)
from plb_engine.queries.moments import NATURAL_RANGES, POWERS, MomentReader
from plb_engine.queries.uncertain_totals import Total, stands_clear, uncertain_totals, without_idle_noise
from plb_engine.tuning import shares
from plb_sql.query import Aggregate, Argument, Condition, Function

_POPULOUS = 4_000
"""People, in deviations of a count's noise."""


@dataclass(eq=False)
class SharedTotals:
    """Aggregates over the same rows and values, which share their totals."""

    filter: Condition | None
    arguments: tuple[Argument, ...]
    aggregates: list[Aggregate] = field(default_factory=list)
    powers: set[Powers] = field(default_factory=set)
    counts_absent: bool = False

    @property
    def has_count(self) -> bool:
        return (0,) * len(self.arguments) in self.powers

    @property
    def shows_occupancy(self) -> bool:
        return self.filter is None and (self.counts_absent or not self.arguments)

    def size(self, shape: Shape) -> int:
        """A sum gains from a bound of its own, and so needs its own budget, only where bounds adapt."""
        return min(len(self.powers), 3) if self.adapts(shape) and not self.splits_weights(shape) else 1

    def adapts(self, shape: Shape) -> bool:
        return shape.rows.max_rows is None or any(argument.is_loose for argument in self.arguments)

    def splits_weights(self, shape: Shape) -> bool:
        """Whether it is a weighted mean whose values keep their declared bounds."""
        is_weighted = any(argument.is_weight for argument in self.arguments)
        return is_weighted and shape.rows.max_rows is not None and not self.arguments[0].is_loose

    def variables(self, variable: Callable[[Argument], Variable]) -> list[Variable]:
        variables = list(map(variable, self.arguments))
        if self.aggregates[0].function is Function.WEIGHTED_RATIO:
            variables[0] = variables[0].with_null_as_zero()
        return variables

    def is_same_rows(self, count: Aggregate) -> bool:
        return subject_id(count)[0] == (self.filter and self.filter.identity)

    def counts_values_of(self, count: Aggregate) -> bool:
        identities = [argument.identity for argument in self.arguments]
        return self.filter is None and count.filter is not None and [count.filter.present] == identities

    def add_count(self, count: Aggregate) -> None:
        self.aggregates.append(count)
        self.powers.add((0,) * len(self.arguments))
        self.counts_absent |= bool(self.arguments) and self.is_same_rows(count)


def make_blocks(aggregates: Sequence[Aggregate]) -> list[SharedTotals]:
    """A count rides on a block over the same rows where there is one, and so costs next to nothing."""
    by_subject: dict[object, SharedTotals] = {}
    for aggregate in aggregates:
        if aggregate.function in POWERS:
            subject = subject_id(aggregate), aggregate.function is Function.WEIGHTED_RATIO
            block = by_subject.setdefault(subject, SharedTotals(aggregate.filter, aggregate.arguments))
            block.aggregates.append(aggregate)
            block.powers |= POWERS[aggregate.function]
    blocks = list(by_subject.values())
    for count in (aggregate for aggregate in aggregates if aggregate.function is Function.COUNT):
        hosts = [b for b in blocks if len(b.arguments) == 1 and (b.is_same_rows(count) or b.counts_values_of(count))]
        if not hosts:
            blocks.append(SharedTotals(count.filter, ()))
        min(hosts or blocks[-1:], key=lambda block: (not block.has_count, len(block.powers))).add_count(count)
    return blocks


def show_occupancy(blocks: Sequence[SharedTotals]) -> None:
    """Under a known limit on rows, a block that counts its values can count the other rows too, at no cost."""
    hosts = [block for block in blocks if block.filter is None and block.has_count]
    if hosts and not any(block.shows_occupancy for block in blocks):
        min(hosts, key=lambda block: len(block.powers)).counts_absent = True


class Sums(Measurement):
    """Blocks that scale each person by one factor, so that a ratio of their totals stays a weighted mean."""

    def __init__(self, shape: Shape, blocks: Sequence[SharedTotals]) -> None:
        super().__init__(shape, [aggregate for block in blocks for aggregate in block.aggregates])
        self.blocks, self.adapts = blocks, any(block.adapts(shape) for block in blocks)

    @property
    def size(self) -> Fraction:
        return Fraction(sum(block.size(self.shape) for block in self.blocks))

    @property
    def shows_occupancy(self) -> bool:
        return any(block.shows_occupancy for block in self.blocks)

    @property
    def grouping(self) -> Grouping | None:
        return self.shape.grouping

    @property
    def width(self) -> int:
        return sum(len(block.powers) + len(block.arguments) ** 2 for block in self.blocks)

    @property
    def fixed_groups(self) -> tuple[Group, ...] | None:
        return tuple(group for each in self.fixed_encodings for group in each.groups) or None

    @cached_property
    def fixed_encodings(self) -> list[Encoding]:
        bounds = {each: each.bounds for block in self.blocks for each in block.arguments if each.bounds}
        if self.adapts or any(each not in bounds for b in self.blocks for each in b.arguments):
            return []
        return self.encodings(lambda argument: Variable.of(argument, *bounds[argument]), is_populous=False)

    def encodings(self, variable: Callable[[Argument], Variable], *, is_populous: bool) -> list[Encoding]:
        encodings = []
        for block in self.blocks:
            # Two variables need up to six bounds, which together clip too much unless many people make them clear.
            is_apart = self.adapts and (is_populous or not _has_many_sums(block))
            encode = encode_separately if is_apart else encode_together
            variables, passes = block.variables(variable), block.filter.expr if block.filter else None
            if block.splits_weights(self.shape):
                encodings.append(encode_weighted(variables, passes))
            else:
                encodings.append(encode(variables, block.powers, passes, counts_absent=block.counts_absent))
        return encodings

    def error(self, spend: Spend) -> float:
        is_broad = spend.family is Family.LAPLACE and self.shape.rows.max_rows is None
        return spend.share(1 / self.size).multiplier * (self.shape.breadth if is_broad else 1)

    def encode(
        self, context: Context, variable: Callable[[Argument], Variable], spend: Spend
    ) -> tuple[list[Encoding], Spend]:
        """Each block's encoding, and what choosing them leaves of the spend."""
        is_populous = False
        if self.adapts and any(map(_has_many_sums, self.blocks)):
            counting, spend = spend.share(shares.CENSUS), spend.share(1 - shares.CENSUS)
            (people,), _ = context.unit_count(self.shape.rows).add_noise(counting)
            is_populous = people > _POPULOUS * spend.share(1 / self.size).multiplier
        return self.fixed_encodings or self.encodings(variable, is_populous=is_populous), spend

    @property
    def is_ratio(self) -> bool:
        """One factor keeps a ratio a weighted mean, but would take rows from a count for their values' sake."""
        return not any(each.function in (Function.COUNT, Function.SUM) for each in self.aggregates)

    def run(self, setting: Setting, spend: Spend) -> Measured:
        """For a table by itself. Those that are fitted together are measured by `JointPlan`."""
        max_rows = self.shape.rows.max_rows
        encodings, spend = self.encode(setting.context, setting.variable, spend)
        measure, spends = self._measure(setting, encodings, spend)
        kinds = [kind for encoding in encodings for kind in _kinds(encoding)]
        if setting.shares_bounds and max_rows is None and len(set(kinds)) < len(kinds):
            noisy = release_side_by_side(setting.context, measure, spends, kinds, together=self.is_ratio)
        elif max_rows is None or self.adapts:
            noisy = release_bounded(setting.context, measure, spends, together=self.is_ratio)
        else:
            noisy = release_fixed(setting.context, measure, spends, max_rows)
        return NoisySums(setting, self.blocks, encodings, noisy, spend.family)

    def run_again(self, earlier: Measured, setting: Setting, spend: Spend) -> Measured:
        if not self.adapts or type(earlier) is not NoisySums:  # Fitted tables have bounds of another kind.
            return self.run(setting, spend)
        measure, spends = self._measure(setting, earlier.encodings, spend)
        noisy = release_again(setting.context, measure, spends, earlier.noisy, together=self.is_ratio)
        return NoisySums(setting, self.blocks, earlier.encodings, noisy, spend.family)

    def _measure(self, setting: Setting, encodings: list[Encoding], spend: Spend) -> tuple[Measure, list[Spend]]:
        """With each group's part of the spend."""
        spends = [
            spend.share(block.size(self.shape) / self.size / len(encoding.groups))
            for block, encoding in zip(self.blocks, encodings, strict=True)
            for _ in encoding.groups
        ]
        groups = tuple(group for encoding in encodings for group in encoding.groups)
        return Measure(self.shape.rows, setting.layout.cells, tuple(setting.layout.levels), groups), spends


def _kinds(encoding: Encoding) -> Iterator[Hashable]:
    """For each group, what its totals are amounts of. Those of two arms of an experiment are alike."""
    is_apart = len(encoding.sums) == len(encoding.groups)
    for at, group in enumerate(encoding.groups):
        scales = (list(encoding.sums)[at] if is_apart else group.degrees), *encoding.origins, *encoding.spans
        yield "rows" if group.counts_rows else (group.is_signed, is_apart, *scales)


def _has_many_sums(block: SharedTotals) -> bool:
    return len(block.powers) > 3


class NoisySums(Measured):
    def __init__(
        self,
        setting: Setting,
        blocks: Sequence[SharedTotals],
        encodings: list[Encoding],
        noisy: list[NoisyGroup],
        family: Family,
        is_used: Sequence[bool] | None = None,
    ) -> None:
        """`is_used` leaves out the groups that only other tables need."""
        used = list(compress(noisy, is_used or repeat(True)))
        self.setting, self.blocks, self.encodings, self.noisy, self.family = setting, blocks, encodings, noisy, family
        loss = max((group.loss for group in used), key=lambda loss: loss.estimate)
        people = max((group.loss.people for group in used if group.loss.people is not None), default=None)
        unseen = max((group.loss.unseen for group in used), key=lambda each: np.inf if each is None else each)
        is_corrected = any(group.restored for group in used)
        bounds = iter(group.bound for group in noisy)
        limits = [
            limit
            for block, encoding in zip(blocks, encodings, strict=True)
            for limit in amounts(encoding, block.arguments, [next(bounds) for _ in encoding.groups])
        ]
        most = max(group.bound for group in used)
        self.clipping = Clipping(most, replace(loss, people=people, unseen=unseen), is_corrected, limits)

    def occupied(self, level: int) -> Flags | bool:
        is_clear: Flags = np.any([stands_clear(group, self.family) for group in self.noisy], axis=0)
        return is_clear

    def estimates(self) -> dict[AggregateId, Estimate]:
        return {name: self._finished(*each) for name, each in self.unadjusted.items()}

    @cached_property
    def unadjusted(self) -> dict[AggregateId, tuple[Aggregate, Estimate]]:
        """Counts and sums are still linear in the noisy totals here."""
        estimates = {}
        for block, reader in self._readers():
            for aggregate in block.aggregates:
                if aggregate.function is Function.COUNT:
                    estimate = reader.count(with_absent=block.is_same_rows(aggregate))
                else:
                    estimate = reader.statistic(aggregate.function)
                estimates[aggregate_id(aggregate)] = aggregate, estimate
        return estimates

    def influence(self, aggregate: Aggregate, place: LevelCells) -> Influence:
        bounds, function = iter(self._bounds(place)), aggregate.function
        for block, reader in self._readers():
            own = [next(bounds) for _ in reader.encoding.groups]
            if aggregate_id(aggregate) in map(aggregate_id, block.aggregates):
                slopes = reader.slopes(function, place.span, with_absent=block.is_same_rows(aggregate))
                measure, is_total = place.measure(reader.encoding.groups), function in (Function.COUNT, Function.SUM)
                return influence_of_totals(measure, slopes, own, reader.limits(function), is_total=is_total)
        raise KeyError(function)

    def _bounds(self, place: LevelCells) -> list[float]:
        """For each group, the most that one person adds to these cells."""
        return [(group.loose or group).bound for group in self.noisy]

    def _readers(self) -> Iterator[tuple[SharedTotals, MomentReader]]:
        for block, encoding, totals in zip(self.blocks, self.encodings, self._totals(), strict=True):
            yield block, MomentReader(encoding, block.variables(self.setting.variable), totals, self)

    def _totals(self) -> Iterator[list[Total]]:
        """Each block's."""
        groups = [group for encoding in self.encodings for group in encoding.groups]
        uncertain = iter(zip(uncertain_totals(groups, self.noisy, self.family), self.noisy, strict=True))
        for encoding in self.encodings:
            parts, noisy = zip(*(next(uncertain) for _ in encoding.groups), strict=True)
            totals = [total for group in parts for total in group]
            if encoding.absent_part is not None:
                totals[encoding.absent_part] = without_idle_noise(totals[encoding.absent_part], noisy[0].deviation)
            yield totals

    def _possible(self, aggregate: Aggregate, estimate: Estimate, sign: int) -> Estimate:
        """A count or sum on this side of zero."""
        if not sign:
            return estimate
        reach = np.minimum(estimate.high - estimate.value, estimate.value - estimate.low)
        return estimate.stretched_to(sign * _floored(sign * estimate.value, reach))

    def _finished(self, aggregate: Aggregate, estimate: Estimate) -> Estimate:
        if aggregate.function in (Function.COUNT, Function.SUM):
            values = [self.setting.variable(argument) for argument in aggregate.arguments]
            sign = 0 if self.setting.is_unbiased else all(v.low >= 0 for v in values) - any(v.high <= 0 for v in values)
            limits = (0 if sign > 0 else -np.inf), (0 if sign < 0 else np.inf)
            estimate = self._possible(aggregate, estimate, sign).within(*limits)
        if aggregate.function is Function.WEIGHTED_RATIO:
            estimate = _within_unless_clear(estimate, self.setting.variable(aggregate.arguments[0]))
        return self._allow_for_found_bounds(aggregate, estimate)

    def _allow_for_found_bounds(self, aggregate: Aggregate, estimate: Estimate) -> Estimate:
        """Bounds that the engine found are not the user's clamps, so what they may cut off belongs in the interval."""
        found = [self.setting.found_bounds[a.identity] for a in aggregate.arguments if a.bounds is None]
        if not found:
            return estimate
        if aggregate.function in (Function.SUM, Function.AVG, Function.WEIGHTED_AVG):
            below, above = np.sum([each.cut_share(1) for each in found], axis=0)
        else:
            above = sum(sum(bounds.cut_share(2)) for bounds in found)
            below = above if len(aggregate.arguments) == 2 else 0.0
        margin = np.inf if any(bounds.is_fallback for bounds in found) else 0.0
        size = np.abs(estimate.value) * (1 if self.setting.layout.size == 1 else 2)
        widened = replace(
            estimate, low=estimate.low - size * below - margin, high=estimate.high + size * above + margin
        )
        return widened.within(*NATURAL_RANGES.get(aggregate.function, (-np.inf, np.inf)))


def _floored(values: Floats, reach: Floats) -> Floats:
    """At least zero. If that would clearly swell the total, the cells within noise are all lowered alike to keep it."""
    floored, is_faint = np.maximum(values, 0), values < 2 * reach
    if not (floored - values).sum() > np.hypot.reduce(reach, initial=0):
        return floored
    faint = np.sort(values[is_faint])[::-1]
    lowering = np.max((np.cumsum(faint) - max(faint.sum(), 0)) / np.arange(1, len(faint) + 1))
    return np.where(is_faint, np.maximum(values - lowering, 0), values)


def _within_unless_clear(estimate: Estimate, variable: Variable) -> Estimate:
    """A ratio of sums leaves its values' bounds only by rows with no value, which is believed if it is clear."""
    value = np.clip(estimate.value, variable.low, variable.high)
    is_clear = np.abs(value - estimate.value) > estimate.high - estimate.low
    return estimate.stretched_to(np.where(is_clear, estimate.value, value))
