"""What every reader offers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import polars as pl

SAMPLE_ROWS = 2000


class TableReader(Protocol):
    """One file or frame, or a range of its rows. Readers can be pickled, and name columns by position."""

    @property
    def place(self) -> str: ...

    @property
    def columns(self) -> Sequence[tuple[str, pl.DataType]]:
        """Each stored name and type. Formats without types hold String."""

    @property
    def rows(self) -> int:
        """Exact where the format records it, and otherwise an estimate."""

    def read(self, positions: Mapping[str, int], hints: Mapping[str, pl.DataType]) -> Iterator[pl.LazyFrame]:
        """The columns at `positions` under those names, in batches that keep their height with no columns.

        A reader may give a column its type in `hints`, which is faster, where every cell is plainly of that type.
        """

    def sample(self, positions: Mapping[str, int]) -> pl.DataFrame:
        """Some rows, the same each time."""

    def split(self, max_rows: int) -> Sequence["TableReader"]:
        """Readers of about `max_rows` rows each, or just this one if the format can only be read from the start."""


def pick(rows: pl.LazyFrame, positions: Mapping[str, int]) -> pl.LazyFrame:
    if not positions:
        return rows.drop(pl.selectors.all())
    return rows.select(pl.nth(position).alias(name) for name, position in positions.items())
