"""Which of a table's rows a job needs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Self

from plb_sql.query import RowTest


@dataclass(frozen=True, eq=False)
class Selection:
    """The rows that pass every test of some alternative, within the period if there is one."""

    alternatives: Sequence[Sequence[RowTest]] = ((),)
    period: date | None = None
    among: tuple[date, ...] | None = None
    """The only periods to keep. Unlike `period`, it leaves each row its PERIOD."""

    @property
    def periods(self) -> tuple[date, ...] | None:
        """Those whose rows are kept, if not all."""
        return self.among if self.period is None else (self.period,)

    @property
    def tests(self) -> list[RowTest]:
        """None if some alternative lets every row pass."""
        return [test for tests in self.alternatives for test in tests] if all(self.alternatives) else []

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(name for test in self.tests for name in test.columns)

    def judged_by(self, columns: Collection[str]) -> Self:
        """Without the tests that need other columns."""
        alternatives = [[test for test in tests if test.columns.issubset(columns)] for tests in self.alternatives]
        return replace(self, alternatives=alternatives)


EVERYTHING = Selection()
