"""Excel and OpenDocument workbooks, with every cell read as text so that no row decides a type."""

from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

from plb_engine.dataset.formats.columnar import FrameReader
from plb_engine.dataset.formats.request import ColumnRequest
from plb_engine.dataset.formats.row_rules import telling_names
from plb_engine.dataset.formats.workbook_xml import MergedCells, inspect_workbook
from plb_engine.dataset.headers import MAX_TITLE_LINES, find_header, header_key
from plb_engine.documents import suggestion
from plb_engine.errors import InputError

_EXACT_BELOW = 1e15
"""A spreadsheet keeps 15 digits of a number."""


def open_workbook(path: str, request: ColumnRequest) -> FrameReader:
    """Read the sheet that holds the declared columns."""
    import fastexcel

    xml, sheet = inspect_workbook(path), request.table.sheet
    book = fastexcel.read_excel(xml.content)
    if sheet is not None and sheet not in book.sheet_names:
        raise InputError(f"The workbook has no sheet `{sheet}`.", place=path, fix=suggestion(sheet, book.sheet_names))
    sheets = {name: _load(book, name, "string") for name in ([sheet] if sheet else book.sheet_names)}
    name, line, header = _find_table(sheets, request.names, path)
    texts, numbers = sheets[name].slice(line + 1), _load(book, name, "float").slice(line + 1)
    rows = pl.DataFrame([_cells(text, number) for text, number in zip(texts, numbers, strict=True)])
    ids = [at for at, stored in enumerate(header) if request.table.unit in request.declared_as(stored)]
    long_ids = [(at, is_long) for at in ids if (is_long := numbers.to_series(at).abs() >= _EXACT_BELOW).any()]
    if request.table.csv.decimal == "," or long_ids:
        # Read as floats, text cells are parsed too. Read as booleans, only true numbers give a value.
        is_number = _load(book, name, "boolean").slice(line + 1).select(pl.all().is_not_null())
        for at, is_long in long_ids:
            reason = f"Column `{header[at]}` has long ids that the workbook rounded, which merges people."
            fix = "Export it again with the ids as text."
            _refuse_any(is_long & is_number.to_series(at), line, reason, path, fix)
        if request.table.csv.decimal == ",":
            pairs = zip(rows, is_number, strict=True)
            rows = pl.DataFrame(
                [cells.str.replace(".", ",", literal=True).zip_with(flags, cells) for cells, flags in pairs]
            )
    _refuse_merged(xml.merged.get(name, ()), rows, line, header, request, path)
    _refuse_header(rows, line, header, request.names, path)
    rows = rows.filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))
    return FrameReader(path, rows.lazy(), [(name.strip(), pl.String()) for name in header], rows.height)


def _load(book: Any, sheet: str, dtype: str) -> pl.DataFrame:
    """From the sheet's first row, with each column named by its number there."""
    cells = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype)
    return pl.DataFrame(cells).rename({each.name: str(each.absolute_index) for each in cells.selected_columns})


def _refuse_any(is_bad: pl.Series, header_line: int, reason: str, path: str, fix: str) -> None:
    for row in is_bad.arg_true().head(1):
        raise InputError(reason, place=f"{path}, row {header_line + row + 2}", fix=fix, code="bad-row")


def _refuse_merged(
    merged: Sequence[MergedCells],
    rows: pl.DataFrame,
    line: int,
    header: Sequence[str],
    request: ColumnRequest,
    path: str,
) -> None:
    names = dict(zip(rows.columns, header, strict=True))
    for cells in merged:
        name, row = names.get(str(cells.column), ""), cells.first_row - line - 1
        if request.declared_as(name) and 0 <= row < rows.height and rows[row, str(cells.column)]:
            reason = f"Column `{name}` has merged cells, whose value only the first of their rows would get."
            raise InputError(reason, place=f"{path}, cells {cells.name}", fix="Unmerge them, and fill each value down.")


def _refuse_header(rows: pl.DataFrame, line: int, header: Sequence[str], wanted: Sequence[str], path: str) -> None:
    cells = pl.all().str.strip_chars().str.to_lowercase().str.replace_all(r"[\s_-]+", "_")
    names = [header_key(name).replace("-", "_") for name in telling_names(header, wanted)]
    if wanted:
        is_header = rows.select(cells).select(pl.all_horizontal(pl.any_horizontal(pl.all() == name) for name in names))
        fix = "Delete that row if the columns below it are in the same order. If not, split the sheet there."
        _refuse_any(is_header.to_series(), line, "This row is another header.", path, fix)


def _cells(text: pl.Series, number: pl.Series) -> pl.Series:
    """The reader's text rounds numbers to nine places and gives each date a time. Undo both."""
    cell, exact = pl.lit(text), pl.lit(number)
    rounded = (cell.cast(pl.Float64, strict=False) != exact) & exact.is_finite()
    digits = pl.when(rounded).then(exact.cast(pl.String)).otherwise(cell)
    return pl.select(digits.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}").alias(text.name)).to_series()


def _find_table(sheets: dict[str, pl.DataFrame], wanted: Collection[str], path: str) -> tuple[str, int, list[str]]:
    """The sheet, the header's row and its names."""
    candidates = [
        (name, line, list(cells))
        for name, sheet in sheets.items()
        for line, cells in enumerate(sheet.head(_first_filled(sheet) + MAX_TITLE_LINES).fill_null("").iter_rows())
    ]
    found = find_header([cells for _, _, cells in candidates], wanted)
    if found is None:
        reason = f"No row near the top of a sheet names any declared column ({', '.join(list(wanted)[:5])})."
        raise InputError(reason, place=path, fix="Correct the names, or add a row of headers.")
    keys = set(map(header_key, wanted))
    fitting = list(dict.fromkeys(name for name, _, cells in candidates if keys and keys <= set(map(header_key, cells))))
    if len(fitting) > 1:
        fix = f"Add `sheet: {fitting[0]}`, or another's name, to the dataset file."
        raise InputError(f"Several sheets hold the declared columns: {', '.join(fitting)}.", place=path, fix=fix)
    return candidates[found]


def _first_filled(sheet: pl.DataFrame) -> int:
    return int(sheet.select(pl.any_horizontal(pl.all().is_not_null()).arg_max()).item() or 0) if sheet.width else 0
