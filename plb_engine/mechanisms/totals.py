"""Noisy counts and sums over cells."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.gathering import Surplus
from plb_engine.execution.grid import LENGTH_EDGES, ONE, Floats
from plb_engine.execution.measures import Measure
from plb_engine.kernel.context import BoundedTotals, Context
from plb_engine.kernel.sealed import SealedTotals
from plb_engine.mechanisms.contribution_bound import learn_lengths
from plb_engine.mechanisms.gathered_loss import find_gathering
from plb_engine.mechanisms.row_limits import loss_of_group, totals_past_limit
from plb_engine.tuning import shares
from plb_engine.tuning.bound_choice import BoundPlan, Lengths, Loss


@dataclass(frozen=True, eq=False)
class NoisyGroup:
    """One group's noisy totals as [part, cell], counted in rows."""

    values: Floats
    deviation: float
    bound: float
    """The sensitivity, in rows."""
    loss: Loss = field(default_factory=Loss)
    scatter: float = 0.0
    restored: float = 0.0
    """The share of the loss, for each unit kept, that every cell gets back."""
    loose: "NoisyGroup | None" = None
    """Where heavy people gather in some cells, the same totals under a bound that few of them pass."""


def release_fixed(context: Context, measure: Measure, spends: list[Spend], max_rows: int) -> list[NoisyGroup]:
    """Totals under a public limit on a person's rows. Group i gets spends[i]."""
    noisy, past_limit = [], totals_past_limit(context, measure, max_rows)
    for at, (totals, spend) in enumerate(zip(context.limited_totals(measure, max_rows), spends, strict=True)):
        unscaled = past_limit[at].add_noise(spend.share(shares.PAST_LIMIT)) if past_limit else None
        values, deviation = totals.add_noise(spend.share(1 - shares.PAST_LIMIT) if past_limit else spend)
        loss = loss_of_group(context, measure, measure.groups[at], values, max_rows, unscaled)
        noisy.append(NoisyGroup(values, deviation, totals.sensitivity, loss))
    return noisy


def release_bounded(
    context: Context, measure: Measure, spends: list[Spend], *, together: bool = False
) -> list[NoisyGroup]:
    """Totals under bounds that are chosen privately. Group i's bound, totals and loss share spends[i]."""
    if (max_rows := measure.rows.max_rows) and len({group.counts_rows for group in measure.groups}) > 1:
        # A count of rows has its public limit, and needs no other.
        counts, sums = ([i for i, g in enumerate(measure.groups) if g.counts_rows is kind] for kind in (True, False))
        fixed, free = (
            (replace(measure, groups=tuple(measure.groups[i] for i in some)), [spends[i] for i in some])
            for some in (counts, sums)
        )
        noisy = release_fixed(context, *fixed, max_rows) + release_bounded(context, *free, together=together)
        return [noisy[position] for position in np.argsort(counts + sums)]
    learnt = learn_lengths(context.length_histograms(measure), spends, [each.counts_rows for each in measure.groups])
    plans = [
        BoundPlan.of(lengths, measure.size, left, group, is_alone=not together)
        for (lengths, left), group in zip(learnt, measure.groups, strict=True)
    ]
    bounded, sizes = partial(context.bounded_totals, measure), [[measure.size]] * len(plans)
    return release_planned(bounded, partial(context.surpluses, measure), learnt, plans, sizes, together=together)


def release_again(
    context: Context, measure: Measure, spends: list[Spend], earlier: Sequence[NoisyGroup], *, together: bool = False
) -> list[NoisyGroup]:
    """Totals of much the same rows, under the bounds that were found for those. They are taken to lose as much."""
    earlier = [each.loose or each for each in earlier]
    edges = np.searchsorted(LENGTH_EDGES[:-1], [round(each.bound * ONE) for each in earlier]).tolist()
    bounded = context.bounded_totals(measure, edges, together=together)
    noisy = [group.totals.add_noise(spend) for group, spend in zip(bounded, spends, strict=True)]
    return [replace(each, values=new.values, deviation=new.deviation) for each, new in zip(earlier, noisy, strict=True)]


def release_planned(
    bounded: Callable[..., list[BoundedTotals]],
    surpluses: Callable[[Mapping[int, Surplus]], SealedTotals],
    learnt: Sequence[tuple[Lengths, Spend]],
    plans: Sequence[BoundPlan],
    sizes: Sequence[Sequence[int]],
    *,
    together: bool,
) -> list[NoisyGroup]:
    """Each group under its plan; and if heavy people gather in some cells, again under a loose bound.

    `sizes` has the cells of each group's tables. With one cell, nothing is spent on finding where the loss lies.
    """
    spends, unseen, is_found = find_gathering(surpluses, learnt, plans, sizes)
    loose: dict[int, NoisyGroup] = {}
    if is_found:
        again = [spend.share(shares.GATHERED) for spend in spends]
        # The whole of what this bound loses may be in one cell.
        edges = [
            max(lengths.best_edge(1, plan.multiplier * spend.multiplier / whole.multiplier), plan.edge)
            for (lengths, whole), plan, spend in zip(learnt, plans, again, strict=True)
        ]
        for at, group in enumerate(bounded(edges, together=together)):
            if together or edges[at] > plans[at].edge:
                loose[at] = _release(group, replace(plans[at], edge=edges[at], cap=0.0), learnt[at][0], again[at])
                spends[at] = spends[at].share(1 - shares.GATHERED)
    noisy = []
    for at, group in enumerate(bounded([plan.edge for plan in plans], together=together)):
        own = _release(group, replace(plans[at], cap=0.0) if at in loose else plans[at], learnt[at][0], spends[at])
        noisy.append(replace(own, loss=replace(own.loss, unseen=0.0 if loose else unseen[at]), loose=loose.get(at)))
    return noisy


def _release(group: BoundedTotals, plan: BoundPlan, lengths: Lengths, spend: Spend) -> NoisyGroup:
    for_loss = shares.LOSS[spend.family] * plan.measures_loss
    values, deviation = group.totals.add_noise(spend.share(1 - for_loss))
    totals = values.sum(axis=0)
    loss, restored = lengths.loss(plan.edge, totals), 0.0
    if plan.measures_loss:
        # Losses are L1 lengths; what was kept says how much longer those are than the lengths in the histogram.
        kept = max(float(totals.sum()), lengths.kept(plan.edge))
        cap = int(np.searchsorted(LENGTH_EDGES[:-1], plan.cap * ONE * kept / lengths.kept(plan.edge)))
        (lost,), noise = group.losses[cap].add_noise(spend.share(for_loss))
        loss = lengths.measured_loss(plan.edge, plan.cap, max(lost, 0) / kept, noise / kept)
        restored = plan.restored(loss)
    return NoisyGroup(values, deviation, group.totals.sensitivity, loss, lengths.scatter(plan.edge), restored)
