"""Cells that are matched and not measured: categories and `missing` codes."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from plb_engine.dataset.cells.numbers import BITS, clean_float, float_of_text, quick_float, whole_of_text
from plb_engine.dataset.cells.shortcuts import Reading, apply, quick_then, shared
from plb_engine.dataset.cells.text import folded, is_blank, only, spelt, tidied
from plb_engine.dataset.spec import ColumnSpec, Number
from plb_engine.output_files import undefused
from plb_sql.facts import OOD


def clean_category(cells: pl.Expr, dtype: pl.DataType, column: ColumnSpec, decimal: str | None) -> pl.Expr:
    """The first that fits: the label, tidied, without case, as a number or a truth, or less a full stop. Else OOD."""
    enum = column.facts.dtype
    if dtype == enum:
        return cells
    labels = pl.Series(column.facts.labels, dtype=pl.String)
    mark = None if dtype.is_numeric() else decimal

    def exact(stored: pl.Expr) -> pl.Expr:
        return spelt(stored, dtype).cast(enum, strict=False)

    def thorough(stored: pl.Expr) -> pl.Expr:
        text = spelt(stored, dtype)
        matches = [_by_key(text, key, labels) for key in (tidied, folded)]
        unlisted = only(~is_blank(text), pl.lit(OOD))
        matches += [_by_number(text, column.numbers, mark), *_by_truth(text, column, mark)]
        matches.append(_by_key(text, lambda cell: folded(cell).str.strip_suffix("."), labels))
        matches.append(_by_key(undefused(text), tidied, labels))
        return pl.coalesce(*matches, unlisted).cast(enum, strict=False)

    return quick_then([exact], thorough, cells, enum)


def _by_truth(text: pl.Expr, column: ColumnSpec, decimal: str | None) -> Iterator[pl.Expr]:
    """One format stores 1 and 0 where another stores true and false."""
    labels = {label.lower(): label for label in column.facts.labels}
    for word, bit in BITS.items():
        if (label := dict(column.numbers).get(bit)) is not None:
            yield only(folded(text) == word, pl.lit(label))
        if word in labels:
            yield _by_number(text, [(bit, labels[word])], decimal)


def _by_key(text: pl.Expr, key: Reading, labels: pl.Series) -> pl.Expr:
    """Labels that share a key cannot be told apart by it, so it matches none of them."""
    keys = apply(key, labels)
    alone = keys.is_unique()
    return key(text).replace_strict(keys.filter(alone), labels.filter(alone), default=None, return_dtype=pl.String)


def _by_number(text: pl.Expr, numbers: Sequence[tuple[Number, str]], decimal: str | None) -> pl.Expr:
    def look_up(key: pl.Expr, labels: Mapping[Number, str]) -> pl.Expr:
        return key.replace_strict(labels, default=None, return_dtype=pl.String) if labels else pl.lit(None, pl.String)

    whole = whole_of_text(text, decimal)
    return pl.coalesce(
        look_up(whole, {number: label for number, label in numbers if isinstance(number, int)}),
        look_up(only(whole.is_null(), float_of_text(text, decimal)), {float(n): label for n, label in numbers}),
    )


def is_missing_code(cells: pl.Expr, dtype: pl.DataType, codes: Sequence[str | Number], decimal: str | None) -> pl.Expr:
    mark = None if dtype.is_numeric() else decimal
    words = apply(folded, pl.Series([code for code in codes if isinstance(code, str)], dtype=pl.String))
    numbers = [(code, "") for code in codes if not isinstance(code, str)]

    def other_number(stored: pl.Expr) -> pl.Expr:
        suspects = [*(float(code) for code, _ in numbers), *apply(lambda word: quick_float(word, mark), words)]
        number = clean_float(stored, dtype, None) if dtype.is_numeric() else quick_float(spelt(stored, dtype), mark)
        return only(~number.is_in(pl.Series(suspects, dtype=pl.Float64).implode()), pl.lit(False))

    def thorough(text: pl.Expr) -> pl.Expr:
        return _by_number(text, numbers, mark).is_not_null() | folded(text).is_in(words.implode()).fill_null(False)

    def by_spelling(stored: pl.Expr) -> pl.Expr:
        return shared(thorough, spelt(stored, dtype), pl.Boolean())

    return quick_then([other_number], by_spelling, cells, pl.Boolean()).fill_null(False)
