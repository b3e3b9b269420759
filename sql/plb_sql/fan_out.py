"""How many rows a query can make of one.

Claim: where a unit has n rows in each table at most, no step holds more than `peak` * n of its rows.
Why: each method below bounds one kind of step, from the SQL and the lookup tables alone. A join whose bound would pass
MAX_FAN_OUT is refused if lookup tables alone take it there, and otherwise leaves out each unit that does pass it.
Checked by: tests/sql/test_growth.py.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

from plb_sql.errors import SqlError
from plb_sql.limits import MAX_FAN_OUT, MAX_JOINED_ROWS


@dataclass(frozen=True)
class FanOut:
    """Rows of a relation for each row that was read, at most."""

    rows: int = 1
    of_lone_row: int = 1
    """The same for a unit that has one row in each table, and so owes it all to the SQL and the lookup tables."""
    peak: int = 1
    """The most `rows` of any step so far."""
    lone_peak: int = 1
    """The most `of_lone_row` of any step so far."""

    @property
    def needs_cap(self) -> bool:
        return self.rows > MAX_FAN_OUT

    def capped(self) -> Self:
        """After a join, which applies the cap where it is needed."""
        rows = min(self.rows, MAX_FAN_OUT)
        return replace(self, rows=rows, peak=max(self.peak, rows))

    def with_lookup(self, matches: int) -> Self:
        return self._next(self, self.rows * matches, self.of_lone_row * matches)

    def paired(self, other: "FanOut") -> Self:
        """For n rows a join makes at most l * r * n^2 pairs, and at most MAX_JOINED_ROWS + (l + r) * n."""
        rows = math.isqrt(MAX_JOINED_ROWS * self.rows * other.rows) + 1 + self.rows + other.rows
        return self._next(other, rows, self.of_lone_row * other.of_lone_row)

    def beside(self, other: "FanOut") -> Self:
        """Joined to a relation that adds no rows."""
        return replace(self, peak=max(self.peak, other.peak), lone_peak=max(self.lone_peak, other.lone_peak))

    def stacked(self, other: "FanOut") -> Self:
        stack = self._next(other, self.rows + other.rows, self.of_lone_row + other.of_lone_row)
        return replace(stack, peak=max(stack.peak, stack.rows))

    def one_row_each(self) -> Self:
        return replace(self, rows=1, of_lone_row=1)

    def _next(self, other: "FanOut", rows: int, of_lone_row: int) -> Self:
        if of_lone_row > MAX_FAN_OUT:
            raise SqlError(
                f"This could turn one row into {of_lone_row:,} rows, and the limit is {MAX_FAN_OUT:,}.",
                fix="Join lookup tables with = on columns that narrow the match, or group by the unit between joins.",
            )
        both = self.beside(other)
        return replace(both, rows=rows, of_lone_row=of_lone_row, lone_peak=max(both.lone_peak, of_lone_row))
