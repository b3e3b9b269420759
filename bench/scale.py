"""Time `plb query` on a small and a large event log, under memory ceilings and on local workers."""

import argparse
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from compare import plb_entrant
from environments import WORK_FOLDER
from events import Shape, write_events
from measure import measure
from peers.workloads import KEYS, USERS, Workload

TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class Comparison:
    """A workload run twice. Each run names a log, and gives its options."""

    workload: Workload
    runs: tuple[tuple[str, str], tuple[str, str]]


COMPARISONS = {
    "users": Comparison(USERS, (("small", "--memory 1GB"), ("large", "--memory 1GB"))),
    "keys": Comparison(KEYS, (("small", "--memory 2GB"), ("large", "--memory 2GB"))),
    "workers": Comparison(USERS, (("large", "--workers 2"), ("large", "--workers 1"))),
}


def report(comparison: Comparison, logs: dict[str, Path]) -> None:
    first_seconds = None
    for size, options in comparison.runs:
        command = [*plb_entrant("plb", comparison.workload, logs[size]).command, *options.split()]
        with tempfile.TemporaryDirectory(dir=WORK_FOLDER) as folder:
            usage = measure(command, Path(folder), WORK_FOLDER / "scale.log", TIMEOUT_SECONDS)
        first_seconds = first_seconds or usage.seconds
        rows = pl.scan_parquet(logs[size]).select(pl.len()).collect().item()
        figures = f"{usage.seconds:.1f} | {usage.seconds / first_seconds:.2f} | {usage.peak_bytes / 1e9:.2f}"
        print(f"| {comparison.workload.name} | {rows:,} | `{options}` | {figures} | {os.getloadavg()[0]:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=Path, help="a Parquet file from events.py (default: 1e7 rows are made)")
    parser.add_argument("--large", type=Path, help="another (default: 1e8 rows)")
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    options = parser.parse_args()
    WORK_FOLDER.mkdir(exist_ok=True)
    logs = {}
    for size, given, rows in (("small", options.small, 10**7), ("large", options.large, 10**8)):
        logs[size] = given.resolve() if given else WORK_FOLDER / f"events-{rows}.parquet"
        if not given and not logs[size].exists():
            write_events(Shape(rows), logs[size])
    print("| Workload | Rows | Options | Seconds | Time / first run's | Peak GB | Machine's load |")
    print("|---|---|---|---|---|---|---|")
    for name in options.only:
        report(COMPARISONS[name], logs)


if __name__ == "__main__":
    main()
