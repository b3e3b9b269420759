"""Time `plb query` beside its peers and a non-private floor, and print speeds and errors as Markdown."""

import argparse
import json
import os
import platform
import statistics
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl
from environments import PEERS_FOLDER, WORK_FOLDER, peer_python
from events import Shape, count, write_events
from measure import RunFailed, Usage, measure
from peers.workloads import AMOUNT_BOUNDS, DELTA, EPSILON, KEYS, MEDIAN, MONTHS, SITES, WORKLOADS, Workload
from score import HEADINGS, score

PEERS = ("opendp", "smartnoise", "pipelinedp", "tumult")
UNSUPPORTED = [("smartnoise", MEDIAN)]
OUT = "out.parquet"


@dataclass
class Entrant:
    """A command that writes its answer to OUT in its working folder, and what its runs gave."""

    name: str
    command: list[str]
    usages: list[Usage] = field(default_factory=list)
    releases: list[pl.DataFrame] = field(default_factory=list)
    failure: str = ""

    @property
    def seconds(self) -> float:
        return statistics.median(usage.seconds for usage in self.usages)

    def run(self, workload: Workload, timeout: float) -> None:
        log = WORK_FOLDER / f"{workload.name}-{self.name.replace(' ', '-')}.log"
        with tempfile.TemporaryDirectory(dir=WORK_FOLDER) as folder:
            try:
                self.usages.append(measure(self.command, Path(folder), log, timeout))
            except RunFailed as failure:
                self.failure = str(failure)
                print(f"{workload.name} {self.name}: {failure}; see {log}", file=sys.stderr)
            else:
                self.releases.append(pl.read_parquet(Path(folder, OUT)))
                print(f"{workload.name} {self.name}: {self.usages[-1].seconds:.2f} s", file=sys.stderr)


def write_dataset_file(workload: Workload, source: Path) -> Path:
    description = {
        "name": "events",
        "source": str(source),
        "unit": "user_id" if workload.per_person else "row",
        "budget": {"epsilon": EPSILON, "delta": DELTA},
        "columns": {
            "site": {"values": SITES},
            "month": {"type": "int", "bounds": [MONTHS[0], MONTHS[-1]]},
            "product": {"type": "text"},
            "amount": {"type": "float", "bounds": AMOUNT_BOUNDS},
        },
    }
    path = WORK_FOLDER / f"{source.stem}-{workload.name}.yaml"
    path.write_text(json.dumps(description))  # JSON is YAML.
    return path


def plb_entrant(name: str, workload: Workload, source: Path) -> Entrant:
    query = [Path(sys.executable).with_name("plb"), "query", write_dataset_file(workload, source), workload.sql]
    return Entrant(name, [str(word) for word in (*query, "--epsilon", EPSILON, "--delta", DELTA, "--out", OUT)])


def driver_entrant(name: str, python: Path, workload: Workload, source: Path) -> Entrant:
    return Entrant(name, [str(python), str(PEERS_FOLDER / f"run_{name}.py"), workload.name, str(source), OUT])


def race(workload: Workload, source: Path, peers: list[str], repeats: int, timeout: float) -> list[Entrant]:
    """The floor first, then plb, then the rest. They take turns, so that a busy spell slows them all."""
    entrants = [driver_entrant("duckdb", Path(sys.executable), workload, source), plb_entrant("plb", workload, source)]
    if workload is KEYS:
        entrants.append(plb_entrant("plb without counts", replace(KEYS, aggregates={}), source))
    able = [peer for peer in peers if (peer, workload) not in UNSUPPORTED]
    entrants += [driver_entrant(peer, peer_python(peer), workload, source) for peer in able]
    for _ in range(repeats):
        for entrant in entrants:
            if not entrant.failure:
                entrant.run(workload, timeout)
    return entrants


def table(workload: Workload, entrants: list[Entrant]) -> str:
    floor, ours = entrants[:2]
    headings = ["Tool", "Seconds", "Time / plb's", "Peak MiB", *HEADINGS]
    rows = [headings, ["---"] * len(headings)]
    for entrant in entrants:
        row = [f"{entrant.name}, not private" if entrant is floor else entrant.name]
        if entrant.failure:
            row.append(entrant.failure)
        else:
            row.append(f"{entrant.seconds:.2f}")
            row.append("" if ours.failure else f"{entrant.seconds / ours.seconds:.2f}")
            row.append(f"{max(usage.peak_bytes for usage in entrant.usages) >> 20:,}")
            if entrant is not floor and floor.releases:
                row += score(workload, floor.releases[0], entrant.releases)
        rows.append(row + [""] * (len(headings) - len(row)))
    title = f"## {workload.name}: {' / '.join(workload.aggregates.values())} by {', '.join(workload.keys)}"
    return "\n".join(["", title, "", *(f"| {' | '.join(row)} |" for row in rows)])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    data = parser.add_mutually_exclusive_group()
    data.add_argument("--rows", type=count, default=10**7, help="size of the event log (default: 1e7)")
    data.add_argument("--source", type=Path, help="a Parquet file from events.py, in place of the standard log")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="name none to run plb and the floor")
    parser.add_argument("--repeats", type=count, default=3)
    parser.add_argument("--timeout", type=float, default=150, help="seconds after which a tool is given up")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    WORK_FOLDER.mkdir(exist_ok=True)
    source = options.source.resolve() if options.source else WORK_FOLDER / f"events-{options.rows}.parquet"
    if not options.source and not source.exists():
        write_events(Shape(options.rows), source)
    rows = pl.scan_parquet(source).select(pl.len()).collect().item()
    machine = f"{os.cpu_count()} {platform.machine()} cores"
    print(f"{rows:,} rows, epsilon {EPSILON:g}, delta {DELTA:g}, {machine}, median time of {options.repeats} runs.")
    failed = False
    for name in options.workloads:
        entrants = race(WORKLOADS[name], source, options.peers, options.repeats, options.timeout)
        print(table(WORKLOADS[name], entrants), flush=True)
        failed |= any(entrant.failure for entrant in entrants if entrant.name not in PEERS)
    print(f"\nThe machine's load was {os.getloadavg()[0]:.1f} at the end.")
    sys.exit(failed)


if __name__ == "__main__":
    main()
