"""Run one planned GROUP BY: choose keys, find bounds, measure, then fit."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import Cells, ListedCells, OpenKeys
from plb_engine.execution.grid import Flags
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.key_selection import plan_rounds, select_keys
from plb_engine.mechanisms.value_bounds import find_bounds
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.layout import Layout, selection_values
from plb_engine.queries.margins import Margins, levels_worth_measuring
from plb_engine.queries.measurement import AggregateId, Measured, Measurement, Setting
from plb_engine.queries.tabulation_plan import TabulationPlan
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
    rows, people_needed = plan.shape.rows, None
    cells: Cells | None = plan.shape.grid
    if cells is None:
        keys = OpenKeys(rows, selection_values(plan.keys))
        rounds = plan_rounds(spend.share(plan.share(None), of_delta=Fraction(1)), rows.max_rows)
        cells = ListedCells(keys, select_keys(context, keys, rounds))
        people_needed = rounds[-1].people_needed
    layout = Layout(plan.keys, plan.sets, cells)
    found = {
        identity: find_bounds(context, rows, argument.expr, spend.share(plan.share(identity)))
        for identity, argument in plan.unbounded.items()
    }
    setting = Setting(context, plan.shape, layout, levels_worth_measuring(layout, spend.family.norm), found)
    measured = {each: each.run(setting, spend.share(plan.share(each))) for each in plan.measurements}
    shown_base = _shown_base_cells(layout, list(measured.values()))
    margins = Margins(layout, setting.additive_levels, shown_base) if layout.has_margins else None
    estimates = {name: value for each in measured.values() for name, value in each.estimates(margins).items()}
    shown = [
        ~layout.is_optional(i) | (np.bincount(level.project(np.flatnonzero(shown_base)), minlength=level.size) > 0)
        for i, level in enumerate(layout.levels)
    ]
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
