"""The rows under one parent row as a sequence: the first, and each later one beside what came before it.

Claim: every row built here depends on one unit's rows alone, whatever their order. Why: that holds of the family's
rows; a sequence is some of one unit's rows; every window is over one sequence; and rows are sorted by their content
alone, so that only rows which are equal in every field can change places.
Checked by: tests/synthesis/test_sequences.py and test_replay.py.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from plb_engine.execution.cells import new_token
from plb_engine.execution.families import Frames, Member, content_hash, unit_columns
from plb_engine.execution.people import require_row_by_row
from plb_sql.query import Rows

BEFORE, FIRST, LAST = "__before", "__first", "__last"
"""Values of the ordering field: the latest in an earlier row, and the ends of the whole sequence."""
ROWS, ROWS_LEFT = "__rows", "__rows_left"
"""In the sequence: all, and those from this one on."""
LEVELS, TOP_SCORE = 32, 512
_SEQUENCE, _PLACE, _LOT, _CODE = "__sequence", "__place", "__lot", "__code"
TELLING_ROWS = 16
"""What is usual in a sequence is settled by so many rows. Along a drawn one, it would otherwise drift."""
_AVERAGE_ROWS = 2
"""A level starts from so many average rows, so that one odd row does not set it."""

Whole = TypeVar("Whole", pl.Expr, np.ndarray)


def level(scores: Whole, rows: Whole) -> Whole:
    """From the sum of so many scores: their mean, as a whole number below LEVELS."""
    whole: Whole = (scores // (rows + _AVERAGE_ROWS) + TOP_SCORE) * LEVELS // (2 * TOP_SCORE)
    return whole


@dataclass(frozen=True, eq=False)
class Trace:
    """A coded value to look back on. NULL codes are passed over."""

    code: pl.Expr
    scores: Sequence[int] | None
    """For codes that have an order, what each adds to a level: less than TOP_SCORE either way."""

    @property
    def overall(self) -> pl.Expr:
        """An aggregate: the level, or else the commonest code."""
        if self.scores is None:
            return self.code.mode().min()
        return level(self.score_of(self.code).sum(), pl.len().cast(pl.Int64))

    def score_of(self, code: pl.Expr) -> pl.Expr:
        return code.replace_strict(dict(enumerate(self.scores or ())), default=0, return_dtype=pl.Int64)


def previous_field(trace: int) -> str:
    return f"__previous_{trace}"


def usual_field(trace: int) -> str:
    """The level of the earlier rows; or else their commonest code, and of several, the latest."""
    return f"__usual_{trace}"


@dataclass(frozen=True, eq=False)
class Sequences:
    """Without an `order`, and among equal values of it, rows are in the order of a lot drawn from their content."""

    rows: Rows
    member: Member
    order: str | None
    token: int = field(default_factory=new_token, init=False)

    @property
    def first_rows(self) -> Rows:
        return replace(self.rows, identity=f"first rows {self.token}", build=partial(_first, self))

    def later_rows(self, traces: Mapping[int, Trace], *, has_usual: bool = True) -> Rows:
        """With the numbers of rows, any order's values, and each trace's two fields."""
        return replace(self.rows, identity=f"later rows {new_token()}", build=partial(_later, self, traces, has_usual))


def _first(sequences: Sequences, frames: Frames) -> pl.LazyFrame:
    return _in_order(sequences, frames).filter(pl.col(_PLACE) == 0)


def _later(sequences: Sequences, traces: Mapping[int, Trace], has_usual: bool, frames: Frames) -> pl.LazyFrame:
    rows = _in_order(sequences, frames)
    rows = rows.with_columns(pl.len().over(_SEQUENCE).alias(ROWS))
    rows = rows.with_columns((pl.col(ROWS) - pl.col(_PLACE)).alias(ROWS_LEFT))
    has_place = pl.col(sequences.order).is_not_null() if sequences.order else pl.lit(True)
    if sequences.order:
        order = pl.col(sequences.order)
        ends = order.min().over(_SEQUENCE).alias(FIRST), order.max().over(_SEQUENCE).alias(LAST)
        rows = rows.with_columns(_latest(order).alias(BEFORE), *ends)
    for at, trace in traces.items():
        require_row_by_row([trace.code], rows.collect_schema())
        rows, code = rows.with_columns(pl.when(has_place).then(trace.code).alias(_CODE)), pl.col(_CODE)
        rows = rows.with_columns(_latest(code).alias(previous_field(at)))
        if not has_usual:
            continue
        rows = rows.with_columns(pl.when(code.cum_count().over(_SEQUENCE) <= TELLING_ROWS).then(code).alias(_CODE))
        if trace.scores is None:
            rows = rows.with_columns(code.cum_count().over(_SEQUENCE, _CODE).alias(_LOT))
            rows = rows.with_columns((pl.col(_LOT) == pl.col(_LOT).cum_max().over(_SEQUENCE)).alias(_LOT))
            usual = _latest(pl.when(_LOT).then(code))
        else:
            usual = level(_earlier_sum(trace.score_of(code)), _earlier_sum(code.is_not_null().cast(pl.Int64)))
        rows = rows.with_columns(usual.alias(usual_field(at)))
    return rows.filter(pl.col(_PLACE) > 0)


def _latest(value: pl.Expr) -> pl.Expr:
    return value.forward_fill().shift().over(_SEQUENCE)


def _earlier_sum(value: pl.Expr) -> pl.Expr:
    return value.cum_sum().over(_SEQUENCE) - value


def _in_order(sequences: Sequences, frames: Frames) -> pl.LazyFrame:
    member, rows, lot = sequences.member, sequences.rows.build(frames), pl.col(_LOT)
    owner = [*unit_columns(rows), *member.link]
    rows = rows.with_columns(content_hash(member).alias(_LOT)).sort(*owner, lot, *member.fields)
    # Equal rows would otherwise stand together, and look like a run. A window over each lot would take far longer.
    run, row = pl.struct(*owner, lot).rle_id(), pl.int_range(pl.len())
    copy = row - pl.when(run.ne_missing(run.shift())).then(row).forward_fill()
    rows = rows.with_columns(pl.struct(lot, copy.alias("copy")).hash().alias(_LOT))
    keys: list[pl.Expr] = []
    if sequences.order:
        # A row with no value in the order stands anywhere after the first, by its lot.
        order = pl.col(sequences.order)
        number = order.to_physical().cast(pl.Float64)
        first, last = number.min().over(owner), number.max().over(owner)
        keys = [number.fill_null(first + (last - first) * (lot / 2.0**64)), order]
    rows = rows.sort(*owner, *keys, lot, *member.fields, nulls_last=True)
    rows = rows.with_columns(pl.struct(owner).rle_id().alias(_SEQUENCE))
    return rows.with_columns(pl.int_range(pl.len()).over(_SEQUENCE).alias(_PLACE))
