"""Run one planned GROUP BY: choose keys, find bounds, measure, then fit."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import Cells, ListedCells, OpenKeys
from plb_engine.execution.grid import Flags
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.key_selection import select_keys
from plb_engine.mechanisms.row_limits import overruns
from plb_engine.mechanisms.value_bounds import find_bounds
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.key_counts import LeftToSupport, count_of
from plb_engine.queries.layout import Layout, selection_values
from plb_engine.queries.margins import Margins, levels_worth_measuring
from plb_engine.queries.measurement import AggregateId, Measured, Measurement, Setting, aggregate_id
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
    measured: dict[Measurement, Measured]
    found_bounds: dict[str, FoundBounds]
    people_needed: float | None
    """The threshold on open keys."""
    margins: Margins | None


def tabulate(plan: TabulationPlan, context: Context, spend: Spend) -> Tabulation:
    rows, selection, lender = plan.shape.rows, None, plan.people_count
    # Where a limit of one row was found false, support is no count, and a measurement must allow for the loss.
    support_counts, skipped = ([], []) if overruns(context, rows) else (plan.support_counts, plan.left_to_support)
    spends = {each: spend.share(plan.share(each)) for each in plan.measurements if each not in skipped}
    cells: Cells | None = plan.shape.grid
    if cells is None:
        keys = OpenKeys(rows, selection_values(plan.keys))
        loan = Fraction(0) if lender is None else spends[lender].amount * shares.KEY_LOAN
        share = sum(map(plan.share, skipped), plan.share(None))
        selection = select_keys(context, keys, spend.share(share, of_delta=Fraction(1)), loan)
        if lender is not None:
            spends[lender] = replace(spends[lender], amount=spends[lender].amount - selection.borrowed)
        cells = ListedCells(keys, selection.keys)
    layout = Layout(plan.keys, plan.sets, cells)
    found = {
        identity: find_bounds(context, rows, argument.expr, spend.share(plan.share(identity)))
        for identity, argument in plan.unbounded.items()
    }
    levels = levels_worth_measuring(layout, spend.family.norm)
    setting = Setting(context, plan.shape, layout, levels, found, selection if lender else None)
    measured = {m: m.run(setting, spends[m]) if m in spends else LeftToSupport() for m in plan.measurements}
    shown_base = _shown_base_cells(layout, list(measured.values()))
    margins = Margins(layout, setting.additive_levels, shown_base) if layout.has_margins else None
    estimates = {name: value for each in measured.values() for name, value in each.estimates(margins).items()}
    if selection is not None:
        estimates |= {name: count_of(selection, estimates.get(name)) for name in map(aggregate_id, support_counts)}
    shown = [
        ~layout.is_optional(i) | (np.bincount(level.project(np.flatnonzero(shown_base)), minlength=level.size) > 0)
        for i, level in enumerate(layout.levels)
    ]
    people_needed = None if selection is None else selection.people_needed
    return Tabulation(plan, layout, estimates, np.concatenate(shown), measured, found, people_needed, margins)


def _shown_base_cells(layout: Layout, measured: list[Measured]) -> Flags:
    """Cells with a NULL or OOD key count only where some noisy total stands clear of zero."""
    shown = np.ones(layout.cells.size, np.bool_)
    for level in layout.finest:
        is_shown = ~layout.is_optional(level)
        for each in measured:
            is_shown |= each.occupied(level)
        shown &= is_shown[layout.levels[level].project(np.arange(layout.cells.size))]
    return shown
