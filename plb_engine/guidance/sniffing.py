"""Guess a source's column types and spellings from a sample. Only a draft, which its owner reviews, may do this."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from plb_engine.dataset.cells.date_patterns import has_short_year
from plb_engine.dataset.cells.shortcuts import apply
from plb_engine.dataset.cells.text import is_calendar, spelt
from plb_engine.dataset.column_checks import DAY_AND_MONTH, column_problem, filled_cells
from plb_engine.dataset.failures import reading
from plb_engine.dataset.formats.columnar import FrameReader
from plb_engine.dataset.formats.delimited import DelimitedReader
from plb_engine.dataset.formats.kinds import kind_by_content
from plb_engine.dataset.formats.reader import TableReader
from plb_engine.dataset.formats.snapshot import SnapshotReader
from plb_engine.dataset.formats.statistical import STATISTICAL_KINDS, value_labels
from plb_engine.dataset.parts import open_readers
from plb_engine.dataset.spec import ColumnSpec, CsvOptions, TableSpec
from plb_engine.errors import InputError
from plb_sql.facts import Facts, Kind

_CELL = "cell"
_MOSTLY = 0.9
_SPELLINGS_OF_TRUTH = 20
_MARKED = r"[0-9]\D+[0-9]|[.,][0-9]"


@dataclass(frozen=True)
class ColumnGuess:
    kind: Kind | None
    """None for a column that cannot be read."""
    format: str | None = None
    doubt: str | None = None
    """What the owner must settle before the column can be used."""
    is_field: bool = False
    """Whether its name is a path into a record."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """A statistical file's label for each code. They may have been made from the rows."""


def sniff(table: TableSpec) -> tuple[CsvOptions, list[tuple[str, ColumnGuess]]]:
    """The options that the first file needs, and its columns in order."""
    reader, folders, csv = _open(table)
    with reading(reader.place):
        sample = reader.sample({str(position): position for position in range(len(reader.columns))})
        cells = [*sample, *(pl.Series([value], dtype=pl.String) for value in folders.values())]
        marks = _decimal_marks(cells)
        csv = replace(csv, decimal=marks[0] if len(marks) == 1 else None)
        guesses = [_guess(each, marks) for each in cells]
        names = [name for name, _ in reader.columns]
        guesses = _with_labels(reader, sample, guesses, csv)
        is_sheet = isinstance(reader, FrameReader) and isinstance(table.source, tuple)
        if (is_sheet or isinstance(reader, DelimitedReader)) and _is_a_row(names, sample, guesses, csv.decimal):
            if not isinstance(reader, DelimitedReader):
                raise InputError("The table seems to have no header.", place=reader.place, fix="Add a row of names.")
            names = [f"column_{position}" for position in range(1, len(names) + 1)]
            csv = replace(csv, header=tuple(names), separator=reader.dialect.separator)
    columns = list(zip([*names, *folders], guesses, strict=True))
    if is_sheet or isinstance(reader, DelimitedReader):
        return csv, columns
    records = {name.rpartition(".")[0] for name in names}
    return csv, [
        (name, replace(guess, is_field="." in name)) for name, guess in columns if guess.kind or name not in records
    ]


def _with_labels(
    reader: TableReader, sample: pl.DataFrame, guesses: list[ColumnGuess], csv: CsvOptions
) -> list[ColumnGuess]:
    """A column whose every code has a label is read as those labels."""
    kind = (
        kind_by_content(reader.place) if isinstance(reader, SnapshotReader) and os.path.isfile(reader.place) else None
    )
    labels = value_labels(reader.place, kind, csv.encoding) if kind and kind in STATISTICAL_KINDS else {}
    for position, ((name, dtype), cells) in enumerate(zip(reader.columns, sample, strict=True)):
        if name in labels:
            codes = apply(partial(spelt, dtype=dtype), cells).drop_nulls()
            guess = ColumnGuess(Kind.TEXT) if codes.is_in(list(labels[name])).all() else guesses[position]
            guesses[position] = replace(guess, labels=labels[name])
    return guesses


def _open(table: TableSpec) -> tuple[TableReader, Mapping[str, str | None], CsvOptions]:
    """Rows of the wrong width are passed over here. `plb check` names the first."""
    csv = table.csv
    while True:
        try:
            reader, folders = open_readers(replace(table, csv=csv), ())[0]
            if isinstance(reader, DelimitedReader):
                lenient = replace(csv, skips_bad_rows=True, pads_short_rows=True)
                reader = replace(reader, rules=replace(reader.rules, options=lenient, telling_names=()))
                with reading(reader.place):
                    reader.sample({})
            return reader, folders, csv
        except InputError as error:
            if error.code == "encoding" and not csv.encoding:
                csv = replace(csv, encoding="cp1252")
            elif error.code == "backslash-escapes":
                csv = replace(csv, escape="\\")
            else:
                raise


def _filled(cells: pl.Series, kind: Kind, decimal: str | None = None, pattern: str | None = None) -> pl.DataFrame:
    return filled_cells(cells.to_frame(_CELL), ColumnSpec(_CELL, Facts(kind), format=pattern), decimal)


def _fits(cells: pl.Series, kind: Kind, decimal: str | None = None, pattern: str | None = None) -> bool:
    filled = _filled(cells, kind, decimal, pattern)
    needed = filled.height * (1 if kind is Kind.BOOL else _MOSTLY)
    spec = ColumnSpec(_CELL, Facts(kind), format=pattern)
    is_fit = 0 < needed <= filled["readable"].sum()
    return is_fit and (has_short_year(pattern) or column_problem(spec, filled, decimal) is None)


def _decimal_marks(columns: list[pl.Series]) -> list[str | None]:
    """The marks under which most columns are numbers: just None if none need be stated, and two if it is unclear."""
    texts = [cells for cells in columns if cells.dtype == pl.String and cells.str.contains(_MARKED).any()]
    scores = {mark: sum(_fits(cells, Kind.FLOAT, mark) for cells in texts) for mark in (None, ".", ",")}
    best = [mark for mark, score in scores.items() if score == max(scores.values())]
    return [None] if None in best else best


def _guess(cells: pl.Series, marks: list[str | None]) -> ColumnGuess:
    dtype = cells.dtype
    if dtype.is_nested() or isinstance(dtype, pl.Duration | pl.Object | pl.BaseExtension):
        return ColumnGuess(None)
    if is_calendar(dtype):
        return ColumnGuess(Kind.DATE if dtype == pl.Date else Kind.TIMESTAMP)
    if dtype.is_numeric():
        return ColumnGuess(Kind.INT if dtype.is_integer() else Kind.FLOAT)
    text = _filled(cells, Kind.TEXT)["text"]
    # A sorted file may start with nothing but ones, as for January.
    is_one_digit = text.n_unique() == 1 and text[0].isdigit()
    if dtype == pl.Boolean or (
        cells.n_unique() <= _SPELLINGS_OF_TRUTH and not is_one_digit and _fits(cells, Kind.BOOL)
    ):
        return ColumnGuess(Kind.BOOL)
    if text.str.contains(r"^(?:0[0-9]+|[0-9]{19,})$").any():
        return ColumnGuess(Kind.TEXT)  # Codes, such as postcodes.
    if any(_fits(cells, Kind.FLOAT, mark) for mark in marks):
        if len(marks) > 1 and not _fits(cells, Kind.FLOAT):
            doubt = 'Add `csv: {decimal: "."}` if a comma marks thousands, or `csv: {decimal: ","}` if it is decimal'
            return ColumnGuess(Kind.FLOAT, doubt=doubt)
        has_fractions = text.str.contains(rf"[{marks[0] or '.'}][0-9]|[0-9][eE]-").any()
        return ColumnGuess(Kind.FLOAT if has_fractions else Kind.INT)
    return _calendar_guess(cells, text) or ColumnGuess(Kind.TEXT)


def _calendar_guess(cells: pl.Series, text: pl.Series) -> ColumnGuess | None:
    kind = Kind.TIMESTAMP if text.str.contains("[0-9]:[0-9]").any() else Kind.DATE
    if _fits(cells, kind):
        return ColumnGuess(kind)
    shapes = text.str.extract_groups(DAY_AND_MONTH).struct.unnest().drop_nulls()
    if shapes.is_empty():
        return None
    mark, year = shapes.row(0)
    patterns = [f"%{a}{mark}%{b}{mark}%{'Y' if len(year) == 4 else 'y'}" for a, b in ("dm", "md")]
    read = [_filled(cells, kind, pattern=pattern)["readable"].sum() for pattern in patterns]
    best = patterns[read.index(max(read))]
    if not _fits(cells, kind, pattern=best):
        return None
    doubt = f"Keep this if the day comes first, or write '{patterns[1]}' if the month does"
    if read[0] != read[1] and column_problem(
        ColumnSpec(_CELL, Facts(kind), format=best), _filled(cells, kind, pattern=best), None
    ):
        return ColumnGuess(kind, best, "Add `bounds` under 100 years apart, which settle the century")
    return ColumnGuess(kind, best, doubt if read[0] == read[1] else None)


def _is_a_row(names: list[str], sample: pl.DataFrame, guesses: list[ColumnGuess], decimal: str | None) -> bool:
    """Whether the line taken for a header is someone's row, whose cells must not be copied as names."""
    columns = [each for each in zip(names, sample, guesses, strict=False) if each[0] and each[1].dtype == pl.String]
    typed = [
        _filled(pl.Series([name]), guess.kind, decimal, guess.format)["readable"].all()
        for name, _, guess in columns
        if guess.kind not in (None, Kind.TEXT)
    ]
    return all(typed) if typed else any(name in cells for name, cells, _ in columns)
