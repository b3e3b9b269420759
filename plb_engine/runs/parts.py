"""What a private job is made of. Queries, synthesis and evaluation are all parts: a public plan, and a run."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from fractions import Fraction
from typing import Any, NamedTuple, Protocol, runtime_checkable

import polars as pl
from msgspec.structs import replace as changed

from plb_engine.accounting.spend import Spend
from plb_engine.dataset.selection import Selection
from plb_engine.execution.footprint import Footprint
from plb_engine.execution.streaming import Foreseen
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.breadth_probe import Grouping
from plb_engine.runs.gate_facts import GateFacts
from plb_sql.query import Rows

UNIT_TOTAL = "(release gate)"
"""The name of the gate's count of units, which no query can have."""


@dataclass(frozen=True, eq=False)
class Step:
    """One use of a part's budget, as the planner sees it."""

    label: str
    share: Fraction
    error: Callable[[Spend], float]
    """The error expected from a spend, in any unit: only its ratio between noise families is used."""
    has_threshold: bool = False
    grouping: Grouping | None = None
    """Set if, under Laplace noise, `error` is still to be multiplied by people's unknown breadth over these cells."""
    foreseen: Foreseen | None = None
    """Set if no noise decides what it measures. If all steps have one, rows that are units need not be kept."""
    footprint: Footprint = field(default_factory=Footprint)
    rho: Callable[[Spend], Fraction] | None = None
    """The most that it costs in zCDP, if that is less than noise would."""


@dataclass(frozen=True, eq=False)
class Answer:
    """A table and what to know about it. All of it follows from noisy values and public facts."""

    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    """Plain JSON values."""
    units: pl.Series | None = None
    """The noisy count of units behind each row, when it was asked for; 0 if noise alone could explain it."""
    measured: bytes | None = None
    """The noisy measurements behind it, for the ledger to keep."""
    gate: GateFacts | None = None
    """Set with `units`."""

    def within(self, share: Fraction) -> "Answer":
        """As the answer of a part that has this share of its job's budget."""
        return replace(self, gate=self.gate and changed(self.gate, share=self.gate.share * float(share)))


class JobPart(Protocol):
    @property
    def identity(self) -> str:
        """Equal only for parts whose answers have the same distribution and names."""
        ...

    @property
    def weight(self) -> Fraction: ...

    @property
    def measured_rows(self) -> Sequence[Rows]:
        """What must be read follows from these."""
        ...

    @property
    def steps(self) -> Sequence[Step]:
        """Their shares add up to one."""
        ...

    def run(self, context: Context, spend: Spend) -> dict[str, Answer]: ...


class TableAsked(NamedTuple):
    text: str
    """Equal for tables that are the same but for their name."""
    measure: str
    """Equal for tables that follow from the same noisy measurements."""
    weight: Fraction
    reads: Mapping[str, frozenset[str]]
    counts_units: bool


@runtime_checkable
class Divisible(Protocol):
    """A part whose tables can each be taken from an earlier release."""

    lookups: Mapping[str, str]
    """The fingerprint of each public table, as it was when the SQL was compiled against it."""

    @property
    def asks(self) -> Mapping[str, TableAsked]:
        """By the name of its answer."""
        ...

    def answer_from(self, name: str, earlier: Answer) -> Answer:
        """From an answer with the same `measure`, and its `measured`."""
        ...


def joint_reads(parts: Sequence[JobPart]) -> dict[str, frozenset[str]]:
    """The declared columns that are needed, for each private table."""
    reads: dict[str, frozenset[str]] = {}
    for rows in (rows for part in parts for rows in part.measured_rows):
        reads |= {table: reads.get(table, frozenset()) | columns for table, columns in rows.reads.items()}
    return reads


def joint_periods(parts: Sequence[JobPart]) -> tuple[date, ...] | None:
    """The only periods that are needed, if every part keeps to some."""
    kept_to = [rows.periods for part in parts for rows in part.measured_rows]
    return None if None in kept_to else tuple(sorted(frozenset().union(*filter(None, kept_to)))) or None


def joint_selections(parts: Sequence[JobPart], period: date | None = None) -> dict[str, Selection]:
    """The rows that are needed, for each private table."""
    uses = defaultdict(list)
    for rows in (rows for part in parts for rows in part.measured_rows):
        for table, tests in rows.scans or [(table, ()) for table in rows.reads]:
            uses[table].append(tests)
    return {table: Selection(alternatives, period) for table, alternatives in uses.items()}
