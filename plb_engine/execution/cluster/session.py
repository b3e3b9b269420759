"""Submitting tasks and waiting for them, with one clear error for each way in which a cluster can fail."""

import contextlib
import io
import itertools
import queue
import secrets
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from importlib import metadata
from typing import Any

import cloudpickle
import polars as pl
from distributed import Client, Future, KilledWorker

from plb_engine.errors import PlbError, RunFailure
from plb_engine.execution.cluster import tasks
from plb_engine.execution.cluster.tasks import Parcel
from plb_engine.execution.pickling import as_arrow
from plb_engine.execution.placement import Placement

PATIENCE_SECONDS = 60.0
"""How long a job waits while no worker runs anything."""
_POLL_SECONDS = 1.0


class _CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        return as_arrow(value) if isinstance(value, pl.DataFrame) else super().reducer_override(value)


class Session:
    """One job's use of a client."""

    def __init__(self, client: Client) -> None:
        self._client, self._job, self._numbers = client, secrets.token_hex(8), itertools.count()
        self._idle_seconds = 0.0
        self._futures: weakref.WeakSet[Future] = weakref.WeakSet()

    def checked_workers(self, placement: Placement) -> list[dict[str, Any]]:
        """What the scheduler knows of each worker, once there is one and all are fit to be given rows."""
        with _explained():
            while not (workers := self._workers()):
                time.sleep(_POLL_SECONDS)
                self._require_life()
            for address in workers:
                placement.require_protected(address)
            # A worker without the package could not even unpickle a task.
            for address, found in self._client.run(metadata.version, "plb-engine", on_error="return").items():
                if isinstance(found, metadata.PackageNotFoundError):
                    fix = "Install plb-engine and its extra `cluster` on the scheduler and every worker."
                    raise RunFailure("A worker lacks plb-engine.", place=address, fix=fix, code="cluster-versions")
            for outcome in self._client.run(tasks.require_versions, tasks.versions(), on_error="return").values():
                if isinstance(outcome, PlbError):
                    raise outcome
        return list(workers.values())

    def call(self, function: Callable[..., Any], *args: object) -> Parcel:
        """Pickled here, so that Dask neither looks inside it nor loads it before the versions are checked."""
        stream = io.BytesIO()
        _CallPickler(stream, 5).dump(partial(function, *args))
        return Parcel(stream.getvalue(), stream.tell())

    def shared(self, call: Parcel) -> Future:
        """Sends a call once for many tasks. Unlike scattered data, it survives the loss of a worker."""
        return self.submit("call", Parcel, call.value, call.size)

    def run(self, name: str, call: Parcel | Future, *inputs: Future) -> Future:
        return self.submit(name, tasks.run, tasks.versions(), call, *inputs)

    def submit(self, name: str, function: Callable[..., Any], *args: object) -> Future:
        with _explained(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            future: Future = self._client.submit(function, *args, key=f"{name}-{self._job}-{next(self._numbers)}")
        self._futures.add(future)
        return future

    def release(self) -> None:
        """Take the job's rows off the workers, even if a traceback keeps its futures."""
        for future in list(self._futures):
            future.release()

    def finished(self, futures: Iterable[Future], at_once: int | None = None) -> Iterator[Future]:
        """Each future as it ends well. No more than `at_once` are taken from `futures` ahead of that."""
        waiting, pending = iter(futures), 0
        ended: queue.SimpleQueue[Future] = queue.SimpleQueue()
        while True:
            for future in itertools.islice(waiting, None if at_once is None else at_once - pending):
                future.add_done_callback(ended.put)
                pending += 1
            if not pending:
                return
            future = self._patiently(lambda: ended.get(timeout=_POLL_SECONDS))
            pending -= 1
            if future.status in ("error", "cancelled"):
                self.result(future)
            yield future

    def result(self, future: Future) -> Any:
        """The timeout covers the transfer too, so it is short only while a lost result is being made again."""
        return self._patiently(lambda: future.result(PATIENCE_SECONDS if future.done() else _POLL_SECONDS)).value

    def _patiently(self, attempt: Callable[[], Any]) -> Any:
        with _explained():
            while True:
                with contextlib.suppress(queue.Empty, TimeoutError):
                    outcome = attempt()
                    self._idle_seconds = 0.0
                    return outcome
                self._require_life()

    def _require_life(self) -> None:
        """Dask would wait for ever for workers that are gone, or that paused because they cannot spill."""
        self._idle_seconds += _POLL_SECONDS
        if any(each["metrics"].get("task_counts", {}).get("executing") for each in self._workers().values()):
            self._idle_seconds = 0.0
        if self._idle_seconds > PATIENCE_SECONDS:
            raise RunFailure(
                f"No worker has run anything for {PATIENCE_SECONDS:g} seconds.",
                fix="Check that workers are running, and have free memory and room on their spill disks.",
                code="cluster-stalled",
            )

    def _workers(self) -> dict[str, dict[str, Any]]:
        if self._client.status != "running":
            raise ConnectionError
        identity = self._client.sync(self._client.scheduler.identity, n_workers=-1, callback_timeout=PATIENCE_SECONDS)
        return dict(identity["workers"])


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except KilledWorker:
        fix = "Give the workers more memory. One person's rows must fit on one worker."
        raise RunFailure("Workers kept dying on the same task.", fix=fix, code="cluster-killed") from None
    except (OSError, CancelledError):
        fix = "Check that the scheduler is running, then run again."
        raise RunFailure("The connection to the scheduler was lost.", fix=fix, code="cluster-lost") from None
