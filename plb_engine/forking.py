"""Polars' threads do not survive a fork, and a child that asks for them waits for ever."""

import os
import threading
import time

import polars as pl

from plb_engine.errors import RunFailure

_SILENT_SECONDS = 3.0
_IDLE_SHARE = 0.01
_started_in: int | None = None
"""The process in which the threads are known to run."""


def require_polars_threads() -> None:
    """It starts them, so call it only ahead of work that would."""
    global _started_in
    if _started_in is None and _threads_answer():
        _started_in = os.getpid()
    if _started_in != os.getpid():
        raise RunFailure(
            "Polars cannot run in a process that was forked after its parent had used Polars.",
            fix='Use threads, or start processes with multiprocessing.get_context("spawn").',
            code="forked",
        )


def _threads_answer() -> bool:
    """The caller may have used Polars itself. Threads that are only busy use the processor, and are waited for."""
    query = pl.LazyFrame({"key": [1, 2]}).group_by("key").len()
    asking = threading.Thread(
        target=lambda: (query.collect(engine="in-memory"), query.collect(engine="streaming")), daemon=True
    )
    asking.start()
    while asking.is_alive():
        before = time.process_time()
        asking.join(_SILENT_SECONDS)
        if asking.is_alive() and time.process_time() - before < _IDLE_SHARE * _SILENT_SECONDS:
            return False
    return True
