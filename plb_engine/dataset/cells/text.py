"""Text, and the spelling of any stored value as text."""

from datetime import datetime, timedelta
from itertools import pairwise

import polars as pl

from plb_engine.dataset.cells.shortcuts import quick_then

_EPOCH = datetime(1970, 1, 1)
_FIRST, _LAST = datetime.min - _EPOCH, datetime.max - _EPOCH
_MICROSECOND = timedelta(microseconds=1)
_UTF8_IN_HEX = (
    r"^(?:[0-7].|(?:c[2-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(?:f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)*$"
)
_CONTROL_IN_HEX = r"^(?:..)*[01]"


def only(condition: pl.Expr, cells: pl.Expr) -> pl.Expr:
    return pl.when(condition).then(cells)


def is_calendar(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Date | pl.Datetime)


def from_microseconds(count: pl.Expr) -> pl.Expr:
    """A timestamp, or null outside the years 1 to 9999, where Polars panics."""
    inside = count.is_between(_FIRST // _MICROSECOND, _LAST // _MICROSECOND)
    return only(inside, count).cast(pl.Int64, strict=False).cast(pl.Datetime("us"))


def stored_date(cells: pl.Expr) -> pl.Expr:
    return only(cells.to_physical().is_between(_FIRST.days, _LAST.days), cells)


def stored_timestamp(cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A stored date or timestamp as naive UTC."""
    if not isinstance(dtype, pl.Datetime):
        return stored_date(cells).cast(pl.Datetime("us"))
    count = cells.to_physical()
    if dtype.time_unit == "ms":
        count = count.clip(-(10**15), 10**15) * 1000
    return from_microseconds(count // 1000 if dtype.time_unit == "ns" else count)


def spelt(cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Stored values as a person would write them in a CSV file."""
    if dtype.is_float():
        whole = only(cells == cells.floor(), cells).cast(pl.Int128, strict=False)
        return pl.coalesce(whole.cast(pl.String), cells.fill_nan(None).cast(pl.String))
    if dtype.is_decimal():
        return cells.cast(pl.String).str.replace(r"\.0*$|(\.\d*[1-9])0+$", "${1}")
    if is_calendar(dtype):
        return stored_timestamp(cells, dtype).dt.to_string("%Y-%m-%d %H:%M:%S%.f").str.strip_suffix(" 00:00:00")
    if dtype == pl.Binary:
        # Bytes that are not UTF-8, such as binary ids, are written in hex so that they stay distinct.
        digits = cells.bin.encode("hex")
        is_uuid_sized = cells.bin.size() == 16
        is_text = digits.str.contains(_UTF8_IN_HEX) & ~(is_uuid_sized & digits.str.contains(_CONTROL_IN_HEX))
        decoded = only(is_text, cells).map_batches(_decoded, pl.String, is_elementwise=True)
        return pl.coalesce(decoded, only(is_uuid_sized, with_uuid_dashes(digits)), digits)
    return cells.cast(pl.String)


def with_uuid_dashes(digits: pl.Expr) -> pl.Expr:
    groups = [digits.str.slice(start, end - start) for start, end in pairwise((0, 8, 12, 16, 20, 32))]
    return pl.concat_str(groups, separator="-")


def _decoded(cells: pl.Series) -> pl.Series:
    return cells.fill_null(b"").cast(pl.String).zip_with(cells.is_not_null(), pl.Series([None], dtype=pl.String))


def tidied(text: pl.Expr) -> pl.Expr:
    """Stripped, with accents composed; null if nothing is left."""
    return text.str.strip_chars().str.normalize("NFC").replace("", None)


def folded(text: pl.Expr) -> pl.Expr:
    """Tidied and without case or letter width. Going by way of capitals joins the forms of sharp s and of sigma."""
    return tidied(text.str.normalize("NFKC").str.to_uppercase().str.to_lowercase())


def is_blank(text: pl.Expr) -> pl.Expr:
    """Whether a cell says nothing: null, spaces or NaN."""
    return text.str.contains(r"^\s*(?i:[+-]?nan)?\s*$").fill_null(True)


def clean_text(text: pl.Expr) -> pl.Expr:
    return quick_then([already_tidy], tidied, text, pl.String())


def already_tidy(text: pl.Expr) -> pl.Expr:
    """ASCII with no space or control character at either end."""
    first, last = (text.cast(pl.Binary).bin.get(end, null_on_oob=True) > ord(" ") for end in (0, -1))
    return only(first & last & (text.str.len_bytes() == text.str.len_chars()), text)
