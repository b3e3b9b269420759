"""Numbers and booleans."""

import sys

import polars as pl

from plb_engine.dataset.cells.shortcuts import by_distinct, quick_then, shared
from plb_engine.dataset.cells.text import folded, only, spelt

_INT64 = (-(2**63), 2**63 - 1)
_LOOK_ALIKES = {"\N{MINUS SIGN}": "-"} | {chr(ord(narrow) + 0xFEE0): narrow for narrow in "+,-.0123456789"}
_ACCOUNTING_NEGATIVE = r"^\(([0-9][0-9., ]*)\)$|^([0-9][0-9., ]*)-$"
BITS = {"true": 1, "false": 0}
EITHER_MARK = "either"
"""In place of a decimal mark: a point or a comma, in the cells that can be read in only one way."""
_TRUTH = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(("false", "f", "no", "n"), False)


def grouped_pattern(marks: str, decimal: str) -> str:
    """Matches a number with one of `marks` between its thousands, as in 1,234,567 or 12,34,567."""
    return rf"^[+-]?[1-9][0-9]{{0,2}}(?:[{marks}][0-9]{{2,3}})*[{marks}][0-9]{{3}}(?:[{decimal}][0-9]*)?$"


def _plain(text: pl.Expr, decimal: str | None) -> pl.Expr:
    """A number's text in ASCII, with its sign first, a decimal point and no other marks."""
    text = text.str.strip_chars().str.replace_many(_LOOK_ALIKES).str.replace(_ACCOUNTING_NEGATIVE, "-${1}${2}")
    return shared(lambda cell: _without_marks(cell, decimal), text, pl.String())


def _without_marks(text: pl.Expr, decimal: str | None) -> pl.Expr:
    if decimal == EITHER_MARK:
        has_decimal_comma = text.str.contains(r"^[^,]*,[^,.]*$") & ~text.str.contains(grouped_pattern(",", "."))
        return pl.when(has_decimal_comma).then(_without_marks(text, ",")).otherwise(_without_marks(text, None))
    if decimal is None:
        # 1,234.5 and 1,234,567 have one reading. 1,234 has two, a thousandfold apart, and so is unreadable.
        is_clear = text.str.contains(grouped_pattern(",", ".")) & text.str.contains(",.*[,.]")
        return pl.when(is_clear).then(text.str.replace_all(",", "", literal=True)).otherwise(text)
    marks = "\\s'\N{RIGHT SINGLE QUOTATION MARK}" + ("," if decimal == "." else ".")
    grouped = text.str.contains(grouped_pattern(marks, decimal))
    text = pl.when(grouped).then(text.str.replace_all(f"[{marks}]", "")).otherwise(text)
    return text.str.replace(decimal, ".", literal=True)


def float_of_text(text: pl.Expr, decimal: str | None) -> pl.Expr:
    return _plain(text, decimal).cast(pl.Float64, strict=False).fill_nan(None)


def quick_float(text: pl.Expr, decimal: str | None) -> pl.Expr:
    """`float_of_text` for a number with no spaces or thousands marks, and otherwise null."""
    if decimal == ",":
        text = only(~text.str.contains(".", literal=True), text).str.replace(",", ".", literal=True)
    return text.cast(pl.Float64, strict=False).fill_nan(None)


def whole_of_text(text: pl.Expr, decimal: str | None) -> pl.Expr:
    """Whole numbers only, exactly: floats would merge those above 2^53."""
    return _plain(text, decimal).str.replace(r"\.0*$", "").cast(pl.Int64, strict=False)


def _floored(number: pl.Expr) -> pl.Expr:
    """Floats that are not NaN, floored and saturated."""
    return (
        pl.when(number >= 2.0**63)
        .then(_INT64[1])
        .otherwise(number.floor().clip(-(2.0**63)).cast(pl.Int64, strict=False))
    )


def clean_float(cells: pl.Expr, dtype: pl.DataType, decimal: str | None) -> pl.Expr:
    if dtype == pl.Float64:
        return cells.fill_nan(None)
    is_short_decimal = isinstance(dtype, pl.Decimal) and dtype.precision <= sys.float_info.dig
    if dtype.is_integer() or dtype == pl.Boolean or is_short_decimal:
        return cells.cast(pl.Float64)
    if dtype.is_numeric():
        # By way of its digits, a 32-bit 0.7 is the 0.7 of a CSV file and of a query, and not 0.699999988.
        return cells.cast(pl.String).cast(pl.Float64, strict=False).fill_nan(None)
    quick = [lambda text: quick_float(text, decimal), lambda text: quick_float(text.str.strip_chars(), decimal)]
    return quick_then(quick, lambda text: float_of_text(text, decimal), spelt(cells, dtype), pl.Float64())


def clean_int(cells: pl.Expr, dtype: pl.DataType, decimal: str | None) -> pl.Expr:
    if fits_int64(dtype) or dtype == pl.Boolean:
        return cells.cast(pl.Int64)
    if dtype.is_float():
        return _floored(cells.cast(pl.Float64).fill_nan(None))
    mark = None if dtype.is_numeric() else decimal

    def by_float(text: pl.Expr) -> pl.Expr:
        return shared(_floored_if_exact, quick_float(text.str.strip_chars(), mark), pl.Int64())

    def thorough(text: pl.Expr) -> pl.Expr:
        bit = folded(text).replace_strict(BITS, default=None, return_dtype=pl.Int64)
        return pl.coalesce(whole_of_text(text, mark), shared(_floored, float_of_text(text, mark), pl.Int64()), bit)

    quick = [lambda text: text.cast(pl.Int64, strict=False), by_float]
    return quick_then(quick, thorough, spelt(cells, dtype), pl.Int64())


def _floored_if_exact(number: pl.Expr) -> pl.Expr:
    return only(number.abs() < 2.0**53, number).floor().cast(pl.Int64, strict=False)


def fits_int64(dtype: pl.DataType) -> bool:
    return dtype in (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32)


def clean_bool(cells: pl.Expr, dtype: pl.DataType, decimal: str | None) -> pl.Expr:
    if dtype == pl.Boolean:
        return cells
    if dtype.is_numeric():
        return _bit(cells.cast(pl.Float64))

    def read(text: pl.Expr) -> pl.Expr:
        word = folded(text).str.strip_suffix(".").replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean)
        return pl.coalesce(word, _bit(float_of_text(text, decimal)))

    return by_distinct(read, spelt(cells, dtype), pl.Boolean())


def _bit(number: pl.Expr) -> pl.Expr:
    return only((number == 0) | (number == 1), number == 1)
