"""Time `plb query` on event logs of up to a billion rows, under memory ceilings and on local workers."""

import argparse
import itertools
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from compare import plb_entrant
from environments import WORK_FOLDER
from events import ROWS_PER_ROW_GROUP, Shape, count, write_events
from measure import Usage, measure
from peers.workloads import KEYS, ROWS, USERS, WORKLOADS, Workload

TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class Comparison:
    """A workload run twice. Each run names a log, and gives its options."""

    workload: Workload
    runs: tuple[tuple[str, str], tuple[str, str]]


COMPARISONS = {
    "users": Comparison(USERS, (("large", "--memory 2GB"), ("huge", "--memory 2GB"))),
    "rows": Comparison(ROWS, (("large", "--memory 2GB"), ("huge", "--memory 2GB"))),
    "keys": Comparison(KEYS, (("small", "--memory 1GB"), ("large", "--memory 1GB"))),
    "workers": Comparison(USERS, (("large", "--workers 2"), ("large", "--workers 1"))),
}


def write_tenfold(log: Path, folder: Path) -> None:
    """Ten files, in which each person has nine twins. Each twin's rows are spread over all the files."""
    partial = folder.with_suffix(".partial")
    partial.mkdir(exist_ok=True)
    rows = pl.scan_parquet(log).with_row_index()
    for number in range(10):
        twin = (pl.col("index").cast(pl.Int64) + number) % 10
        twins = rows.with_columns(pl.col("user_id") + twin * 10**12).drop("index")
        twins.sink_parquet(partial / f"{number}.parquet", compression="snappy", row_group_size=ROWS_PER_ROW_GROUP)
    partial.rename(folder)


def run(workload: Workload, log: Path, options: str) -> Usage:
    command = [*plb_entrant("plb", workload, log).command, *options.split()]
    with tempfile.TemporaryDirectory(dir=WORK_FOLDER) as folder:
        return measure(command, Path(folder), WORK_FOLDER / "scale.log", TIMEOUT_SECONDS)


def report(comparison: Comparison, log: Callable[[str], Path]) -> None:
    first_seconds = None
    for size, options in comparison.runs:
        usage = run(comparison.workload, log(size), options)
        first_seconds = first_seconds or usage.seconds
        rows = pl.scan_parquet(log(size)).select(pl.len()).collect().item()
        figures = f"{usage.seconds:.1f} | {usage.seconds / first_seconds:.2f} | {usage.peak_bytes / 1e9:.2f}"
        line = f"| {comparison.workload.name} | {rows:,} | `{options}` | {figures} | {os.getloadavg()[0]:.1f} |"
        print(line, flush=True)


def soak(runs: int, log: Path) -> None:
    """A run that fails or hangs ends this with its error."""
    for number, workload in zip(range(1, runs + 1), itertools.cycle(WORKLOADS.values())):
        print(f"{number}. {workload.name} ended well in {run(workload, log, '--workers 2').seconds:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=Path, help="a Parquet file from events.py (default: 1e7 rows are made)")
    parser.add_argument("--large", type=Path, help="another (default: 1e8 rows); ten times it needs 60 GB of disk")
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    parser.add_argument("--soak", type=count, metavar="RUNS", help="run the workloads in turn on the small log instead")
    options = parser.parse_args()
    WORK_FOLDER.mkdir(exist_ok=True)

    def log(size: str) -> Path:
        if size == "huge":
            folder = WORK_FOLDER / f"{log('large').stem}-tenfold"
            if not folder.exists():
                write_tenfold(log("large"), folder)
            return folder
        rows, given = (10**7, options.small) if size == "small" else (10**8, options.large)
        path = given.resolve() if given else WORK_FOLDER / f"events-{rows}.parquet"
        if not given and not path.exists():
            write_events(Shape(rows), path)
        return path

    if options.soak:
        soak(options.soak, log("small"))
        return
    print("| Workload | Rows | Options | Seconds | Time / first run's | Peak GB | Machine's load |")
    print("|---|---|---|---|---|---|---|")
    for name in options.only:
        report(COMPARISONS[name], log)


if __name__ == "__main__":
    main()
