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
from plb_engine.dataset.via import linked_tables, whose_rows
from plb_engine.execution.loading import Reading, load
from plb_engine.execution.placement import Placement
from plb_engine.execution.runner import Data, Progress
from plb_engine.kernel.checkpoint import Checkpoint
from plb_engine.kernel.context import Context
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.meter import Meter, require
from plb_engine.kernel.recorded_draws import RecordedDraws
from plb_engine.kernel.sealed import Sealed
from plb_engine.ledger.ledger import Charge
from plb_engine.ledger.scopes import ledger_of, scope_of
from plb_engine.noise.source import NoiseSource


@dataclass(frozen=True, eq=False)
class Paid:
    charge: Charge
    context: Context
    privacy: PrivacyReport
    """The guarantee of all that comes out of the context."""


class UnpaidRows(Sealed):
    """Claim: a context is opened once for each charge, on the rows of that charge's scope and period, and allows
    what the ledger recorded. Why: only `pay` opens one, from the charge that it has just made or a checkpoint's.
    """

    __slots__ = ("_data", "_period", "_spec")

    def __init__(self, spec: DatasetSpec, period: date | None, data: Data) -> None:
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
        context = Context(self._data, Meter(draws, Spend.covered_by(charge.cost)))
        return Paid(charge, context, privacy if noise.is_private else privacy.not_private())


@contextmanager
def read_rows(
    spec: DatasetSpec, wanted: Reading, period: date | None, progress: Progress, placement: Placement
) -> Iterator[UnpaidRows]:
    """Every row has been read when this yields. With a period, no other period's row is among them."""
    read = {*wanted.columns, *linked_tables(spec.tables)}
    require(all(wanted.sources[name].table is spec.tables[name] for name in read), "A source is another's")
    # Each name has a budget of its own, so no two may stand for the same rows.
    require(period is None or (spec.main.per and type(period) is date), "A period needs `per`, and must be a date")
    selections = {name: replace(wanted.selections.get(name, EVERYTHING), period=period) for name in wanted.columns}
    with load(replace(wanted, selections=selections), progress, placement) as data:
        yield UnpaidRows(spec, period, data)


def guarantee_of(spec: DatasetSpec, cost: Cost) -> PrivacyReport:
    per = spec.main.per
    notes = [f"Each period ({per}) is protected apart: a person in n periods has n times this budget."] * bool(per)
    return PrivacyReport.from_cost(cost, unit=scope_of(spec).unit, notes=[*notes, *whose_rows(spec.tables)])


def period_name(period: date | None) -> str | None:
    return None if period is None else period.isoformat()
