"""Tables and messages as plain text that a terminal cannot mistake for commands."""

import re

import polars as pl

_CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
_WIDE = "[\u1100-\u115f\u2e80-\ua4cf\uac00-\ud7a3\uf900-\ufaff\uff00-\uff60\U0001f300-\U0001faff]"
_REPLACEMENT = "\ufffd"


def harmless(text: str) -> str:
    """The text without control characters, but for line breaks and tabs."""
    return re.sub(_CONTROL, _REPLACEMENT, text)


def format_table(table: pl.DataFrame, max_rows: int | None = None) -> str:
    """Aligned columns: numbers to the right, and text to the left."""
    shown = table if max_rows is None else table.head(max_rows)
    columns = [_aligned(column).alias(str(position)) for position, column in enumerate(shown)]
    if not columns:
        return ""
    lines = pl.DataFrame(columns).select(pl.concat_str(pl.all(), separator="  ").str.strip_chars_end().str.join("\n"))
    more = f"\n... and {table.height - shown.height:,} more rows" if shown.height < table.height else ""
    return f"{lines.item()}{more}"


def _aligned(column: pl.Series) -> pl.Series:
    """The header, a rule and the cells, all equally wide."""
    name, column = column.name, column.alias("")  # Polars would take some names for patterns.
    cells = _decimals_aligned(column) if column.dtype.is_float() else column.cast(pl.String)
    cells = pl.concat([pl.Series([name]), cells.fill_null("NULL")])
    cells = cells.str.replace_all(f"{_CONTROL}|[\n\t]", _REPLACEMENT)
    doubles = cells.str.count_matches(_WIDE)
    width = int((cells.str.len_chars() + doubles).max())  # type: ignore[arg-type]
    pad = cells.str.pad_start if column.dtype.is_numeric() else cells.str.pad_end
    cells = pad(pl.lit(width - doubles))
    return pl.concat([cells.head(1), pl.Series(["-" * width]), cells.slice(1)])


def _decimals_aligned(column: pl.Series) -> pl.Series:
    text = column.cast(pl.String)
    if text.str.contains("[a-zA-Z]").any():
        return text
    parts = text.str.split_exact(".", 1).struct.unnest()
    decimals = parts.to_series(1).str.strip_chars_end("0")
    places = decimals.str.len_chars().max()
    return parts.to_series(0) + "." + decimals.str.pad_end(places, "0") if places else parts.to_series(0)  # type: ignore[arg-type]
