"""Rows that a spreadsheet puts round a table, and that would be counted as someone's: units above, totals below.

They are refused, not dropped: a real row might look the same, and whether a row counts must not depend on its place.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from plb_engine.dataset.cells.text import is_blank
from plb_engine.dataset.formats.delimited import DelimitedReader
from plb_engine.dataset.formats.json_lines import JsonReader
from plb_engine.dataset.parts import SourcePart
from plb_engine.dataset.spec import TableSpec
from plb_engine.errors import InputError
from plb_sql.facts import Kind

Report = Callable[[InputError], None]
_LAST_ROWS = 3
"""Notes may follow the totals."""
_TOTAL = r"(?:(?:grand |overall )?totals?|sum|summe|gesamt|totale|totaal|合计|合計|итого):?"
_FIGURE = r"^[^\p{L}]*$"
_MEASURE = (
    r"(?i)^(?:[(\[][^\d)\]][^)\]]*[)\]]|[\p{Sc}%]|°[cf]|[kmµ]?[gl]|[kcm]?m|m?s|min|h|lbs?|kwh|mmhg|usd|eur|gbp"
    r"|(?:year|yr|month|day|hour)s?)$"
)


def stray_rows(table: TableSpec, part: SourcePart) -> Iterator[InputError]:
    if any(dtype != pl.String for _, dtype in part.reader.columns):
        return
    rows = part.reader.sample(_every_column(part))
    if rows.height < 2:
        return
    if _starts_with_measures(table, part, rows):
        reason, fix = "The row under the header holds units of measure.", "Delete that row."
        yield InputError(reason, place=part.reader.place, fix=fix, code="stray-row")
    yield from _totals(table, part, rows)


def _refuse(problem: InputError) -> None:
    raise problem


def checked_to_the_end(table: TableSpec, part: SourcePart, report: Report = _refuse) -> SourcePart:
    """A text file's last rows may be out of the sample's reach, so every reading checks them as it gets there."""
    if not isinstance(part.reader, DelimitedReader | JsonReader):
        return part
    file = replace(part.reader.file, check_end=partial(_check_end, table, part, part.reader, report))
    return replace(part, reader=replace(part.reader, file=file))


def _check_end(
    table: TableSpec, part: SourcePart, reader: DelimitedReader | JsonReader, report: Report, lines: bytes
) -> None:
    last = b"\n".join(lines.rstrip(b'\r\n\t ",;|').rsplit(b"\n", _LAST_ROWS)[-_LAST_ROWS:])
    if re.search(_TOTAL, last.decode().lower()):  # Spares a thousand small files a second parse.
        for problem in _totals(table, part, reader.rows_in(lines, _every_column(part))):
            report(problem)


def _every_column(part: SourcePart) -> dict[str, int]:
    return {str(position): position for position in range(len(part.reader.columns))}


def _totals(table: TableSpec, part: SourcePart, rows: pl.DataFrame) -> Iterator[InputError]:
    if any(_is_total(table, part, rows, row) for row in range(max(rows.height - _LAST_ROWS, 1), rows.height)):
        reason, fix = "The table ends with a row of totals.", "Delete that row. If it is a real one, move it up."
        yield InputError(reason, place=part.reader.place, fix=fix, code="stray-row")


def _cells(table: TableSpec, part: SourcePart, rows: pl.DataFrame, row: int) -> pl.Series:
    """A row's cells, null where empty. They all are if it has no unit, as it is then left out anyway."""
    cells = pl.Series(rows.row(row), dtype=pl.String).str.strip_chars()
    cells = cells.set(pl.select(is_blank(pl.lit(cells))).to_series(), None)
    is_left_out = table.unit in part.positions and cells[part.positions[str(table.unit)]] is None
    return cells.clear(len(cells)) if is_left_out else cells


def _starts_with_measures(table: TableSpec, part: SourcePart, rows: pl.DataFrame) -> bool:
    numeric = [spec for spec in table.columns.values() if spec.facts.kind in (Kind.INT, Kind.FLOAT)]
    codes = [str(code).lower() for spec in numeric for code in spec.missing]
    cells = _cells(table, part, rows, 0).gather([part.positions[s.name] for s in numeric if s.name in part.positions])
    cells = cells.filter(~cells.str.to_lowercase().is_in(codes))
    return cells.str.contains(_MEASURE).any() and not cells.str.contains("^[^(\\[]*[0-9]").any()


def _is_total(table: TableSpec, part: SourcePart, rows: pl.DataFrame, row: int) -> bool:
    """The word, which its column neither declares nor has further up, and then only figures."""
    cells = _cells(table, part, rows, row)
    filled = cells.drop_nulls()
    if len(filled) < 2 or not filled.str.contains(f"(?i)^{_TOTAL}$")[0]:
        return False
    if not filled.slice(1).str.contains(_FIGURE).all():
        return False
    position = cells.is_not_null().arg_true()[0]
    specs = [spec for spec in table.columns.values() if part.positions.get(spec.name) == position]
    declared = pl.Series([label for spec in specs for label in spec.facts.labels], dtype=pl.String)
    others = pl.concat([declared, rows.to_series(position).head(row).str.strip_chars()])
    return filled[0].lower() not in others.str.to_lowercase()
