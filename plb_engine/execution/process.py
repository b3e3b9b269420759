"""Settings of the whole process, for a job's private rows. Each is put back when the job ends."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ContextDecorator, ExitStack, contextmanager

import polars as pl

_PRIVATE_POLARS = {"POLARS_QUERY_MONITORING": "0", "POLARS_OOC_MEMORY_BUDGET_MB": str(10**9)}


class _PrivatePolars(ContextDecorator):
    """Polars sends no rows or metrics out, and spills nothing, which a kill would leave behind. Jobs may overlap."""

    def __init__(self) -> None:
        self._lock, self._jobs, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._jobs += 1
            if self._jobs == 1:
                # The caller's default engine may be remote, or may report its queries whatever the environment says.
                self._undo.enter_context(pl.Config(engine_affinity=None))
                self._undo.callback(_swap, _swap(_PRIVATE_POLARS))

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._jobs -= 1
            if self._jobs == 0:
                self._undo.close()


def _swap(settings: dict[str, str]) -> dict[str, str]:
    before = {name: os.environ.pop(name) for name in _PRIVATE_POLARS if name in os.environ}
    os.environ.update(settings)
    pl.Config.reload_env_vars()
    return before


private_polars = _PrivatePolars()


class Terminated(SystemExit):
    """SIGTERM, as an exception, so that spilled rows and local workers are cleared away."""


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """A program that handles SIGTERM itself keeps its handler."""

    def terminate(number: int, frame: object) -> None:
        raise Terminated(128 + number)

    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
