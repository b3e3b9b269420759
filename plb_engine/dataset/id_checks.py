"""Checks of the unit column, for ids that would merge people or leave many rows out."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from plb_engine.dataset.cells.ids import clean_unit
from plb_engine.dataset.cells.shortcuts import apply
from plb_engine.dataset.cleaning import column
from plb_engine.dataset.parts import SourcePart
from plb_engine.dataset.spec import TableSpec
from plb_engine.errors import InputError, SourceWarning

_ROUNDED = r"^\s*[1-9](?:[.,][0-9]{1,5})?E\+[12][0-9]\s*$|^\s*[1-9](?:[.,][0-9]+)?[eE]\+(?:1[5-9]|2[0-9])\s*$"
_EXACT_BELOW: dict[type, int] = {pl.Float16: 2**11, pl.Float32: 2**24, pl.Float64: 2**53}
_MOST_WITHOUT = 0.2
_FEW_WITHOUT = 10
_FEW_GAPS = 4


def rounded_ids(ids: pl.Series, place: str) -> Iterator[InputError]:
    """R writes a round id such as 1e+05 in this way too, so one such id among many is no sign."""
    if ids.dtype.is_float():
        is_rounded = (ids.is_finite() & (ids.abs() > _EXACT_BELOW[type(ids.dtype)])).any()
    else:
        short = ids.filter(ids.str.contains(_ROUNDED)) if ids.dtype == pl.String else ids.clear()
        is_rounded = 2 * len(short) > ids.count() or len(short) >= _FEW_WITHOUT
    if is_rounded:
        reason = f"Column `{ids.name}` has long ids that were rounded, as in 1.23457E+15, which merges people."
        yield InputError(reason, place=place, fix="Export it again with the ids as text.", code="misread-column")


def missing_ids(table: TableSpec, parts: Sequence[SourcePart], samples: Sequence[pl.Series]) -> Iterator[InputError]:
    """A sorted file has such rows at one end, so the sample only says whether all are worth counting."""
    unit, decimal = str(table.unit), table.csv.decimal
    lacking = [apply(lambda cell: clean_unit(cell, ids.dtype, decimal), ids).is_null() for ids in samples]  # noqa: B023
    if table.expects_missing_ids or not any(each.sum() > _MOST_WITHOUT / 2 * len(each) for each in lacking):
        return
    totals = np.zeros(3, int)
    for part in parts:
        for batch in part.read([unit], {}):
            lacks = batch.select(clean_unit(column(unit), part.dtype(unit), decimal).is_null()).collect().to_series()
            totals += [len(lacks), int(lacks.sum()), int((lacks & ~lacks.shift(1)).sum())]
    rows, without, gaps = totals
    if without < _FEW_WITHOUT or without <= _MOST_WITHOUT * rows:
        return
    reason = f"Over a fifth of the rows have no id in `{unit}`"
    if_meant = f"If those rows are nobody's, write `unit: {{column: {unit}, missing: skip}}`."
    if gaps >= _FEW_GAPS:
        fix = f"If an id stands only on each person's first row, as in merged cells, fill it down. {if_meant}"
        yield InputError(f"{reason}, and would be left out.", place=table.place, fix=fix, code="missing-ids")
    else:
        # In one block, they cannot be the later rows of the people above them.
        warnings.warn(f"{table.place}: {reason}, and are left out. {if_meant}", SourceWarning, stacklevel=1)
