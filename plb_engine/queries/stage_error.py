"""Widen a later step's intervals by how far its answers move with the noisy results that it used.

Claim: it costs no more than the share that the step held back. Why: each version of those results is worked out from
noisy values, and the step's measurements are taken again through the context, on equal parts of that share.
Checked by: tests/privacy/test_neighbours.py and tests/queries/test_stage_intervals.py.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import ListedCells
from plb_engine.execution.grid import Flags, Floats
from plb_engine.kernel.context import Context
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.measurement import AggregateId, Measured, Setting, aggregate_id, noise_radius
from plb_engine.queries.sets_apart import run_apart
from plb_engine.queries.tabulation import Tabulation
from plb_engine.queries.tabulation_plan import TabulationPlan
from plb_sql.calls import COUNTS


class _SharedError(Measured):
    """What the stages and the bounds on people may have done to all the cells of one measurement."""

    has_sure_signs = False

    def estimates(self) -> dict[AggregateId, Estimate]:
        return {}


def with_stage_error(
    made: Tabulation, versions: Sequence[TabulationPlan], context: Context, spend: Spend
) -> Tabulation:
    """`versions` are the same plan on other results, and `spend` is for each of them."""
    others: dict[AggregateId, list[Estimate]] = defaultdict(list)
    shared = {aggregate_id(a): own for each in made.measured for own in [_SharedError()] for a in each.aggregates}
    for plan in versions:
        setting = Setting(context, plan.shape, made.layout, made.found_bounds)
        for each, earlier in zip(plan.measurements, made.measured.values(), strict=True):
            if each.aggregates:
                own, has_base = spend.share(plan.share(each)), made.layout.has_base
                again = each.run_again(earlier, setting, own) if has_base else run_apart(each, setting, own)
                for name, estimate in again.estimates().items():
                    others[name].append(estimate)
    moves = {name: np.nan_to_num([e.value - made.estimates[name].value for e in own]) for name, own in others.items()}
    # The version that moves the most says which cells and aggregates go up together.
    clearest = np.argmax(sum(np.abs(each).sum(axis=1) / (np.abs(each).sum() or 1) for each in moves.values()))
    estimates = {
        name: _widened(made.estimates[name], own, moves[name][clearest] >= 0, shared[name], made.zeros)
        for name, own in others.items()
    }
    return replace(made, estimates=made.estimates | estimates)


def has_withheld(made: Tabulation, context: Context, spend: Spend) -> bool:
    """Whether a noisy count shows units in the groups that it withheld."""
    cells = made.layout.cells
    assert isinstance(cells, ListedCells)
    (units,), deviation = context.key_holders(cells.among, cells.keys).summed().add_noise(spend)
    return bool(units > max(spend.family.deviations_for_95 * deviation, 0.5))


def with_open_ends(made: Tabulation, *, only_unbounded: bool = False) -> Tabulation:
    """`only_unbounded` spares the aggregates whose values have public bounds."""
    estimates = {}
    for each in (aggregate for measurement in made.measured for aggregate in measurement.aggregates):
        if not only_unbounded or any(argument.identity in made.found_bounds for argument in each.arguments):
            own = made.estimates[name := aggregate_id(each)]
            low = np.minimum(own.low, 0 if each.function in COUNTS else -np.inf)
            estimates[name] = Estimate(own.value, low, np.maximum(own.high, np.inf), own.loadings, step=own.step)
    return replace(made, estimates=made.estimates | estimates, is_adrift=bool(estimates))


@np.errstate(invalid="ignore", divide="ignore")
def _widened(estimate: Estimate, others: Sequence[Estimate], rises: Flags, source: Measured, zeros: Flags) -> Estimate:
    """The added width is no chance of one cell's own, so it joins the error that a measurement's cells share."""
    lows, highs = zip(*(_reach(each, estimate.value) for each in others), strict=True)
    is_kept = zeros | np.isnan(estimate.value)
    low = np.where(is_kept, estimate.low, np.fmin.reduce([estimate.low, *lows]))
    high = np.where(is_kept, estimate.high, np.fmax.reduce([estimate.high, *highs]))
    loadings = {name: each for name, each in estimate.loadings.items() if not isinstance(name, Measured)}
    was = np.asarray(next((each for name, each in estimate.loadings.items() if name not in loadings), 0.0))
    own = np.sqrt(sum(map(np.square, loadings.values()), np.zeros(len(low))))
    growth = np.nan_to_num((high - low) / (estimate.high - estimate.low), nan=1).clip(1, 1e9)
    shared = (own + np.abs(was)) * growth - own
    sign = np.where(shared > 2 * np.abs(was), np.where(rises, 1, -1), np.where(was < 0, -1, 1))
    whole = np.fmax(np.hypot(own, shared), 1e-9)
    loadings = {name: each / whole for name, each in loadings.items()} | {source: sign * shared / whole}
    raw = estimate.unadjusted and _widened(estimate.unadjusted, others, rises, source, zeros)
    return replace(estimate, low=low, high=high, loadings=loadings, unadjusted=raw)


def _reach(other: Estimate, value: Floats) -> tuple[Floats, Floats]:
    """Its interval. Where it shows no move, half its noise is enough: the stage is seldom that far off as well."""
    noise = np.nan_to_num(noise_radius(other), posinf=0)
    spared = np.where(np.abs(other.value - value) < noise, noise / 2, 0)
    kept = 1 - np.nan_to_num(2 * spared / (other.high - other.low))
    return other.value - kept * (other.value - other.low), other.value + kept * (other.high - other.value)
