"""Readers quote cells in their errors, so their text is never passed on."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from zipfile import BadZipFile

import polars as pl

from plb_engine.errors import InputError

_DAMAGE = (
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    OSError,
    EOFError,
    UnicodeError,
    BadZipFile,
    zlib.error,
)
_READERS = ("pyarrow", "fastexcel", "_fastexcel")


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Turn a reader's error or panic into an InputError that quotes no cell."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, _DAMAGE) and type(error).__module__.partition(".")[0] not in _READERS:
            raise
        cause = error.strerror if isinstance(error, OSError) else None
        raise InputError(
            f"The source cannot be read: {cause or 'it is damaged, cut short or not what its extension says'}.",
            place=place,
            fix="Check that the file is whole and readable, or export it again.",
            code="unreadable-source",
        ) from None
