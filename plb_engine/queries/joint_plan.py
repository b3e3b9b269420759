"""Plan and measure the counts and sums of all the tables over the same rows, so that they can be fitted together."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.measures import Group, Measure
from plb_engine.execution.streaming import Foreseen
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.bound_classes import need_own_bounds, size_classes
from plb_engine.mechanisms.joint_totals import Bundle, release_jointly
from plb_engine.mechanisms.totals import NoisyGroup, release_fixed
from plb_engine.queries.encodings import Encoding, Variable
from plb_engine.queries.live_cells import GroupedTable, expected_overlaps
from plb_engine.queries.measurement import Measurement, Setting
from plb_engine.queries.overlaps import Overlaps
from plb_engine.queries.sums import SharedTotals, Sums
from plb_engine.queries.table_shares import divide, usual_variance
from plb_engine.queries.tabulation_plan import TabulationPlan
from plb_engine.tuning import shares
from plb_sql.query import Argument, Function

T = TypeVar("T")

_LONE_SUM = {(1,)}


@dataclass(frozen=True, eq=False)
class BlockRequest:
    """One plan's part of a block that all the plans share."""

    plan: TabulationPlan
    sums: Sums
    own: SharedTotals
    share: Fraction
    """Of the budget of `sums`."""


@dataclass(eq=False)
class Strand:
    """One group of totals, through all the tables that need it."""

    group: Group
    counts: Hashable
    """If its parts add up to a count of rows, which rows. All such strands of the same rows are fitted as one."""
    adapts: bool
    budgets: dict[TabulationPlan, Fraction] = field(default_factory=lambda: defaultdict(Fraction))
    requests: list[BlockRequest] = field(default_factory=list)
    spends: dict[int, Spend] = field(default_factory=dict)
    noisy: dict[int, NoisyGroup] = field(default_factory=dict)
    """Both by the numbers of the tables that it is measured in."""


@dataclass(frozen=True, eq=False)
class MeasuredBlock:
    requests: Sequence[BlockRequest]
    encoding: Encoding
    strands: Sequence[Strand]
    """One for each of the encoding's groups."""
    size_class: int
    """Blocks of one class share their bounds on people, and are fitted together."""


def joint_plans(plans: Sequence[TabulationPlan]) -> list["JointPlan"]:
    """Tables with public keys are fitted to all others over the same rows; those with open keys, to their margins."""
    alike: dict[Hashable, list[TabulationPlan]] = defaultdict(list)
    for plan in (plan for plan in plans if plan.sums):
        alike[plan if plan.has_open_keys else plan.shape.rows.identity].append(plan)
    return [JointPlan(group) for group in alike.values() if sum(len(plan.sets) for plan in group) > 1]


class JointPlan:
    """Tables are numbered in order: each plan's grouping sets in turn."""

    def __init__(self, plans: Sequence[TabulationPlan]) -> None:
        self.plans, self._rows = plans, plans[0].shape.rows
        starts = np.cumsum([0, *(len(plan.sets) for plan in plans)]).tolist()
        self.numbers = {plan: range(start, start + len(plan.sets)) for plan, start in zip(plans, starts, strict=False)}
        self._blocks = {Sums(plans[0].shape, [_union(requests)]): requests for requests in _by_subject(plans)}
        self._unions = {tuple(requests): union for union, requests in self._blocks.items()}

    @cached_property
    def foreseen(self) -> dict[Measurement, Foreseen | None]:
        if not all(union.fixed_encodings for union in self._blocks):
            return {sums: None for plan in self.plans for sums in plan.sums}
        asked: dict[Sums, list[tuple[Group, ...]]] = defaultdict(list)
        for union, requests in self._blocks.items():
            for request in requests:
                asked[request.sums] += [(group,) for group in union.fixed_encodings[0].groups]
        return {sums: plan.foreseen(asked[sums]) for plan in self.plans for sums in plan.sums}

    @cached_property
    def _sharing(self) -> dict[Hashable, list[BlockRequest]]:
        """The requests that could share a bound on people."""
        sharing: dict[Hashable, list[BlockRequest]] = defaultdict(list)
        for union, requests in self._blocks.items():
            sharing[_counted_rows(union.blocks[0]) or union] += requests
        return sharing

    @cached_property
    def pools(self) -> dict[TabulationPlan, dict[Measurement | str, Fraction]]:
        """As for `TabulationPlan.steps`. One large step of Laplace noise costs more in zCDP than several small ones."""
        sharing: dict[Hashable, set[tuple[TabulationPlan, Measurement | str]]] = defaultdict(set)
        for name, requests in self._sharing.items():
            sharing[name] = {(each.plan, each.sums) for each in requests}
        for plan in self.plans:
            for identity in plan.unbounded:
                sharing[identity].add((plan, identity))
        pools: dict[TabulationPlan, dict[Measurement | str, Fraction]] = {plan: {} for plan in self.plans}
        for names in connected(sharing):
            amounts = {(plan, step): plan.weight * plan.share(step) for name in names for plan, step in sharing[name]}
            whole = sum(amounts.values())
            for (plan, step), amount in amounts.items():
                pools[plan][step] = whole / amount
        return pools

    def measure(
        self, tables: Sequence[GroupedTable], setting: Setting, spends: Mapping[Measurement, Spend]
    ) -> list[MeasuredBlock]:
        """`setting` is any plan's, as they share their bounds."""
        classes, spends = self._classes(tables, setting.context, spends)
        blocks = [
            self._encode(own, size_class, setting, spends)
            for requests in self._blocks.values()
            for size_class in dict.fromkeys(classes.values())
            if (own := [each for each in requests if classes[each.plan] == size_class])
        ]
        strands = [strand for block in blocks for strand in block.strands]
        overlaps, family = expected_overlaps(tables), spends[self.plans[0].sums[0]].family
        for strand in strands:
            asked = [(self.numbers[plan], amount) for plan, amount in strand.budgets.items()]
            strand.spends = {at: Spend(family, amount) for at, amount in divide(overlaps, asked, family.norm).items()}

        def measure_of(strand: Strand, at: int) -> Measure:
            return Measure(self._rows, *tables[at].measured_cells, (strand.group,))

        for strand in (strand for strand in strands if not strand.adapts):
            assert self._rows.max_rows is not None
            for at, spend in strand.spends.items():
                (strand.noisy[at],) = release_fixed(
                    setting.context, measure_of(strand, at), [spend], self._rows.max_rows
                )
        for linked in _linked([strand for strand in strands if strand.adapts]):
            self._release_bounded(setting.context, linked, overlaps, measure_of)
        return blocks

    def _classes(
        self, tables: Sequence[GroupedTable], context: Context, spends: Mapping[Measurement, Spend]
    ) -> tuple[dict[TabulationPlan, int], Mapping[Measurement, Spend]]:
        """Each plan's class, and what choosing them leaves of the spends."""
        cells = {plan: max(tables[at].size for at in numbers) for plan, numbers in self.numbers.items()}
        classes, together = size_classes(cells), dict.fromkeys(self.plans, 0)
        mixed = [own for own in self._sharing.values() if len({classes[each.plan] for each in own}) > 1]
        if self._rows.max_rows is not None or not mixed:
            return together, spends
        requests = max(mixed, key=lambda own: sum(spends[each.sums].amount * each.share for each in own))
        payers = {each.sums: spends[each.sums] for each in requests}
        whole = Spend(spends[requests[0].sums].family, sum((each.amount for each in payers.values()), Fraction(0)))
        own = {cells[each.plan]: spends[each.sums].share(each.share) for each in requests}
        is_parted = need_own_bounds(context, self._rows, own, whole.share(shares.GLIMPSE))
        left = {sums: spend.share(1 - shares.GLIMPSE * (sums in payers)) for sums, spend in spends.items()}
        return classes if is_parted else together, left

    def _encode(
        self, requests: Sequence[BlockRequest], size_class: int, setting: Setting, spends: Mapping[Measurement, Spend]
    ) -> MeasuredBlock:
        union = self._unions.get(tuple(requests)) or Sums(self.plans[0].shape, [_union(requests)])
        (block,), amounts = union.blocks, [spends[request.sums].amount * request.share for request in requests]
        whole = replace(spends[requests[0].sums], amount=sum(amounts, Fraction(0)))
        has_lone_sum = any(request.own.powers == _LONE_SUM for request in requests)
        variable = partial(_from_zero, setting) if has_lone_sum and union.adapts else setting.variable
        (encoding,), left = union.encode(setting.context, variable, whole)
        strands = []
        for group in encoding.groups:
            counts = _counted_rows(block) if not block.arguments or group.otherwise is not None else None
            counts = counts and (counts, size_class)
            strands.append(Strand(group, counts, union.adapts and not (group.counts_rows and self._rows.max_rows)))
        for request, amount in zip(requests, amounts, strict=True):
            needed = strands
            if len(strands) > 1:
                powers = request.own.powers | {(0,) * len(block.arguments)} if any(encoding.origins) else None
                by_power = zip(encoding.sums, strands, strict=True)
                needed = [strand for power, strand in by_power if power in (powers or request.own.powers)]
            for strand in needed:
                strand.budgets[request.plan] += amount * left.amount / whole.amount / len(needed)
                strand.requests.append(request)
        return MeasuredBlock(requests, encoding, strands, size_class)

    def _release_bounded(
        self,
        context: Context,
        linked: Sequence[Sequence[Strand]],
        overlaps: Overlaps,
        measure_of: Callable[[Strand, int], Measure],
    ) -> None:
        entries = [[(strand, at) for strand in strands for at in strand.spends] for strands in linked]
        bundles = []
        for strands, own in zip(linked, entries, strict=True):
            asked = list({at: None for strand in strands for plan in strand.budgets for at in self.numbers[plan]})
            spends, amounts = [strand.spends[at] for strand, at in own], dict.fromkeys(asked, Fraction(0))
            for strand, at in own:
                amounts[at] += strand.spends[at].amount
            cells = round(math.exp(np.log(np.maximum(overlaps.sizes[overlaps.of_table[asked]], 1)).mean()))
            dilution = math.sqrt(usual_variance(overlaps, amounts, spends[0].family.norm))
            bundles.append(Bundle([measure_of(*entry) for entry in own], spends, cells, dilution))
        is_ratio = all(request.sums.is_ratio for strands in linked for each in strands for request in each.requests)
        for own, noisy in zip(entries, release_jointly(context, bundles, together=is_ratio), strict=True):
            for (strand, at), table in zip(own, noisy, strict=True):
                strand.noisy[at] = table


def _by_subject(plans: Sequence[TabulationPlan]) -> list[list[BlockRequest]]:
    """A count of a column's values goes with that column's block, if any table counts them there."""
    requests = [
        BlockRequest(plan, sums, block, block.size(plan.shape) / sums.size)
        for plan in plans
        for sums in plan.sums
        for block in sums.blocks
    ]
    hosts = [each.own for each in requests if len(each.own.arguments) == 1 and each.own.has_count]
    by_subject = defaultdict(list)
    for request in requests:
        own = request.own
        host = None if own.arguments else next((h for h in hosts if h.counts_values_of(own.aggregates[0])), None)
        if host is not None:
            own = SharedTotals(host.filter, host.arguments, own.aggregates, {(0,)})
        is_ratio = own.aggregates[0].function is Function.WEIGHTED_RATIO
        arguments = tuple((argument.identity, argument.is_weight) for argument in own.arguments)
        by_subject[own.filter and own.filter.identity, arguments, is_ratio].append(replace(request, own=own))
    return list(by_subject.values())


def _union(requests: Sequence[BlockRequest]) -> SharedTotals:
    blocks = [request.own for request in requests]
    return replace(
        blocks[0],
        aggregates=[aggregate for block in blocks for aggregate in block.aggregates],
        powers={power for block in blocks for power in block.powers},
        counts_absent=any(block.counts_absent for block in blocks),
    )


def _counted_rows(block: SharedTotals) -> Hashable:
    """If the block counts all the rows that pass its filter, a name for those."""
    return ("rows", block.filter and block.filter.identity) if block.counts_absent or not block.arguments else None


def _from_zero(setting: Setting, argument: Argument) -> Variable:
    """Measured from zero, a sum needs no count beside it. Values far from zero gain more from an origin near them."""
    variable = setting.variable(argument)
    if max(variable.low, -variable.high) > variable.high - variable.low:
        return variable
    return Variable(variable.expr.clip(variable.low, variable.high), min(variable.low, 0), max(variable.high, 0))


def _linked(strands: Sequence[Strand]) -> Iterator[list[list[Strand]]]:
    """Strands that count the same rows make one bundle. Bundles that meet in one measurement are bounded together."""
    bundles: dict[Hashable, list[Strand]] = defaultdict(list)
    for strand in strands:
        bundles[strand.counts or strand].append(strand)
    served = {name: {request.sums for strand in own for request in strand.requests} for name, own in bundles.items()}
    return ([bundles[name] for name in names] for names in connected(served))


def connected(members: Mapping[T, Set[object]]) -> list[list[T]]:
    """Names are together if a chain of shared members joins them."""
    found: list[tuple[set[object], list[T]]] = []
    for name, own in members.items():
        met = [each for each in found if not each[0].isdisjoint(own)]
        found = [each for each in found if each[0].isdisjoint(own)]
        found.append((set(own).union(*(others for others, _ in met)), [*(n for _, names in met for n in names), name]))
    return [names for _, names in found]
