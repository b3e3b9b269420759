"""Time a command as a whole process, and find the peak memory of it and its children."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.02


class RunFailed(Exception):
    """The message is short enough for a table cell."""


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int


def measure(command: list[str], folder: Path, log: Path, timeout: float) -> Usage:
    """Run the command in `folder`, which is also its PLB_HOME and its place for temporary files."""
    environment = {**os.environ, "PLB_HOME": str(folder), "TMPDIR": str(folder)}
    with log.open("w") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    ends: list[float] = []

    # A thread blocks on the exit, so that the time does not depend on when memory is sampled.
    def note_end() -> None:
        process.wait()
        ends.append(time.perf_counter())

    root, peak = psutil.Process(process.pid), 0
    waiter = threading.Thread(target=note_end)
    waiter.start()
    try:
        while waiter.is_alive():
            elapsed = time.perf_counter() - start
            if elapsed > timeout:
                raise RunFailed(f"over {timeout:g} s")
            peak = max(peak, _resident_bytes(root))
            waiter.join(max(SAMPLE_SECONDS, elapsed / 100))  # Sampling takes CPU time from what it measures.
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # Spark's JVM outlives its driver.
        waiter.join()
    if process.returncode:
        raise RunFailed(f"exit {process.returncode}")
    return Usage(ends[0] - start, peak)


def _resident_bytes(root: psutil.Process) -> int:
    try:
        return sum(process.memory_info().rss for process in (root, *root.children(recursive=True)))
    except psutil.NoSuchProcess:
        return 0
