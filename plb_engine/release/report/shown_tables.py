"""Tables as a page shows them: how many rows it can hold, and how much room each needs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import NamedTuple

MOST_OPEN_ROWS = 16
"""A longer table is folded, and its chart draws only some rows."""
WIDTHS = (17, 20, 24, 28, 36, 44, 52, 999)
"""In rem. With less room than its own width, a table stacks each row's figures under the row's name."""
_CELLS_ON_A_PAGE = 100_000
_REM_PER_CHARACTER, _REM_PER_COLUMN = 0.5, 0.6
_BROAD, _FOREIGN, _WIDE = map(re.compile, ("[A-Zmw]", "[^ -~]", "[A-Zmw]|[^ -~]"))
_PLACES_TO_BREAK = re.compile(r"\s|(?<=[a-z]-)")


class Cell(NamedTuple):
    text: str
    interval: str = ""
    is_blank: bool = False
    is_swamped: bool = False


@dataclass(frozen=True)
class ShownTable:
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    keys: int = 1
    """How many of the first columns are labels."""
    caption: str = ""
    omitted: int = 0
    """How many rows are not on the page."""
    row_name: str = "row"

    @property
    def is_folded(self) -> bool:
        return len(self.rows) > MOST_OPEN_ROWS

    @cached_property
    def has_intervals(self) -> list[bool]:
        """For each column."""
        return [any(row[at].interval for row in self.rows) for at in range(len(self.headings))]

    @property
    def figures(self) -> list[tuple[int, str, bool]]:
        """Each column after the labels: its position, its heading, and whether it has intervals."""
        return list(zip(count(), self.headings, self.has_intervals))[self.keys :]

    @cached_property
    def width(self) -> int:
        """One of `WIDTHS`, at which no word or number need be broken."""
        columns = [{heading, *(row[at].text for row in self.rows)} for at, heading in enumerate(self.headings)]
        intervals = [at for at, has_interval in enumerate(self.has_intervals) if has_interval]
        columns += [{"interval", *(row[at].interval for row in self.rows)} for at in intervals]
        needed = sum(_REM_PER_COLUMN + _REM_PER_CHARACTER * _longest_word(" ".join(texts)) for texts in columns)
        return next((width for width in WIDTHS if needed <= width), WIDTHS[-1])


def _longest_word(text: str) -> float:
    """In the widths of a digit. Capitals, and the letters of other scripts, may be wider."""
    words = set(_PLACES_TO_BREAK.split(text))
    wide = (
        len(word) + len(_BROAD.findall(word)) / 2 + len(_FOREIGN.findall(word)) for word in filter(_WIDE.search, words)
    )
    return max(*map(len, words), *wide, 0)


def rows_that_fit(shapes: Sequence[tuple[int, int]]) -> list[int]:
    """For tables of these heights and widths. Small ones are whole, and the rest share what room is left."""
    room, fits = _CELLS_ON_A_PAGE, [0] * len(shapes)
    by_size = sorted(range(len(shapes)), key=lambda at: shapes[at][0] * shapes[at][1])
    for done, at in enumerate(by_size):
        height, width = shapes[at]
        fits[at] = min(height, max(1, room // (len(shapes) - done) // width))
        room -= fits[at] * width
    return fits
