"""Windows with a frame, over rows that are sorted by their partition and then by the window's order.

Claim: a row's result depends on the rows of its own partition alone. Why: every frame is cut to its partition, and is
summed as a difference of exact integer running totals or searched by rank, in which other rows cancel out.
Checked by: tests/sql/test_row_frames.py and tests/fuzz/test_neighbouring_tables.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plb_sql.exact import LIMB, limbs
from plb_sql.expressions.arithmetic import quotient

_Places = NDArray[np.int64]
Reduction = Literal["count", "sum", "mean", "min", "max", "nth"]


@dataclass(frozen=True)
class FrameEnd:
    """With `steps` None it is unbounded. In RANGE, `target` names the column of the order's value at this end."""

    steps: int | None
    target: str | None = None


@dataclass(frozen=True, eq=False)
class Frame:
    partition: Sequence[str]
    order: Sequence[str]
    unit: str
    """ROWS, GROUPS or RANGE."""
    start: FrameEnd
    end: FrameEnd
    ranged: str | None = None
    """For RANGE with an offset, the column that targets are found in."""
    descending: bool = False

    def places(self, rows: pl.DataFrame) -> tuple[_Places, _Places]:
        """Each row's frame, from its first row to just past its last."""
        partition, peers = _runs(rows, self.partition), _runs(rows, [*self.partition, *self.order])
        first, past = (np.searchsorted(partition, partition, side) for side in ("left", "right"))
        marks = np.arange(rows.height) if self.unit == "ROWS" else peers
        ends = []
        for end, side, limit in ((self.start, "left", first), (self.end, "right", past)):
            place = limit if end.steps is None else np.searchsorted(marks, marks + end.steps, side)  # type: ignore[call-overload]
            if end.target:
                place = self._by_value(rows, end.target, partition, side, place)
            ends.append(np.clip(place, first, past))
        return ends[0], np.maximum(*ends)

    def _by_value(self, rows: pl.DataFrame, target: str, partition: _Places, side: str, peers: _Places) -> _Places:
        """A row whose value or target is NULL has its peers for a frame."""
        assert self.ranged is not None
        ranks = pl.concat([rows[self.ranged], rows[target]]).rank("dense", descending=self.descending).cast(pl.Int64)
        own, wanted = ranks.fill_null(0).to_numpy().reshape(2, -1)
        known, span = np.flatnonzero(own), 2 * rows.height + 1
        line, sought = (partition * span + own)[known], partition * span + wanted
        found = np.searchsorted(line, sought, "left" if side == "left" else "right")
        # Between two partitions' values lie their NULLs, so the place is taken from a neighbour in the row's own.
        padded = np.concatenate([[0], known, [0]]).astype(np.int64)
        is_next_own = (found < len(known)) & (partition[padded[found + 1]] == partition)
        place = np.where(is_next_own, padded[found + 1], padded[found] + 1)
        return np.where((own > 0) & (wanted > 0), place, peers)


def _runs(rows: pl.DataFrame, names: Sequence[str]) -> _Places:
    """A number that rises by one wherever a row differs from the last."""
    differs = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in names)
    return rows.select(differs.cast(pl.Int64).cum_sum()).to_series().to_numpy()


@dataclass(frozen=True, eq=False)
class Framed:
    """A window's column. NULL cells are passed over, except by "nth" without `skips_nulls`."""

    frame: Frame
    reduction: Reduction
    cells: str
    dtype: pl.DataType
    nth: int = 0
    """From 0, or backwards from -1."""
    skips_nulls: bool = False

    def __call__(self, rows: pl.DataFrame) -> pl.Series:
        if rows.is_empty():
            return pl.Series(dtype=self.dtype)
        cells, (first, past) = rows[self.cells], self.frame.places(rows)
        present = np.concatenate([[0], np.cumsum(cells.is_not_null().to_numpy())])
        count = pl.Series(present[past] - present[first])
        match self.reduction:
            case "count":
                result = count
            case "sum" | "mean":
                total = pl.when(count > 0).then(_sums(cells, first, past))
                result = pl.select(total if self.reduction == "sum" else quotient(total, pl.lit(count))).to_series()
            case "min" | "max":
                result = _extremes(cells, first, past, largest=self.reduction == "max")
            case "nth":
                if self.skips_nulls:
                    cells, first, past = cells.drop_nulls(), present[first], present[past]
                place = (past if self.nth < 0 else first) + self.nth
                result = cells.gather(pl.Series(place).set(pl.Series((place < first) | (place >= past)), None))
        return result.cast(self.dtype, strict=False)


def _sums(cells: pl.Series, first: _Places, past: _Places) -> pl.Series:
    def exactly(whole: pl.Series) -> pl.Series:
        running = pl.concat([pl.Series([0], dtype=pl.Int128), whole.cast(pl.Int128).fill_null(0).cum_sum()])
        return running.gather(past) - running.gather(first)

    if not cells.dtype.is_float():
        return exactly(cells).clip(-(2**63) + 1, 2**63 - 1)
    whole, fraction = (exactly(pl.select(limb).to_series()).cast(pl.Float64) for limb in limbs(pl.lit(cells)))
    return whole + fraction * (1 / LIMB)


def _extremes(cells: pl.Series, first: _Places, past: _Places, *, largest: bool) -> pl.Series:
    """Any frame is two overlapping runs whose length is a power of two."""
    order = cells.arg_sort(descending=largest, nulls_last=True).to_numpy()
    best = np.empty(len(cells), np.int64)
    best[order] = np.arange(len(cells))
    found, lengths, run = np.zeros(len(cells), np.int64), past - first, 1
    while run <= lengths.max():
        at = np.flatnonzero((lengths >= run) & (lengths < 2 * run))
        found[at] = np.minimum(best[first[at]], best[past[at] - run])
        best, run = np.minimum(best[:-run], best[run:]), 2 * run
    return cells.gather(pl.Series(order[found]).set(pl.Series(lengths == 0), None))
