"""Settings of the whole process, for a job's private rows. Each is put back when the job ends."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ContextDecorator, ExitStack, contextmanager

import polars as pl

from plb_engine.forking import require_polars_threads

_PRIVATE_POLARS = {"POLARS_QUERY_MONITORING": "0", "POLARS_OOC_MEMORY_BUDGET_MB": str(10**9)}


class _PrivatePolars(ContextDecorator):
    """Polars sends no rows or metrics out, and spills nothing, which a kill would leave behind. Jobs may overlap."""

    def __init__(self) -> None:
        self._lock, self._jobs, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        require_polars_threads()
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
    """SIGTERM or SIGHUP, as an exception, so that spilled rows and local workers are cleared away."""


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """And on SIGHUP. A program that handles or ignores a signal itself, as under nohup, keeps its choice."""

    def terminate(number: int, frame: object) -> None:
        for each in taken:
            signal.signal(each, signal.SIG_IGN)  # A closing terminal sends a second, which would stop the clearing.
        raise Terminated(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    endings = (each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP"))
    taken = [each for each in endings if is_main and signal.getsignal(each) == signal.SIG_DFL]
    for each in taken:
        signal.signal(each, terminate)
    try:
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)
