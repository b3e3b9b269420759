"""Engines quote cells in their errors, so neither their text nor the error itself is passed on."""

from collections.abc import Callable
from typing import TypeVar

import polars as pl

from plb_engine.errors import PlbError, RunFailure

T = TypeVar("T")


def without_cells(work: Callable[[], T]) -> T:
    """Any failure, even a panic, becomes a PlbError that is linked to no other error."""
    failure: PlbError
    try:
        return work()
    except PlbError as error:
        failure = error
    except MemoryError:
        failure = RunFailure("The machine ran out of memory.", fix="Set a lower --memory.", code="out-of-memory")
    except (Exception, pl.exceptions.PanicException) as error:
        failure = RunFailure(f"The run failed ({type(error).__name__}).", fix="Please report this as a bug.")
    failure.__context__ = failure.__cause__ = None
    raise failure
