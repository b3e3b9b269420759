"""Cells that are matched and not measured: categories, `missing` codes and the ids of people."""

from collections.abc import Mapping, Sequence

import polars as pl

from plb_engine.dataset.cells.numbers import clean_float, float_of_text, quick_float, whole_of_text
from plb_engine.dataset.cells.shortcuts import Reading, apply, quick_then, shared
from plb_engine.dataset.cells.text import already_tidy, folded, is_blank, only, spelt, tidied
from plb_engine.dataset.spec import ColumnSpec, Number
from plb_sql.facts import OOD


def clean_category(cells: pl.Expr, dtype: pl.DataType, column: ColumnSpec, decimal: str | None) -> pl.Expr:
    """The first that fits: the label exactly, tidied, without case, or as a number. Otherwise OOD."""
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
        return pl.coalesce(*matches, _by_number(text, column.numbers, mark), unlisted).cast(enum, strict=False)

    return quick_then([exact], thorough, cells, enum)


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


def clean_unit(cells: pl.Expr, dtype: pl.DataType, decimal: str | None) -> pl.Expr:
    """Ids as text, with one spelling for each whole number. Long ids never pass through a float."""
    if dtype.is_numeric():
        return spelt(cells, dtype)
    quick = [_already_canonical, _digits, _no_number]
    return quick_then(quick, lambda text: canonical_id(text, decimal), spelt(cells, dtype), pl.String())


def canonical_id(text: pl.Expr, decimal: str | None) -> pl.Expr:
    whole = rf"^(?:\+|(-))?0*([0-9]+)(?:[.{decimal or ''}]0*)?$"
    return shared(_in_full, tidied(only(~is_blank(text), text)).str.replace(whole, "${1}${2}"), pl.String())


def _in_full(text: pl.Expr) -> pl.Expr:
    """R writes the id 100000 as 1e+05. Below 1e15 a float is exact."""
    short = only(text.str.contains(r"^[1-9](?:\.[0-9]{1,14})?[eE]\+(?:0?[0-9]|1[0-4])$"), text)
    in_full = shared(lambda number: spelt(number, pl.Float64()), short.cast(pl.Float64, strict=False), pl.String())
    return pl.coalesce(in_full, text.replace("-0", "0"))


def _already_canonical(text: pl.Expr) -> pl.Expr:
    """Plain whole numbers, and ASCII with a letter and no plus sign, which is no number. `NaN` has only a and n."""
    return only(text.str.contains(r"^(?:[1-9][0-9]*|[!-*,-~]*[b-mo-zB-MO-Z][!-*,-~]*)$"), text)


def _digits(text: pl.Expr) -> pl.Expr:
    padded = only(text.str.contains(r"^ *0*[1-9][0-9]*(?:\.0)?$"), text)
    return padded.str.strip_chars_start(" 0").str.strip_suffix(".0")


def _no_number(text: pl.Expr) -> pl.Expr:
    return only(~text.str.contains(r"^[+-]?(?i:nan|[0-9.,]+(?:e\+[0-9]+)?)$"), already_tidy(text))
