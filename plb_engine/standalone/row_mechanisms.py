"""Mechanisms that take rows, for which the engine itself samples people and bounds what each adds."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.events import Event, PoissonSampledEvent, event_of
from plb_engine.accounting.spend import Family, Spend
from plb_engine.dataset.spec import ColumnSpec
from plb_engine.errors import InputError
from plb_engine.execution.failures import without_cells
from plb_engine.execution.process import private_polars
from plb_engine.execution.runner import OnePartition
from plb_engine.kernel.context import MAX_LIMITED_ROWS, Context
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.sampled import sampled_context
from plb_engine.kernel.uncharged import uncharged_context
from plb_engine.standalone.base import MechanismConfig, Standalone, Target
from plb_engine.standalone.rows import ALL_ROWS, ROW, checked_name, read_people

Tables = dict[str, pl.DataFrame]


@dataclass(frozen=True)
class RowMechanism(Standalone[Tables]):
    """Claim: a call costs `cost` for one person, however many rows they have. Why: the rows are behind a context."""

    target: Target
    on_sample: Cost
    """What its steps may spend. Without sampling, that is its cost."""

    @abstractmethod
    def release(self, context: Context) -> Any: ...

    @property
    def cost(self) -> Cost:
        if self.target.poisson_sampling_prob == 1:
            return self.on_sample
        return Cost.stated(self.target.epsilon, self.target.delta * bool(self.on_sample.delta))

    @property
    def dp_event(self) -> Event:
        event, rate = event_of(self.on_sample), self.target.poisson_sampling_prob
        return event if rate == 1 else PoissonSampledEvent(rate, event)

    @private_polars
    def run(self, value: Tables, draws: Draws) -> Any:
        def context() -> Context:
            if (rate := self.target.poisson_sampling_prob) == 1:
                return uncharged_context(OnePartition(value), self.cost, draws)
            return sampled_context(value, self.cost, rate, self.on_sample, draws)

        return without_cells(lambda: self.release(context()))


@dataclass(frozen=True, kw_only=True)
class RowsConfig(MechanismConfig):
    """A statistic of one frame."""

    enforces_people: ClassVar[bool] = True
    has_threshold: ClassVar[bool] = False

    unit: str
    """The column that names a person, or "row"."""
    noise: str | None = None
    """Either "laplace" or "gaussian". By default, whichever has the smaller error."""

    def __post_init__(self) -> None:
        checked_name(self.unit, "unit")
        if self.noise not in (None, *Family):
            raise InputError("noise must be laplace or gaussian.", fix="Leave it out for the best.", code="bad-noise")

    def configure(self, target: Target) -> "RowStatistic":
        if target.group_size > (1 if self.unit == ROW else MAX_LIMITED_ROWS):
            reason = f'group_size is at most {MAX_LIMITED_ROWS:,}, and 1 where the unit is "row".'
            raise InputError(reason, fix="Set `unit` to the column that names a person.", code="bad-group-size")
        sample, has_threshold = target.on_sample, self.has_threshold
        if self.noise:
            cost = sample.cost_with(Family(self.noise), has_threshold=has_threshold)
        else:
            cost = sample.quietest_cost(lambda spend: self.error(spend, target.group_size), has_threshold=has_threshold)
        return RowStatistic(target, cost, self)

    @property
    def columns(self) -> list[ColumnSpec]:
        """The columns that it reads, besides the unit."""
        return []

    def error(self, spend: Spend, group_size: int) -> float:
        """In any unit: it only chooses the kind of noise."""
        return spend.multiplier

    @abstractmethod
    def release(self, context: Context, group_size: int) -> Any:
        """The answer, for all that the context has left."""


@dataclass(frozen=True)
class RowStatistic(RowMechanism):
    config: RowsConfig

    @property
    def unit(self) -> str:
        return self.config.unit

    def check(self, value: Any) -> Tables:
        return {ALL_ROWS.identity: read_people(value, self.unit, self.config.columns).frame}

    def release(self, context: Context) -> Any:
        return self.config.release(context, self.target.group_size)
