"""What the noisy results that a later step uses might have been without their noise. All of it is post-processing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
import polars as pl

from plb_engine.queries.composites import NoisyResult
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.tabulation import Tabulation
from plb_sql.query import FIRST_DAY, LAST_DAY, Composite

Results = Mapping[str, pl.DataFrame]
"""The rows of each stage, by its name as a table."""

_PATTERNS = ((True, False, True, False), (True, False, False, True), (True, True, False, False))
"""Which way a doubt goes in each version. Any two of these meet in all four ways."""
_FAR = 1e15
_SECONDS = 86_400


@dataclass(frozen=True, eq=False)
class Doubts:
    """Of one stage."""

    rows: pl.DataFrame
    ends: Sequence[tuple[pl.Series, pl.Series]] = ()
    """The columns whose intervals have a width, at either end."""
    is_sure: pl.Series | None = None
    """If noise may have chosen some of the rows, the others."""
    missed: pl.DataFrame | None = None
    """The rows that noise may have kept out."""
    lacking: Sequence[Tabulation] = ()
    """Those whose withheld groups, if there are any, are missing from the rows."""
    has_open_end: bool = False
    is_unknown: bool = False
    """Whether no version can stand for them."""

    @classmethod
    def of(cls, stage: Composite, result: NoisyResult) -> "Doubts":
        rows, estimates = result.rows, result.estimates()
        ends = [_ends(rows[name], each) for name, each in estimates.items() if np.any(each.high > each.low)]
        has_open_end = any(np.isinf([each.low, each.high]).any() for each in estimates.values())
        labels = [name for name in stage.columns if name in rows.columns and name not in (*result.keys, *estimates)]
        found = cls(rows, ends, lacking=result.lacking(), has_open_end=has_open_end)
        if stage.has_noisy_rows or labels:
            is_sure, missed = result.rows_in_doubt([*result.keys, *labels])
            if missed.height or not is_sure.all():
                return replace(found, is_sure=is_sure, missed=missed, is_unknown=bool(labels))
        return found

    @property
    def count(self) -> int:
        """Withheld groups too small to be counted are allowed for by the noise of measuring again."""
        return len(self.ends) + 2 * (self.missed is not None) or int(bool(self.lacking))

    def version(self, ups: Sequence[bool]) -> pl.DataFrame:
        """With each doubt settled one way. A column moves as a whole, as bounding people biases its rows alike."""
        rows = self.rows.with_columns(pair[is_up] for pair, is_up in zip(self.ends, ups, strict=False))
        if self.is_sure is None or self.missed is None:
            return rows
        keeps, adds = ups[-2:]
        kept = rows if keeps else rows.filter(self.is_sure)
        return pl.concat([kept, self.missed], how="diagonal_relaxed") if adds else kept


def versions_of(doubts: Mapping[str, Doubts]) -> list[Results]:
    """None if nothing is in doubt, two if one thing is, and otherwise four."""
    patterns = cycle(_PATTERNS)
    own = {name: [next(patterns) for _ in range(each.count)] for name, each in doubts.items()}
    return [
        {name: each.version([pattern[at] for pattern in own[name]]) for name, each in doubts.items()}
        for at in range(2 * min(sum(each.count for each in doubts.values()), 2))
    ]


def _ends(column: pl.Series, estimate: Estimate) -> tuple[pl.Series, pl.Series]:
    ends = np.clip([estimate.low, estimate.high], -_FAR, _FAR)
    if column.dtype == pl.Datetime:
        ends = ends.clip(FIRST_DAY * _SECONDS, LAST_DAY * _SECONDS) * 1e6
    elif column.dtype == pl.Date:
        ends = ends.clip(FIRST_DAY, LAST_DAY)
    whole = column.to_physical().dtype
    low, high = (pl.Series(column.name, each, nan_to_null=True) for each in ends)
    if whole.is_integer():
        low, high = low.round().cast(whole), high.round().cast(whole)
    return low.cast(column.dtype), high.cast(column.dtype)
