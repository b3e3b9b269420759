"""Time `plb query` on each database and lake, against its time on Parquet plus the bare library's read."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import adbc_driver_postgresql.dbapi
import adbc_driver_sqlite.dbapi
import deltalake
import duckdb
import pyarrow.parquet as pq
from compare import write_dataset_file
from environments import WORK_FOLDER
from events import Shape, write_events
from measure import measure
from peers.workloads import DELTA, EPSILON, USERS
from pyiceberg.catalog.sql import SqlCatalog

TIMEOUT_SECONDS = 300
COLUMNS = ("user_id", "site", "month", "product", "amount")
SELECT = f"SELECT {', '.join(COLUMNS)} FROM plb_bench_events"
ADBC = "import adbc_driver_{}.dbapi as d; c = d.connect({!r}).cursor(); c.execute({!r}); c.fetch_arrow_table()"


def write_sources(log: Path, folder: Path, postgresql: str | None) -> dict[str, tuple[object, str]]:
    """Each kind's `source`, and a program that reads the same columns with its library alone."""
    rows, duck, lite = pq.read_table(log), str(folder / "events.duckdb"), str(folder / "events.sqlite")
    with duckdb.connect(duck) as connection:
        connection.from_arrow(rows).create("plb_bench_events")
    drivers = {adbc_driver_sqlite: lite} | ({adbc_driver_postgresql: postgresql} if postgresql else {})
    for driver, address in drivers.items():
        with driver.dbapi.connect(address) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest("plb_bench_events", rows, mode="replace")
            connection.commit()
    deltalake.write_deltalake(delta := str(folder / "delta"), rows)
    catalog = SqlCatalog("bench", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())
    catalog.create_namespace("lake")
    (iceberg := catalog.create_table("lake.events", rows.schema)).append(rows)
    reads = {
        "DuckDB": (duck, f"import duckdb; duckdb.connect({duck!r}, True).sql({SELECT!r}).to_arrow_table()"),
        "SQLite": (lite, ADBC.format("sqlite", lite, SELECT)),
        "PostgreSQL": (postgresql, ADBC.format("postgresql", postgresql, SELECT)),
    }
    static = f"from pyiceberg.table import StaticTable as T; T.from_metadata({iceberg.metadata_location!r})"
    from_delta = f"columns={[*COLUMNS]}, engine='datafusion'"  # The other engine can abort as the process exits.
    return {
        **{name: ({"database": at, "table": "plb_bench_events"}, code) for name, (at, code) in reads.items() if at},
        "Delta": (delta, f"import deltalake; deltalake.DeltaTable({delta!r}).to_pyarrow_table({from_delta})"),
        "Iceberg": (str(folder / "lake/events"), f"{static}.scan(selected_fields={COLUMNS}).to_arrow()"),
    }


def best(command: list[str], repeats: int) -> tuple[float, float, float]:
    """The least seconds, CPU seconds and peak MB."""
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory(dir=WORK_FOLDER) as home:
            before = sum(os.times()[2:4])
            usage = measure(command, Path(home), WORK_FOLDER / "sources.log", TIMEOUT_SECONDS)
            runs.append((usage.seconds, sum(os.times()[2:4]) - before, usage.peak_bytes / 1e6))
    return tuple(map(min, zip(*runs, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, default=1e7)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--memory", default="600MB")
    parser.add_argument("--postgresql", metavar="URL", help="a scratch database, which gets a table plb_bench_events")
    options = parser.parse_args()
    WORK_FOLDER.mkdir(exist_ok=True)
    if not (log := WORK_FOLDER / f"events-{int(options.rows)}.parquet").exists():
        write_events(Shape(int(options.rows)), log)
    settings = json.loads(write_dataset_file(USERS, log).read_text())
    with tempfile.TemporaryDirectory(dir=WORK_FOLDER) as folder:

        def query(source: object) -> tuple[float, float, float]:
            (dataset := Path(folder, "dataset.yaml")).write_text(json.dumps(settings | {"source": source}))
            words = [Path(sys.executable).with_name("plb"), "query", dataset, USERS.sql, "--memory", options.memory]
            return best([*map(str, [*words, "--epsilon", EPSILON, "--delta", DELTA])], options.repeats)

        print(
            "| Source | Library alone | `plb` on Parquet | `plb` | Over their sum | The same, in CPU time | Peak MB |"
        )
        print("|---|---|---|---|---|---|---|")
        for name, (source, code) in write_sources(log, Path(folder), options.postgresql).items():
            bare, parquet, ours = best([sys.executable, "-c", code], options.repeats), query(str(log)), query(source)
            ratios = " | ".join(f"{ours[i] / (bare[i] + parquet[i]):.2f}" for i in (0, 1))
            print(
                f"| {name} | {bare[0]:.1f} | {parquet[0]:.1f} | {ours[0]:.1f} | {ratios} | {ours[2]:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
