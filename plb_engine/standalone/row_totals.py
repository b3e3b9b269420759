"""A count, sum or histogram of rows, for which the engine itself samples people and bounds what each adds."""

from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import polars as pl

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.events import Event, GaussianEvent, PoissonSampledEvent, PureEvent
from plb_engine.accounting.gaussian import largest_mu_squared
from plb_engine.accounting.sampling import epsilon_before_sampling
from plb_engine.accounting.spend import Family, Spend
from plb_engine.dataset.cleaning import column
from plb_engine.dataset.spec import ColumnSpec
from plb_engine.errors import InputError
from plb_engine.execution.cells import GridCells, Level
from plb_engine.execution.grid import Floats
from plb_engine.execution.measures import Group, Measure
from plb_engine.execution.people import People
from plb_engine.kernel.context import MAX_LIMITED_ROWS, Context
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.meter import Meter
from plb_engine.standalone.base import MechanismConfig, Standalone, Target
from plb_engine.standalone.rows import ALL_ROWS, ROW, OneTable, checked_name, declared, read_people
from plb_engine.standalone.values import checked_bounds
from plb_sql.facts import OOD

_EACH_ROW = pl.lit(True)


@dataclass(frozen=True, kw_only=True)
class RowsConfig(MechanismConfig):
    enforces_people: ClassVar[bool] = True

    unit: str
    """The column that names a person, or "row"."""
    noise: str | None = None
    """Either "laplace" or "gaussian". By default, whichever has the smaller variance."""

    def __post_init__(self) -> None:
        checked_name(self.unit, "unit")
        if self.noise not in (None, *Family):
            raise InputError("noise must be laplace or gaussian.", fix="Leave it out for the best.", code="bad-noise")

    def configure(self, target: Target) -> "RowTotals":
        if target.group_size > (1 if self.unit == ROW else MAX_LIMITED_ROWS):
            reason = f'group_size is at most {MAX_LIMITED_ROWS:,}, and 1 where the unit is "row".'
            raise InputError(reason, fix="Set `unit` to the column that names a person.", code="bad-group-size")
        families = [Family(self.noise)] if self.noise else list(Family) if target.delta else [Family.LAPLACE]
        spends = (_spend_on_sample(family, target) for family in families)
        return RowTotals(self, min(spends, key=lambda spend: spend.multiplier), target)

    @property
    def columns(self) -> list[ColumnSpec]:
        """The columns that it reads, besides the unit."""
        return []

    @property
    def cells(self) -> GridCells:
        return GridCells()

    @property
    def addend(self) -> pl.Expr:
        """What a row adds to its cell, as a `Group` takes it."""
        return _EACH_ROW

    @abstractmethod
    def answer(self, totals: Floats) -> Any:
        """From each cell's noisy total, in units of the most that a row adds."""


@dataclass(frozen=True)
class CountConfig(RowsConfig):
    def answer(self, totals: Floats) -> int:
        return round(float(totals[0]))


@dataclass(frozen=True)
class SumConfig(RowsConfig):
    """Each value is clamped to the bounds. One that is missing or unreadable adds nothing."""

    column: str
    lower: float
    upper: float

    def __post_init__(self) -> None:
        super().__post_init__()
        lower, upper = checked_bounds(self.lower, self.upper)
        self._normalise(column=checked_name(self.column, "column"), lower=lower, upper=upper)

    @property
    def columns(self) -> list[ColumnSpec]:
        return [declared(self.column, {"type": "float"})]

    @property
    def addend(self) -> pl.Expr:
        return (column(self.column).clip(self.lower, self.upper) / self._reach).fill_null(0.0)

    def answer(self, totals: Floats) -> float:
        return float(totals[0]) * self._reach

    @property
    def _reach(self) -> float:
        return max(abs(self.lower), abs(self.upper))


@dataclass(frozen=True)
class HistogramConfig(RowsConfig):
    """Counts for each of the public `values`, then for all others as "<OOD>", then for missing ones as None."""

    column: str
    values: tuple[str | int | float, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_name(self.column, "column")
        self._normalise(values=self.columns[0].facts.values)

    @property
    def columns(self) -> list[ColumnSpec]:
        return [declared(self.column, {"values": self.values})]

    @property
    def cells(self) -> GridCells:
        size = len(self.values) + 2
        return GridCells([column(self.column).to_physical().cast(pl.Int64).fill_null(size - 1)], [size])

    def answer(self, totals: Floats) -> dict[object, int]:
        return dict(zip([*self.values, OOD, None], map(round, totals.tolist()), strict=True))


@dataclass(frozen=True)
class RowTotals(Standalone[People]):
    """Sample people, scale each down to the weight of `group_size` rows, add noise, and scale up to the whole.

    Claim: a call is (epsilon, delta)-DP for one person, however many rows they have.
    Why: the noisy totals cost `spend` on any sample. The sample holds each person independently, is drawn anew for
    each call and is never shown, so each call earns the credit for sampling once.
    """

    config: RowsConfig
    spend: Spend
    target: Target

    @property
    def cost(self) -> Cost:
        return self.target.cost_with(self.spend.family)

    @property
    def dp_event(self) -> Event:
        step = PureEvent(self.spend.amount) if self.spend.family is Family.LAPLACE else GaussianEvent(self.spend.amount)
        rate = self.target.poisson_sampling_prob
        return step if rate == 1 else PoissonSampledEvent(rate, step)

    @property
    def unit(self) -> str:
        return self.config.unit

    def check(self, value: Any) -> People:
        return read_people(value, self.config.unit, self.config.columns)

    def run(self, value: People, draws: Draws) -> Any:
        rate, cells = self.target.poisson_sampling_prob, self.config.cells
        rows = value.frame if rate == 1 else sample_people(draws, value, rate)
        measure = Measure(ALL_ROWS, cells, (Level(cells.size),), (Group(self.config.addend, is_signed=True),))
        context = Context(OneTable(rows), Meter(draws, self.spend))
        (totals,) = context.limited_totals(measure, self.target.group_size)
        return self.config.answer(totals.add_noise(self.spend).values[0] / float(rate))


def sample_people(draws: Draws, people: People, rate: Fraction) -> pl.DataFrame:
    """Each person's rows, all or none. The sample must stay secret."""
    return people.frame.filter(draws.source.bernoulli(people.count, rate)[people.of_rows()])


def _spend_on_sample(family: Family, target: Target) -> Spend:
    rate = target.poisson_sampling_prob
    epsilon = epsilon_before_sampling(target.useful_epsilon, rate)
    if family is Family.LAPLACE:
        return Spend(family, epsilon)
    return Spend(family, largest_mu_squared(epsilon, min(target.delta / rate, max(target.delta, Fraction(1, 2)))))
