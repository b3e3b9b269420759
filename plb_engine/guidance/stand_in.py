"""A made-up table of any size, on which a plan runs as it would on the real one, with no ledger."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Concatenate, ParamSpec, Self, TypeVar

from plb_engine.accounting.exact import Number, positive
from plb_engine.dataset.sources import open_source
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.errors import InputError
from plb_engine.execution.grid import MAX_ROWS
from plb_engine.execution.loading import load
from plb_engine.execution.merging import merge
from plb_engine.execution.partition import Partition
from plb_engine.execution.runner import Data
from plb_engine.guidance.made_up_rows import USUAL_HABITS, Habits, Typical, usual_people, with_made_up_rows
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.options import no_progress
from plb_engine.runs.plan import JobPlan
from plb_sql.facts import Kind

T = TypeVar("T")
P = ParamSpec("P")

USUAL_ROWS = 100_000
_ROWS_DRAWN = (200_000, 2_000_000)
"""The most rows that are drawn for a grouping of few cells, and for one of many."""
_ROWS_A_CELL = 40
_FEWEST_PEOPLE_DRAWN = 100
_SHARE_OF_A_LOOSE_BOUND = 0.01
"""`clip: auto` says that values are far below their bound. Relative errors hardly depend on how far."""
_PLUS_OR_MINUS = re.compile(r"\+/?-|±")


@dataclass(frozen=True)
class Population:
    rows: int
    people: int
    typical: Mapping[str, Typical] = field(default_factory=dict)

    @classmethod
    def of(
        cls, spec: DatasetSpec, rows: int | None, people: int | None = None, typical: Mapping[str, Number] | None = None
    ) -> Self:
        """What the user said of the table's size, checked, and a guess at the rest."""
        for option, count in (("--rows", rows), ("--people", people)):
            if count is not None and not 1 <= count <= MAX_ROWS:
                reason = f"{option} must be at least 1, and at most {MAX_ROWS:,}."
                raise InputError(reason, fix="Give the table's rough size.", code="bad-option")
        if rows is None:
            rows = USUAL_ROWS if people is None else people * USUAL_ROWS // usual_people(spec, USUAL_ROWS)
        limit = spec.main.max_rows if spec.main.unit else 1
        if people is not None and not people <= rows <= people * (limit or rows):
            fix = "Each person has at least one row, and at most what `unit` and `contribution` allow."
            raise InputError(f"{people:,} people cannot have {rows:,} rows.", fix=fix, code="bad-option")
        return cls(rows, people or usual_people(spec, rows), dict(_typical(spec, typical or {})))

    @property
    def has_unknown_tails(self) -> bool:
        return any(each.deviation is None for each in self.typical.values())

    @property
    def is_in_doubt(self) -> bool:
        """Whether errors depend on what was not said, so that only a range can be forecast."""
        return self.people < self.rows or self.has_unknown_tails

    def __str__(self) -> str:
        people = "one for each person" if self.people == self.rows else f"from {self.people:,} people"
        return f"{self.rows:,} made-up rows, {people}"


def _typical(spec: DatasetSpec, given: Mapping[str, Number]) -> Iterator[tuple[str, Typical]]:
    """What was given comes last, and so overrides the guesses."""
    numbers = {
        name.lower(): column
        for table in spec.tables.values()
        for name, column in table.columns.items()
        if column.facts.kind in (Kind.INT, Kind.FLOAT) and not table.public
    }
    for loose in (each for each in numbers.values() if each.clips_itself and each.facts.bounds):
        low, high = (max(float(str(end)), 0) for end in loose.facts.bounds or ())
        if high:
            yield loose.name, Typical(float(f"{low + (high - low) * _SHARE_OF_A_LOOSE_BOUND:.2g}"), is_guess=True)
    for name, size in given.items():
        if (column := numbers.get(name.strip().lower())) is None:
            fix = "Name a private column of numbers, as in --typical weight=105."
            raise InputError(f"--typical names `{name}`, which is not such a column.", fix=fix, code="bad-option")
        mean, *deviation = (float(positive(each.strip(), "--typical")) for each in _PLUS_OR_MINUS.split(str(size), 1))
        if column.facts.bounds and not float(str(column.facts.bounds[0])) <= mean <= float(str(column.facts.bounds[1])):
            raise InputError(f"--typical puts `{name}` outside its bounds.", fix="Give its mean.", code="bad-option")
        yield column.name, Typical(mean, deviation[0] if deviation else None)


@contextmanager
def stand_in(plan: JobPlan, population: Population, habits: Habits = USUAL_HABITS) -> Iterator[Data]:
    """A large table is a small one in which everyone has many twins."""
    most_rows = min(max(_ROWS_A_CELL * _most_cells(plan), _ROWS_DRAWN[0]), _ROWS_DRAWN[1])
    doublings = max(math.ceil(math.log2(population.rows / most_rows)), 0)
    rows, people = population.rows >> doublings, population.people >> doublings
    if doublings and people < _FEWEST_PEOPLE_DRAWN:
        fix = "Give more --people or fewer --rows."
        raise InputError("These people have too many rows each to be made up.", fix=fix, code="bad-option")
    year = plan.period.year if plan.period else None
    spec = with_made_up_rows(
        plan.spec, rows, people=people, year=year, habits=replace(habits, typical=population.typical)
    )
    sources = {name: open_source(spec.tables[name]) for name in plan.opened}
    with load(plan.reading(sources), no_progress) as data:
        yield _Twins(data, doublings)


def _most_cells(plan: JobPlan) -> int:
    grids = [each.shape.grid for part in plan.parts if isinstance(part, QueryBatch) for each in part.plans]
    return max((grid.size for grid in grids if grid is not None), default=1)


@dataclass(frozen=True)
class _Twins(Data):
    data: Data
    doublings: int

    def total(self, task: Callable[Concatenate[Partition, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        total = self.data.total(task, *args, **kwargs)
        for _ in range(self.doublings):
            total = merge([total, total])
        return total
