"""The one way to private rows: read them, charge the ledger, and get a context for what was charged."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.report import PrivacyReport
from plb_engine.accounting.spend import Spend
from plb_engine.dataset.selection import EVERYTHING
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.dataset.via import ancestry, linked_tables, whose_rows
from plb_engine.execution.loading import Reading, load
from plb_engine.execution.placement import Placement
from plb_engine.execution.runner import Data, Progress
from plb_engine.kernel.checkpoint import Checkpoint
from plb_engine.kernel.context import Context
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.meter import Meter, require
from plb_engine.kernel.recorded_draws import RecordedDraws
from plb_engine.kernel.sealed import Sealed
from plb_engine.ledger.ledger import Charge, Periods
from plb_engine.ledger.scopes import ledger_of, scope_of
from plb_engine.noise.source import NoiseSource

ReadPeriods = date | tuple[date, ...] | None
"""One period, in which a unit is a person; some, in which each row keeps its period; or all."""


@dataclass(frozen=True, eq=False)
class Paid:
    charge: Charge
    context: Context
    privacy: PrivacyReport
    """The guarantee of all that comes out of the context."""


class UnpaidRows(Sealed):
    """Claim: a context is opened once for each charge, on the rows of that charge's scope and periods, and allows
    what the ledger recorded. Why: only `pay` opens one, from the charge that it has just made or a checkpoint's.
    """

    __slots__ = ("_data", "_period", "_spec")

    def __init__(self, spec: DatasetSpec, period: ReadPeriods, data: Data) -> None:
        self._spec, self._period, self._data = spec, period_name(period), data

    def pay(self, cost: Cost, label: str, noise: NoiseSource, checkpoint: Checkpoint | None = None) -> Paid:
        """A checkpoint that was paid for is not charged again: its draws are replayed."""
        Spend.covered_by(cost)  # It refuses an unsound cost, which is better not charged.
        scope, charge, draws = scope_of(self._spec), None, Draws(noise)
        if checkpoint is not None:
            charge, draws = checkpoint.take_over(self._spec), RecordedDraws(noise, checkpoint)
            label += "" if charge else checkpoint.begin()
        charge = charge or ledger_of(self._spec).charge(scope, cost, label=label, period=self._period)
        require(charge.period == self._period, "The charge is for another period")
        privacy = guarantee_of(self._spec, charge.cost)
        context = Context(self._data, Meter(draws, Spend.covered_by(charge.cost), charge.cost.rho))
        return Paid(charge, context, privacy if noise.is_private else privacy.not_private())


@contextmanager
def read_rows(
    spec: DatasetSpec, wanted: Reading, period: ReadPeriods, progress: Progress, placement: Placement
) -> Iterator[UnpaidRows]:
    """Every row has been read when this yields.

    Claim: no step sees a row of a period that is not charged. Why: whatever the caller selects, each table is cut
    here to `period`, and `pay` opens a context only for a charge to exactly those periods.
    """
    read = {*wanted.columns, *linked_tables(spec.tables)}
    require(all(wanted.sources[name].table is spec.tables[name] for name in read), "A source is another's")
    one, among = (None, period) if isinstance(period, tuple) else (period, None)
    if period is not None:
        # Each name has a budget of its own, so no two may stand for the same rows.
        are_dates = all(type(each) is date for each in among or (period,))
        require(
            are_dates and all(ancestry(spec.tables, name)[0].per for name in read),
            "A period needs `per`, and must be a date",
        )
    selections = {
        name: replace(wanted.selections.get(name, EVERYTHING), period=one, among=among) for name in wanted.columns
    }
    with load(replace(wanted, selections=selections), progress, placement) as data:
        yield UnpaidRows(spec, period, data)


def guarantee_of(spec: DatasetSpec, cost: Cost) -> PrivacyReport:
    per = spec.main.per
    notes = [f"Each period ({per}) is protected apart: a person in n periods has n times this budget."] * bool(per)
    return PrivacyReport.from_cost(cost, unit=scope_of(spec).unit, notes=[*notes, *whose_rows(spec.tables)])


def period_name(period: ReadPeriods) -> Periods:
    if not isinstance(period, tuple):
        return None if period is None else period.isoformat()
    names = tuple(sorted({each.isoformat() for each in period}))
    return names[0] if len(names) == 1 else names
