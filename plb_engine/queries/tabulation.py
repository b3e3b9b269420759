"""Run a planned GROUP BY, or several that are fitted together: choose keys, find bounds, measure, then fit."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import ListedCells, OpenKeys
from plb_engine.execution.grid import Flags
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.key_selection import ChosenKeys, select_keys
from plb_engine.mechanisms.row_limits import overruns
from plb_engine.mechanisms.value_bounds import find_bounds
from plb_engine.queries.estimates import Estimate, SamplingError
from plb_engine.queries.joint_plan import JointPlan
from plb_engine.queries.joint_sums import JointSums
from plb_engine.queries.key_counts import LeftToSupport, count_of
from plb_engine.queries.layout import Layout, selection_values
from plb_engine.queries.live_cells import GroupedTable
from plb_engine.queries.measurement import AggregateId, Measured, Measurement, Setting, aggregate_id
from plb_engine.queries.sets_apart import run_apart
from plb_engine.queries.structural_zeros import emptied
from plb_engine.queries.tabulation_plan import TabulationPlan
from plb_engine.tuning import shares
from plb_engine.tuning.value_range import FoundBounds


@dataclass(frozen=True, eq=False)
class Tabulation:
    """Noisy estimates for every stacked cell of a layout."""

    plan: TabulationPlan
    layout: Layout
    estimates: dict[AggregateId, Estimate]
    shown: Flags
    zeros: Flags
    """The cells that the job says cannot occur."""
    measured: dict[Measurement, Measured]
    found_bounds: dict[str, FoundBounds]
    people_needed: float | None
    """The threshold on open keys."""
    sampling: Mapping[AggregateId, SamplingError] = field(default_factory=dict)
    """For one statement whose intervals are for the population."""
    is_adrift: bool = False
    """Whether nothing limits how far its stages' errors have moved it, or any SQL over it."""
    units_measured: Estimate | None = None
    """For the gate, the count of units before it allowed for its stages' errors: these are the units in each cell."""


def tabulate(
    spends: Mapping[TabulationPlan, Spend],
    joint: JointPlan | None,
    context: Context,
    *,
    is_unbiased: bool = False,
    shares_bounds: bool = False,
    held_back: Fraction = Fraction(0),
) -> Iterator[Tabulation]:
    """For one plan by itself, or for all those of `joint`. Each measurement leaves `held_back` of its share unspent."""
    runs = [_Tabulating(plan, context, spend, 1 - held_back) for plan, spend in spends.items()]
    found = _found_bounds(spends, context)
    for run in runs:
        lent = run.selection if run.plan.people_count else None
        run.measure(
            Setting(context, run.plan.shape, run.layout, found, lent, is_unbiased, shares_bounds),
            but=run.plan.sums if joint else (),
        )
    fitted = joint and _fit_together(joint, runs)
    results = {each: result for run in runs for each, result in run.measured.items()}
    results.update(fitted.measured if fitted else {})
    for run in runs:
        measured = {each: results[each] for each in run.plan.measurements}
        estimates = {name: value for each in measured.values() for name, value in each.estimates().items()}
        if (selection := run.selection) is not None:
            estimates |= {name: count_of(selection, estimates.get(name)) for name in map(aggregate_id, run.support)}
        if (zeros := np.concatenate(list(map(run.layout.zeros, range(len(run.layout.sets)))))).any():
            asked = {aggregate_id(each): each for measurement in measured for each in measurement.aggregates}
            estimates = {name: emptied(asked[name], estimate, zeros) for name, estimate in estimates.items()}
        shown = fitted.shown(run.plan) if fitted else run.shown()
        own = {identity: found[identity] for identity in run.plan.unbounded}
        people_needed = None if selection is None else selection.people_needed
        yield Tabulation(run.plan, run.layout, estimates, shown, zeros, measured, own, people_needed)


class _Tabulating:
    """Making one chooses the plan's keys, if they are open."""

    setting: Setting

    def __init__(self, plan: TabulationPlan, context: Context, spend: Spend, part: Fraction) -> None:
        rows, lender = plan.shape.rows, plan.people_count
        # Where a limit of one row was found false, support is no count, and a measurement must allow for the loss.
        self.support, skipped = ([], []) if overruns(context, rows) else (plan.support_counts, plan.left_to_support)
        self.plan, self.family = plan, spend.family
        self.spends = {m: spend.share(part * plan.share(m)) for m in plan.measurements if m not in skipped}
        self.measured: dict[Measurement, Measured] = {each: LeftToSupport() for each in skipped}
        self.selection: ChosenKeys | None = None
        if plan.layout is not None:
            self.layout = plan.layout
            return
        keys = OpenKeys(rows, selection_values(plan.keys))
        loan = Fraction(0) if lender is None else self.spends[lender].amount * shares.KEY_LOAN
        share = plan.share(None) + part * sum(map(plan.share, skipped))
        self.selection = select_keys(context, keys, spend.share(share, of_delta=Fraction(1)), loan)
        if lender is not None:
            lent = self.spends[lender]
            self.spends[lender] = replace(lent, amount=lent.amount - self.selection.borrowed)
        self.layout = Layout(plan.keys, plan.sets, ListedCells(keys, self.selection.keys))

    def measure(self, setting: Setting, but: Sequence[Measurement]) -> None:
        self.setting = setting
        for each, spend in self.spends.items():
            if each not in but:
                has_base = self.layout.has_base
                self.measured[each] = each.run(setting, spend) if has_base else run_apart(each, setting, spend)

    def occupied(self, level: int) -> Flags:
        """The cells in which some noisy total stands clear of zero."""
        is_clear = np.zeros(self.layout.sizes[level], np.bool_)
        for each in self.measured.values():
            is_clear |= each.occupied(level)
        return is_clear

    def shown(self) -> Flags:
        """Cells with a NULL or OOD key are shown only where they, or their parts, stand clear of zero."""
        layout = self.layout
        shown = [~layout.is_optional(level) | self.occupied(level) for level in range(len(layout.sets))]
        for level in (level for level in range(len(shown)) if level not in layout.finest):
            fine = layout.finest_above(level)
            shown[level][layout.parent_cells(fine, level)[shown[fine]]] = True
        return np.concatenate(shown)


def _found_bounds(spends: Mapping[TabulationPlan, Spend], context: Context) -> dict[str, FoundBounds]:
    """Tables can agree only under the same bounds, so they pool what they have for finding them."""
    amounts: dict[str, Fraction] = defaultdict(Fraction)
    for plan, spend in spends.items():
        for identity in plan.unbounded:
            amounts[identity] += spend.amount * plan.share(identity)
    arguments = {identity: each for plan in spends for identity, each in plan.unbounded.items()}
    plan, spend = next(iter(spends.items()))
    return {
        identity: find_bounds(context, plan.shape.rows, arguments[identity].expr, Spend(spend.family, amount))
        for identity, amount in amounts.items()
    }


def _fit_together(joint: JointPlan, runs: Sequence[_Tabulating]) -> JointSums:
    levels = [(run, level) for run in runs for level in range(len(run.layout.sets))]
    tables = [GroupedTable(run.layout, level) for run, level in levels]
    blocks = joint.measure(tables, runs[0].setting, {each: own for run in runs for each, own in run.spends.items()})
    settings, occupied = {run.plan: run.setting for run in runs}, [run.occupied(level) for run, level in levels]
    return JointSums(joint, tables, blocks, settings, occupied, runs[0].family)
