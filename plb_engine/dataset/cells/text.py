"""Text, and the spelling of any stored value as text."""

from datetime import date, datetime, timedelta

import polars as pl

from plb_engine.dataset.cells.shortcuts import quick_then

_EPOCH = datetime(1970, 1, 1)
_MICROSECONDS = tuple((moment - _EPOCH) // timedelta(microseconds=1) for moment in (datetime.min, datetime.max))
_DAYS = tuple((day - _EPOCH.date()).days for day in (date.min, date.max))


def only(condition: pl.Expr, cells: pl.Expr) -> pl.Expr:
    return pl.when(condition).then(cells)


def is_calendar(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Date | pl.Datetime)


def from_microseconds(count: pl.Expr) -> pl.Expr:
    """A timestamp, or null outside the years 1 to 9999, where Polars panics."""
    return only(count.is_between(*_MICROSECONDS), count).cast(pl.Int64, strict=False).cast(pl.Datetime("us"))


def stored_date(cells: pl.Expr) -> pl.Expr:
    return only(cells.to_physical().is_between(*_DAYS), cells)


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
        return cells.map_batches(_decoded, pl.String, is_elementwise=True)
    return cells.cast(pl.String)


def _decoded(cells: pl.Series) -> pl.Series:
    """Bytes that are not UTF-8, such as binary ids, are written in hex so that they stay distinct."""
    import pyarrow.compute

    valid = pl.Series(pyarrow.compute.match_substring_regex(cells.to_arrow(), _UTF8))
    return cells.filter(valid).cast(pl.String).gather(_ranks(valid)).fill_null(cells.bin.encode("hex"))


def _ranks(mask: pl.Series) -> pl.Series:
    return pl.select(only(pl.lit(mask), pl.lit(mask).cum_sum().cast(pl.Int64) - 1)).to_series()


_UTF8 = (
    r"^(?:[\x00-\x7f]|[\xc2-\xdf][\x80-\xbf]|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f]"
    r"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])[\x80-\xbf])*$"
)


def tidied(text: pl.Expr) -> pl.Expr:
    """Stripped, with accents composed; null if nothing is left."""
    stripped = text.str.strip_chars()
    return only(stripped != "", stripped.str.normalize("NFC"))


def folded(text: pl.Expr) -> pl.Expr:
    """Tidied and without case. Going by way of capitals joins the forms of sharp s and of sigma."""
    return tidied(text.str.to_uppercase().str.to_lowercase())


def is_blank(text: pl.Expr) -> pl.Expr:
    """Whether a cell says nothing: null, spaces or NaN."""
    return text.str.contains(r"^\s*(?i:[+-]?nan)?\s*$").fill_null(True)


def clean_text(text: pl.Expr) -> pl.Expr:
    return quick_then(_already_tidy, tidied, text, pl.String())


def _already_tidy(text: pl.Expr) -> pl.Expr:
    length = text.str.len_bytes()
    return only((length > 0) & (length == text.str.strip_chars().str.len_chars()), text)
