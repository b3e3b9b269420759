"""The checks that look at cells: can a sample of the ids, numbers, dates and booleans be read as declared?

They run for the operator before any charge, on every declared column, so they never depend on a query.
A refusal names a cause and a fix, and never a cell. One odd value among ordinary ones refuses nothing.
"""

from collections.abc import Iterator, Sequence

import polars as pl

from plb_engine.dataset.cells.text import is_calendar
from plb_engine.dataset.cleaning import PARSED_KINDS, is_always_readable
from plb_engine.dataset.column_checks import column_problem, filled_cells
from plb_engine.dataset.id_checks import missing_ids, rounded_ids
from plb_engine.dataset.odd_files import files_to_check
from plb_engine.dataset.parts import SourcePart
from plb_engine.dataset.spec import ColumnSpec, TableSpec
from plb_engine.dataset.stray_rows import stray_rows
from plb_engine.errors import InputError
from plb_sql.facts import Kind

_FEW = 5


def check_sample(table: TableSpec, parts: Sequence[SourcePart]) -> None:
    for problem in sample_problems(table, parts):
        raise problem


def sample_problems(table: TableSpec, parts: Sequence[SourcePart]) -> Iterator[InputError]:
    sampled = files_to_check(table, parts, [spec for spec in table.columns.values() if spec.facts.kind in PARSED_KINDS])
    pooled: dict[str, list[pl.DataFrame]] = {}
    ids = []
    for part in sampled:
        yield from stray_rows(table, part)
        specs = [spec for spec in table.columns.values() if _needs_check(spec, part.dtype(spec.name))]
        names = list(dict.fromkeys([*filter(None, [table.unit]), *(spec.name for spec in specs)]))
        rows = part.sample(names) if names else pl.DataFrame()
        if table.unit:
            ids.append(rows[table.unit])
            yield from rounded_ids(ids[-1], part.reader.place)
        for spec in specs:
            cells = filled_cells(rows, spec, table.csv.decimal)
            pooled.setdefault(spec.name, []).append(cells)
            # A file of a few rows is too small a sample to be judged alone.
            if len(sampled) == 1 or cells.height >= _FEW:
                yield from _check_column(spec, cells, table.csv.decimal, part.reader.place)
    for name, samples in pooled.items() if len(sampled) > 1 else ():
        yield from _check_column(table.columns[name], pl.concat(samples), table.csv.decimal, table.place)
    if table.unit:
        yield from missing_ids(table, parts, ids)


def _needs_check(spec: ColumnSpec, dtype: pl.DataType) -> bool:
    kind = spec.facts.kind
    stored_as_dates = kind in (Kind.DATE, Kind.TIMESTAMP) and is_calendar(dtype)
    return kind in PARSED_KINDS and not is_always_readable(kind, dtype) and not stored_as_dates


def _check_column(spec: ColumnSpec, cells: pl.DataFrame, decimal: str | None, place: str) -> Iterator[InputError]:
    if problem := column_problem(spec, cells, decimal):
        yield InputError(f"Column `{spec.name}` {problem[0]}.", place=place, fix=problem[1], code="misread-column")
