"""Readers quote cells in their errors, so their text is never passed on."""

import importlib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from zipfile import BadZipFile

import polars as pl

from plb_engine.errors import InputError, RunFailure

_DAMAGE = (
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    OSError,
    EOFError,
    UnicodeError,
    BadZipFile,
    zlib.error,
)
_READERS = ("pyarrow", "fastexcel", "_fastexcel", "pyreadstat", "xml")


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Turn a reader's error or panic into an InputError that quotes no cell."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, _DAMAGE) and type(error).__module__.partition(".")[0] not in _READERS:
            raise
        cause = error.strerror if isinstance(error, OSError) else None
        if isinstance(error, NotImplementedError | pl.exceptions.PanicException):
            cause = "it uses a type or a feature that is not supported"
        raise InputError(
            f"The source cannot be read: {cause or 'it is damaged or cut short'}.",
            place=place,
            fix="Check that the file is whole and readable, or export it again.",
            code="unreadable-source",
        ) from None


def optional_module(name: str, extra: str, place: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        fix = f"Install it with: pip install 'plb-engine[{extra}]'"
        raise InputError(
            f"This source needs the `{extra}` extra.", place=place, fix=fix, code="missing-extra"
        ) from None


def source_changed(place: str) -> RunFailure:
    fix = "Run again once it is complete. Collect a lazy frame whose rows differ from run to run."
    return RunFailure("The source changed while it was being read.", place=place, fix=fix, code="source-changed")
