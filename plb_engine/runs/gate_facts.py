"""What the gate must know of a table, beside its values, to hide small cells well and to state its method.

All of it follows from the SQL and noisy values. A release from version 0.1.0 has none.
"""

from msgspec import Struct

CANNOT_OCCUR = 2.0**53
"""Stands for the units of a structural zero. Everyone knows its value, so it is never small, and hides nothing."""


class ColumnMethod(Struct):
    column: str
    unit_bound: float | None
    """What one unit may add, in rows' worth."""
    value_bounds: list[list[float | str]]
    """The range to which each value behind the column was clamped."""
    unit_clip: float | None = None
    """Under `clip: auto`, what one unit may add of the value or weight. It takes the place of `unit_bound`."""


class GateFacts(Struct):
    rows: str
    """Equal for tables of the same rows."""
    totals: list[str]
    """What it adds up over its cells. Tables that share one can be subtracted from each other."""
    cells: list[tuple[str, list[str | None]]]
    """For each key, a name for each row's value, whether or not it is selected; null where it is rolled up.

    The job's coarser keys are listed too, as a county's state is."""
    reach: list[tuple[str, list[float | None]]]
    """For each column that uses a window, the fewest units in any cell that each of its values draws on."""
    share: float
    """Of the release's budget."""
    columns: list[ColumnMethod]
    implied: list[str] = []
    """The coarser keys that it was not grouped by. A table that is answered from it later may lack them."""
