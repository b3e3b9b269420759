"""Write files whole or not at all, with users' text kept as text."""

import os
import re
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import polars.selectors as cs

from plb_engine.errors import InputError, RunFailure

TABLE_SUFFIXES = (".csv", ".parquet", ".json")
_LONGEST_NAME = 255
_FORMULA = r"^'*(\s*[=+\-@]|[\t\r])"
"""Apostrophes that were there before get one more, so that reading back takes off the right one."""
_SIGNED_NUMBER = r"^[+-]\d+(\.\d+)?([eE][+-]?\d+)?$"


def check_table_path(path: str | Path, suffixes: Collection[str] = TABLE_SUFFIXES) -> Path:
    """Refuse, before any spend, an output file that could not be written."""
    path = Path(path)
    if path.suffix.lower() not in suffixes:
        raise InputError(
            "This is not a format that can be written.", place=str(path), fix=f"Use {', '.join(suffixes)}."
        )
    check_writable(path)
    return path


def check_writable(path: Path) -> None:
    if any(len(part.encode(errors="replace")) > _LONGEST_NAME for part in path.parts):
        raise InputError("This file name is too long.", place=str(path), fix="Shorten it.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise InputError("A file cannot be written here.", place=str(path), fix="Choose another path.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file beside `path`, which takes its place only if the block ends well."""
    temporary = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except (OSError, pl.exceptions.ComputeError) as error:
        reason = f"The file could not be written ({getattr(error, 'strerror', None) or 'disk error'})."
        raise RunFailure(reason, place=str(path), fix="Make room or choose another path, then run it again.") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_table(path: Path, table: pl.DataFrame) -> None:
    """Parquet or CSV, by the path's suffix."""
    with replacing(path) as temporary:
        if path.suffix.lower() == ".parquet":
            table.write_parquet(temporary)
        else:
            safe_for_spreadsheets(table).write_csv(temporary)


def undefused(text: pl.Expr) -> pl.Expr:
    """A cell as it was before `safe_for_spreadsheets`."""
    rest = text.str.slice(1)
    return (
        pl.when(text.str.starts_with("'")).then(pl.when(_is_formula(rest)).then(rest).otherwise(text)).otherwise(text)
    )


def undefused_name(name: str) -> str:
    return name[1:] if name.startswith("'") and re.match(_FORMULA, name[1:]) else name


def _is_formula(text: pl.Expr) -> pl.Expr:
    return text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)


def safe_for_spreadsheets(table: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before any text or column name that a spreadsheet would run."""

    def defused(text: pl.Expr) -> pl.Expr:
        return pl.when(_is_formula(text)).then("'" + text).otherwise(text)

    texts = table.select(cs.string(include_categorical=True) | cs.enum()).columns
    safe = table.with_columns(
        defused(pl.nth(table.get_column_index(name)).cast(pl.String)).alias(name) for name in texts
    )
    safe.columns = pl.select(defused(pl.lit(pl.Series(table.columns, dtype=pl.String)))).to_series().to_list()
    return safe
