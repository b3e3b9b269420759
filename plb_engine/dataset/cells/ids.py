"""The ids of people, each with one spelling whatever the format that stored it."""

import polars as pl

from plb_engine.dataset.cells.shortcuts import quick_then, shared
from plb_engine.dataset.cells.text import already_tidy, is_blank, only, spelt, tidied, with_uuid_dashes

NO_ID = r"(?i)^\s*(?:n/?a|n\.a\.|<na>|[(<]?null[)>]?|none|nat|undefined|\\N|[-.?]|#(?:n/a|name\?|[a-z/0]+!))\s*$"
"""What programs write where there is no id. Taken for one, it would make one person of many."""
UUID = r"(?i)^(?:urn:uuid:)?\{?[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?$"
_MARK = r"[!$-*,-9;-~]"
"""ASCII, but for a space, `#`, `+` and `:`, which the other spellings need."""


def clean_unit(cells: pl.Expr, dtype: pl.DataType, decimal: str | None) -> pl.Expr:
    """Ids as text, with one spelling for each whole number and UUID. Long ids never pass through a float."""
    if dtype.is_numeric():
        return spelt(cells, dtype)
    quick = [_plain_number, _already_canonical, _digits, _no_number]
    return quick_then(quick, lambda text: canonical_id(text, decimal), spelt(cells, dtype), pl.String())


def canonical_id(text: pl.Expr, decimal: str | None) -> pl.Expr:
    whole = rf"^(?:\+|(-))?0*([0-9]+)(?:[.{decimal or ''}]0*)?$"
    filled = tidied(only(~is_blank(text) & ~text.str.contains(NO_ID), text))
    return shared(_in_full, shared(_as_uuid, filled, pl.String()).str.replace(whole, "${1}${2}"), pl.String())


def _as_uuid(text: pl.Expr) -> pl.Expr:
    """One with no letter goes on as the number that it also spells."""

    def dashed(digits: pl.Expr) -> pl.Expr:
        return pl.when(digits.str.contains("[a-f]")).then(with_uuid_dashes(digits)).otherwise(digits)

    digits = only(text.str.contains(UUID), text).str.to_lowercase().str.replace_many(["urn:uuid:", "{", "}", "-"], [""])
    return pl.coalesce(shared(dashed, digits, pl.String()), text)


def _in_full(text: pl.Expr) -> pl.Expr:
    """R writes the id 100000 as 1e+05. Below 1e15 a float is exact."""
    short = only(text.str.contains(r"^[1-9](?:\.[0-9]{1,14})?[eE]\+(?:0?[0-9]|1[0-4])$"), text)
    in_full = shared(lambda number: spelt(number, pl.Float64()), short.cast(pl.Float64, strict=False), pl.String())
    return pl.coalesce(in_full, text.replace("-0", "0"))


def _plain_number(text: pl.Expr) -> pl.Expr:
    return only(text.cast(pl.Int64, strict=False).is_not_null() & (text >= "1"), text)


def _already_canonical(text: pl.Expr) -> pl.Expr:
    """A UUID in its usual form, or ASCII with a digit that is no number, no UUID and no mark for a missing id."""
    uuid = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    mixed = f"{_MARK}*(?:[G-Zg-z]{_MARK}*[0-9]|[0-9]{_MARK}*[G-Zg-z]){_MARK}*"
    return only(
        text.str.contains(f"^(?:{uuid}|{mixed}|[A-Fa-f][0-9A-Fa-f-]{{0,30}})$") & text.str.contains("[A-Za-z]"), text
    )


def _digits(text: pl.Expr) -> pl.Expr:
    padded = only(text.str.contains(r"^ *0*[1-9][0-9]*(?:\.0)?$"), text)
    return padded.str.strip_chars_start(" 0").str.strip_suffix(".0")


def _no_number(text: pl.Expr) -> pl.Expr:
    special = rf"^[+-]?(?i:nan|[0-9.,]+(?:e\+[0-9]+)?)$|(?:{NO_ID})|(?:{UUID})"
    return only(~text.str.contains(special), already_tidy(text))
