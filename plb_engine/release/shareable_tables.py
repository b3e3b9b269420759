"""A job's export as CSV files and one Excel workbook, with whole tables.

Claim: they hold nothing that the export does not. Why: they are given nothing else.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl
from msgspec import convert

from plb_engine.errors import RunFailure
from plb_engine.output_files import replacing, write_table
from plb_engine.release.formats.job import ExportedTable, JobExport
from plb_engine.release.method import method_sentences
from plb_engine.release.receipts import Receipt
from plb_engine.release.suppression import SUPPRESSED, TOO_NOISY

_ABOUT = "About"
_SHEET_ROWS, _SHEET_NAME, _EXACT_IN_EXCEL = 2**20 - 1, 31, 10**15


def write_tables(export: Receipt, paths: Mapping[str, Path], workbook: Path) -> None:
    found = convert(export["shareable"], JobExport)
    tables = {name: _frame(table) for name, table in found.results.items()}
    for name, table in tables.items():
        write_table(paths[name], table)
    sheets = list(_sheets(tables))
    with replacing(workbook) as temporary:
        _write_workbook(temporary, [(_ABOUT, _about(export, found, sheets)), *((each[1:]) for each in sheets)])


def _frame(table: ExportedTable) -> pl.DataFrame:
    marks = [SUPPRESSED, *[TOO_NOISY] * any(TOO_NOISY in row for row in table.rows[:1])]
    return pl.DataFrame(table.rows, [*table.columns, *marks], infer_schema_length=None)


def _sheets(tables: Mapping[str, pl.DataFrame]) -> Iterator[tuple[str, str, pl.DataFrame]]:
    """Each sheet's table, name and rows. A table that is too long for one goes on in the next."""
    taken = {_ABOUT.casefold(), "history"}  # Excel keeps the second for itself.
    for name, table in tables.items():
        for start in range(0, max(table.height, 1), _SHEET_ROWS):
            title = stem = re.sub(r"[\[\]:*?/\\']", "_", name)[:_SHEET_NAME]
            if title.casefold() in taken:
                title = f"{stem[: _SHEET_NAME - 8]} ({len(taken)})"
            taken.add(title.casefold())
            yield name, title, table.slice(start, _SHEET_ROWS)


def _about(export: Receipt, found: JobExport, sheets: list[tuple[str, str, pl.DataFrame]]) -> pl.DataFrame:
    privacy = export["shareable"]["privacy"]
    stated = privacy["report"]
    lines = [
        ("Guarantee", f"Differentially private at epsilon {stated['epsilon']:g}, delta {stated['delta']:g}."),
        *(("Guarantee", text) for text in (stated["attacker_gain"], *stated["notes"])),
        *[("Period", privacy["period"])] * bool(privacy["period"]),
        ("Intervals", "Every figure includes noise. The columns that end in _low and _high give its 95% interval."),
        *(
            ("Intervals", f"Those of {name} are for the population: they allow for sampling error too.")
            for name, table in found.results.items()
            if table.interval or table.is_model
        ),
        (
            "Blanks",
            f"A suppressed row has a noisy count under {found.min_cell_size:,} units, or protects one that has.",
        ),
        ("Export", export["receipt_id"]),
    ]
    if found.max_relative_error:
        lines.append(
            (
                "Blanks",
                f"A value is too noisy if its interval reaches over {found.max_relative_error * 100:g}% from it.",
            )
        )
    for name, title, _ in sheets:
        table = found.results[name]
        texts = [f"The table {name}.", *method_sentences(table), *(table.warnings or ())]
        lines += [(f"Sheet {title}", text) for text in texts]
    return pl.DataFrame(lines, ["subject", "statement"], orient="row")


def _write_workbook(path: Path, sheets: list[tuple[str, pl.DataFrame]]) -> None:
    import xlsxwriter

    try:
        with xlsxwriter.Workbook(path, {"constant_memory": True}) as book:
            bold = book.add_format({"bold": True})
            for title, table in sheets:
                sheet = book.add_worksheet(title)
                sheet.add_write_handler(str, _as_text)
                sheet.freeze_panes(1, 0)
                sheet.set_column(0, table.width - 1, 16)
                sheet.write_row(0, 0, table.columns, bold)
                for number, row in enumerate(pl.DataFrame([*map(_exact, table)]).iter_rows(), 1):
                    sheet.write_row(number, 0, row)
    except xlsxwriter.exceptions.XlsxFileError:
        fix = "Make room or choose another folder, then run it again."
        raise RunFailure("The workbook could not be written.", place=str(path.parent), fix=fix) from None


def _as_text(sheet: Any, row: int, column: int, text: str, *style: object) -> int:
    """`write` takes some texts for formulas or links, and ends a row at a text that it has to cut."""
    sheet.write_string(row, column, text, *style)
    return 0


def _exact(column: pl.Series) -> pl.Series:
    """Excel keeps 15 digits of a number."""
    is_long = column.dtype.is_integer() and (column.alias("").cast(pl.Float64).abs() >= _EXACT_IN_EXCEL).any()
    return column.cast(pl.String) if is_long else column
