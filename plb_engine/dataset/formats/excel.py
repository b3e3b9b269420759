"""Excel workbooks, with every cell read as text so that no row decides a type."""

import fnmatch
import re
import zipfile
from collections.abc import Collection
from functools import reduce
from pathlib import Path
from typing import Any

import polars as pl

from plb_engine.dataset.formats.columnar import FrameReader
from plb_engine.dataset.formats.streams import check_expansion
from plb_engine.dataset.headers import MAX_TITLE_LINES, find_header, header_key
from plb_engine.documents import suggestion
from plb_engine.errors import InputError

MAX_CELLS = 50_000_000


def open_excel(path: str, wanted: Collection[str], sheet: str | None, decimal: str | None) -> FrameReader:
    """Read the sheet that holds the declared columns."""
    import fastexcel

    _check_size(path)
    book = fastexcel.read_excel(path)
    if sheet is not None and sheet not in book.sheet_names:
        raise InputError(f"The workbook has no sheet `{sheet}`.", place=path, fix=suggestion(sheet, book.sheet_names))
    sheets = {name: _load(book, name, "string") for name in ([sheet] if sheet else book.sheet_names)}
    name, line, header = _find_table(sheets, wanted, path)
    texts, numbers = sheets[name].slice(line + 1), _load(book, name, "float").slice(line + 1)
    rows = pl.DataFrame([_cells(text, number) for text, number in zip(texts, numbers, strict=True)])
    if decimal == ",":
        # Read as floats, text cells are parsed too. Read as booleans, only true numbers give a value.
        stored = _load(book, name, "boolean").slice(line + 1)
        rows = pl.DataFrame(
            [
                cells.zip_with(flags.is_null(), cells.str.replace(".", ",", literal=True))
                for cells, flags in zip(rows, stored, strict=True)
            ]
        )
    rows = rows.filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))
    return FrameReader(path, rows.lazy(), [(name.strip(), pl.String()) for name in header], rows.height)


def _check_size(path: str) -> None:
    """The reader holds a sheet's whole rectangle, so one cell in a far corner could exhaust memory."""
    with zipfile.ZipFile(path) as archive:
        check_expansion(sum(entry.file_size for entry in archive.infolist()), Path(path).stat().st_size, path)
        for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            with archive.open(name) as sheet:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})([0-9]{1,9})"', sheet.read(4096))
            if corner and reduce(lambda n, letter: 26 * n + letter - 64, corner[1], 0) * int(corner[2]) > MAX_CELLS:
                fix = "Delete any stray cells far from the table, or save it as CSV."
                raise InputError(f"A sheet spans over the limit of {MAX_CELLS:,} cells.", place=path, fix=fix)


def _load(book: Any, sheet: str, dtype: str) -> pl.DataFrame:
    return pl.DataFrame(book.load_sheet(sheet, header_row=None, dtypes=dtype))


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
        for line, cells in enumerate(sheet.head(MAX_TITLE_LINES).fill_null("").iter_rows())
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
