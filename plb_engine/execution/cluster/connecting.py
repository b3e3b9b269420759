"""A client for the job: the caller's, one for a scheduler's address, or one for a private cluster on this machine."""

import contextlib
import logging
import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import dask
from distributed import Client, LocalCluster, Security
from distributed.versions import VersionMismatchWarning

from plb_engine.errors import RunFailure
from plb_engine.execution import allocator
from plb_engine.execution.cluster import guard
from plb_engine.execution.placement import Placement
from plb_engine.execution.sizing import PROCESS_BYTES, default_memory
from plb_engine.execution.spilling import private_spill

_LOOPBACK = "127.0.0.1"
_ANY_PORT = f"{_LOOPBACK}:0"
_LEAST_WORKER_BYTES = 600 * 10**6
_START_SECONDS = 60
_LOGGERS = ("distributed", "distributed.client", "distributed.gc", "tornado.application")


def connected(placement: Placement) -> AbstractContextManager[Client]:
    if placement.workers is not None:
        return _local_cluster(placement.workers, placement.memory or default_memory())
    if placement.scheduler is not None:
        return _joined(placement.scheduler)
    assert placement.client is not None
    return contextlib.nullcontext(placement.client)


@contextmanager
def _joined(address: str, security: Security | None = None) -> Iterator[Client]:
    with _quiet_dask():
        try:
            with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
                client = Client(address, security=security, set_as_default=False)
        except (OSError, TypeError, RuntimeError):
            fix = "Check that it is running and, for tls://, that Dask's configuration names your certificates."
            raise RunFailure("The scheduler cannot be reached.", place=address, fix=fix, code="cluster-lost") from None
        try:
            yield client
        finally:
            with contextlib.suppress(OSError):
                client.close(timeout=2)


@contextmanager
def _local_cluster(workers: int, memory: int) -> Iterator[Client]:
    """Every connection needs a certificate that only this user can read, and the HTTP ports serve nothing."""
    with private_spill() as spill, _quiet_dask():
        key = spill.folder / "key.pem"
        security = _write_certificate(key)
        bare = {"distributed.scheduler.http.routes": [], "distributed.worker.profile.enabled": False}
        with dask.config.set({**bare, "temporary-directory": str(spill.folder)}):
            scheduler = LocalCluster(
                n_workers=0,
                host=_LOOPBACK,
                protocol="tls",
                security=security,
                dashboard_address=_ANY_PORT,
                scheduler_kwargs={"dashboard": False},
                silence_logs=False,
            )
        each = max((memory - PROCESS_BYTES) // workers, _LEAST_WORKER_BYTES)
        address = scheduler.scheduler_address
        with scheduler, _workers(address, workers, each, key), _joined(address, security) as client:
            try:
                client.wait_for_workers(workers, timeout=_START_SECONDS)
            except TimeoutError:
                fix = "Use fewer --workers, or none."
                raise RunFailure("The local workers did not start.", fix=fix, code="cluster-stalled") from None
            yield client


def _write_certificate(path: Path) -> Security:
    made = Security.temporary()
    path.write_text(made.tls_client_key + made.tls_client_cert)
    certificates = {f"tls_{role}_cert": str(path) for role in ("client", "scheduler", "worker")}
    keys = {f"tls_{role}_key": str(path) for role in ("client", "scheduler", "worker")}
    return Security(require_encryption=True, tls_ca_file=str(path), **certificates, **keys)


@contextmanager
def _workers(scheduler: str, count: int, memory: int, key: Path) -> Iterator[None]:
    """Started as a command: multiprocessing would run the caller's script again in each, and spend its budget.

    Their output is dropped, since a panic prints its own message.
    """
    options = {
        "host": _LOOPBACK,
        "protocol": "tls",
        "dashboard-address": _ANY_PORT,
        "nthreads": 1,
        "memory-limit": memory,
        "local-directory": key.parent,
        "preload": allocator.__name__,
        "death-timeout": _START_SECONDS,
        **dict.fromkeys(("tls-ca-file", "tls-cert", "tls-key"), key),
    }
    command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", scheduler, "--no-dashboard", "--no-nanny"]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "POLARS_MAX_THREADS": "1",
        "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
        "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
        "OPENBLAS_NUM_THREADS": "1",
    }
    with subprocess.Popen(
        [sys.executable, "-IS", guard.__file__, str(count), *command, *(f"--{k}={v}" for k, v in options.items())],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as guarding:
        try:
            yield
        finally:
            guarding.communicate(b".")  # Closing would not do: a child that the caller forked holds the pipe too.


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """A failure is told once, by the job."""
    levels = {logger: logger.level for logger in map(logging.getLogger, _LOGGERS)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
