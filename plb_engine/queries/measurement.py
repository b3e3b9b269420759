"""What all ways of measuring aggregates have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import GridCells
from plb_engine.execution.grid import Flags, Floats
from plb_engine.execution.measures import Group
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.breadth_probe import Grouping
from plb_engine.mechanisms.key_selection import ChosenKeys
from plb_engine.queries.encodings import Variable
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.influences import Influence, LevelCells
from plb_engine.queries.layout import Layout
from plb_engine.tuning.bound_choice import Loss
from plb_engine.tuning.value_range import FoundBounds
from plb_sql.query import Aggregate, Argument, Condition, Rows

AggregateId = Hashable
_USUAL_CELLS = 12


def aggregate_id(aggregate: Aggregate) -> AggregateId:
    return aggregate.function, subject_id(aggregate), aggregate.quantile


def subject_id(aggregate: Aggregate) -> tuple[str | None, tuple[str, ...]]:
    """Which rows and values an aggregate is about."""
    rows = None if aggregate.filter is None else aggregate.filter.identity
    return rows, tuple(argument.identity for argument in aggregate.arguments)


def both(condition: Condition | None, other: pl.Expr) -> pl.Expr:
    return other if condition is None else condition.expr & other


@dataclass(frozen=True, eq=False)
class Shape:
    """What is known of a GROUP BY before any row is read."""

    rows: Rows
    grid: GridCells | None
    """None when keys are open. Where the cross of all the keys is not built, the largest grouping set."""

    @cached_property
    def grouping(self) -> Grouping | None:
        """Set where bounds adapt to people's breadth, and a probe can tell what that is."""
        return None if self.grid is None or self.rows.max_rows is not None else Grouping(self.rows, self.grid)

    @property
    def breadth(self) -> float:
        """A guess at how much longer a person's vector of ones is in L1 than in L2, where no probe can tell."""
        most_cells = min(self.rows.max_rows or _USUAL_CELLS, _USUAL_CELLS if self.grid is None else self.grid.size)
        return 1.0 if self.grouping else math.sqrt(most_cells)


@dataclass(frozen=True, eq=False)
class Setting:
    """What measurements share once keys and bounds are fixed."""

    context: Context
    shape: Shape
    layout: Layout
    found_bounds: Mapping[str, FoundBounds]
    selection: ChosenKeys | None = None
    """Set where the noisy support that chose the keys may steady a count of people."""
    is_unbiased: bool = False
    """Whether counts and sums may take impossible values."""
    shares_bounds: bool = False
    """Whether like totals that meet in a formula, as under two filters, get one automatic bound."""

    def variable(self, argument: Argument) -> Variable:
        return Variable.of(argument, *(argument.bounds or self.found_bounds[argument.identity].bounds))


@dataclass(frozen=True)
class Clipping:
    """The bound that people were held to, in rows, and what it lost."""

    bound: float
    loss: Loss
    is_corrected: bool = False
    limits: Sequence[tuple[float, str]] = ()
    """The same in the reader's terms, as an amount of something for each total, where that is not rows."""


class Measured(ABC):
    """Noisy results."""

    clipping: Clipping
    notes: Sequence[str] = ()
    has_sure_signs = True
    """As a source of error, whether it is known which cells it moves up together."""

    def occupied(self, level: int) -> Flags | bool:
        """The cells of one of the finest levels that stand clear of zero."""
        return False

    @abstractmethod
    def estimates(self) -> dict[AggregateId, Estimate]: ...

    def influence(self, aggregate: Aggregate, place: LevelCells) -> Influence:
        """For the aggregates that have an interval for the population."""
        raise NotImplementedError


@np.errstate(invalid="ignore", divide="ignore")
def noise_radius(estimate: Estimate) -> Floats:
    """The part of an interval's radius that is noise, and not what bounding may have lost."""
    noise, loss = (
        np.sqrt(
            sum(np.square(each) for source, each in estimate.loadings.items() if isinstance(source, Measured) is kind)
        )
        for kind in (False, True)
    )
    radius: Floats = (estimate.high - estimate.low) / 2 * noise / (noise + loss)
    return radius


class Measurement(ABC):
    """Aggregates that are measured together."""

    def __init__(self, shape: Shape, aggregates: Sequence[Aggregate]) -> None:
        self.shape, self.aggregates = shape, aggregates

    @property
    def size(self) -> Fraction:
        """How many plain counts' worth of budget it needs."""
        return Fraction(1)

    @property
    def shows_occupancy(self) -> bool:
        """Whether its results tell empty cells from others, whatever values they hold."""
        return False

    @property
    def grouping(self) -> Grouping | None:
        """As for a Step."""
        return None

    @property
    def width(self) -> int:
        """About how many totals it works with in each cell."""
        return 1

    @property
    def fixed_groups(self) -> tuple[Group, ...] | None:
        """What it will total, where rows are units and no noise decides that."""
        return None

    def rho(self, spend: Spend) -> Fraction:
        """The most that it costs in zCDP."""
        return spend.rho

    @abstractmethod
    def error(self, spend: Spend) -> float: ...

    @abstractmethod
    def run(self, setting: Setting, spend: Spend) -> Measured: ...

    def run_again(self, earlier: Measured, setting: Setting, spend: Spend) -> Measured:
        """`earlier` is of much the same rows, so its bounds on people may serve."""
        return self.run(setting, spend)
