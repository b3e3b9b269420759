"""What a private job is made of. Queries, synthesis and evaluation are all parts: a public plan, and a run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Protocol

import polars as pl

from plb_engine.execution.runner import Data
from plb_engine.mechanisms.curator import Curator
from plb_engine.mechanisms.spend import Spend
from plb_engine.mechanisms.spread_probe import Grouping


@dataclass(frozen=True, eq=False)
class Step:
    """One use of a part's budget, as the planner sees it."""

    label: str
    share: Fraction
    error: Callable[[Spend], float]
    """The error expected from a spend, in any unit: only its ratio between noise families is used."""
    has_threshold: bool = False
    grouping: Grouping | None = None
    """Set if, under Laplace noise, `error` is still to be multiplied by people's unknown spread over these cells."""


@dataclass(frozen=True, eq=False)
class Answer:
    """A table and what to know about it. All of it follows from noisy values and public facts."""

    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    """Plain JSON values."""
    units: pl.Series | None = None
    """The noisy count of units behind each row, when it was asked for."""


class Part(Protocol):
    @property
    def identity(self) -> str:
        """Equal only for parts whose answers have the same distribution and names."""
        ...

    @property
    def weight(self) -> Fraction: ...

    @property
    def reads(self) -> Mapping[str, frozenset[str]]:
        """The declared columns that it needs, for each private table."""
        ...

    @property
    def steps(self) -> Sequence[Step]:
        """Their shares add up to one."""
        ...

    def run(self, data: Data, curator: Curator, spend: Spend) -> dict[str, Answer]: ...


def joint_reads(reads: Sequence[Mapping[str, frozenset[str]]]) -> dict[str, frozenset[str]]:
    tables = dict.fromkeys(table for each in reads for table in each)
    return {table: frozenset().union(*(each.get(table, ()) for each in reads)) for table in tables}
