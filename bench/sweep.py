"""Time many queries on many shapes of data, each beside DuckDB doing the same totals without privacy."""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
from environments import WORK_FOLDER
from events import Shape, count, write_events
from measure import measure
from peers.workloads import SITES

PLB = str(Path(sys.executable).with_name("plb"))
COLUMNS = {
    "site": {"values": SITES},
    "month": {"type": "int", "bounds": [1, 12]},
    "age": {"type": "int", "bounds": [18, 95]},
    "product": {"type": "text"},
    "amount": {"type": "float", "bounds": [0, 200]},
}
LIBRARY = (
    "import sys, plb_engine; plb_engine.Dataset.from_yaml(sys.argv[1]).query(sys.argv[2], 1, 1e-6, out='out.parquet')"
)
FLOOR = "import sys, duckdb; duckdb.sql(sys.argv[1]); duckdb.sql(sys.argv[2]).write_parquet('out.parquet')"


@dataclass(frozen=True)
class Case:
    name: str
    sql: str
    floor: str
    data: str = "plain"
    unit: str = "user_id"


def by_person(name: str, outputs: str, totals: str, keys: str = "site, month", outer: str = "") -> Case:
    """The floor takes `totals` for each person first, as any person-level engine must."""
    inner = f"SELECT user_id, {keys}, {totals} FROM events GROUP BY ALL"
    sums = "SUM(COLUMNS('^t'))"
    names = ", ".join(key.rpartition(" AS ")[2] for key in keys.split(", "))
    return Case(
        name,
        f"SELECT {keys}, {outputs} FROM events GROUP BY {outer or names}",
        f"SELECT {names}, {sums} FROM ({inner}) GROUP BY {outer or names}",
    )


def same(name: str, sql: str, unit: str = "user_id") -> Case:
    return Case(name, sql, sql, unit=unit)


USERS = by_person("count, sum, mean", "COUNT(*), SUM(amount), AVG(amount)", "COUNT(*) t0, SUM(amount) t1")
SECOND_MOMENTS = "COUNT(*) t0, SUM(amount) t1, SUM(amount * amount) t2"
PER_PERSON = "SELECT user_id, COUNT(*) n, AVG(amount) mean FROM events GROUP BY user_id"
CASES = [
    USERS,
    *(replace(USERS, name=f"the same, {data}", data=data) for data in ("text ids", "uuid ids", "csv", "200 columns")),
    *(
        replace(USERS, name=f"the same, {data}", data=data)
        for data in ("1000 files", "one row each", "giants", "sorted")
    ),
    Case("filtered", *(sql.replace("FROM events", "FROM events WHERE age > 80") for sql in (USERS.sql, USERS.floor))),
    Case("one cell", "SELECT COUNT(*) FROM events", f"SELECT SUM(n) FROM ({PER_PERSON})"),
    by_person("people", "COUNT(DISTINCT user_id)", "MIN(1) t0"),
    by_person("variance", "VAR_SAMP(amount)", SECOND_MOMENTS),
    by_person(
        "correlation", "CORR(amount, age)", f"{SECOND_MOMENTS}, SUM(age) t3, SUM(age * age) t4, SUM(age * amount) t5"
    ),
    by_person("margins", "COUNT(*), SUM(amount)", "COUNT(*) t0, SUM(amount) t1", outer="CUBE (site, month)"),
    by_person("a million cells", "COUNT(*)", "COUNT(*) t0", keys="site, month, age, floor(amount / 10) AS band"),
    by_person("open keys", "COUNT(*)", "COUNT(*) t0", keys="product"),
    Case(
        "quantiles",
        "SELECT site, QUANTILE_CONT(amount, [0.25, 0.5, 0.75]) FROM events GROUP BY site",
        "SELECT site, QUANTILE_CONT(amount, [0.25, 0.5, 0.75]), MAX(n) FROM events "
        "JOIN (SELECT user_id, COUNT(*) n FROM events GROUP BY 1) USING (user_id) GROUP BY site",
    ),
    Case(
        "distinct values",
        "SELECT site, COUNT(DISTINCT product) FROM events GROUP BY site",
        "SELECT site, COUNT(DISTINCT product) FROM (SELECT DISTINCT user_id, site, product FROM events) GROUP BY site",
    ),
    same("subquery", f"SELECT LEAST(n, 20) k, AVG(mean) FROM ({PER_PERSON}) GROUP BY 1"),
    same("join", f"SELECT site, AVG(amount - mean) FROM events JOIN ({PER_PERSON}) USING (user_id) GROUP BY site"),
    same("rows: count, sum, mean", USERS.sql, "row"),
    replace(same("rows: the same, csv", USERS.sql, "row"), data="csv"),
    same("rows: correlation", "SELECT site, CORR(amount, age) FROM events GROUP BY ALL", "row"),
    same("rows: median", "SELECT site, MEDIAN(amount) FROM events GROUP BY ALL", "row"),
    same("rows: open keys", "SELECT product, COUNT(*) FROM events GROUP BY ALL", "row"),
    same(
        "rows: a million cells", "SELECT site, month, age, floor(amount / 10), COUNT(*) FROM events GROUP BY ALL", "row"
    ),
]
SHAPES = {"text ids": {"ids": "text"}, "uuid ids": {"ids": "uuid"}, "one row each": {"one_row_each": True}}
SHAPES |= {"giants": {"giants": 3}, "sorted": {"sort": True}}


def source(data: str, rows: int) -> str:
    """The file or glob for a shape of data, made on first use."""
    path = WORK_FOLDER / f"sweep-{rows}-{data.replace(' ', '-')}.{'csv' if data == 'csv' else 'parquet'}"
    if not path.exists():
        if data == "200 columns":
            filler = {f"filler_{i}": pl.col("age") + i for i in range(194)}
            pl.scan_parquet(source("plain", rows)).with_columns(**filler).sink_parquet(path)
        elif data == "1000 files":
            path.mkdir()
            for i, part in enumerate(pl.read_parquet(source("plain", rows)).iter_slices(max(rows // 1000, 1))):
                part.write_parquet(path / f"{i}.parquet")
        else:
            write_events(Shape(rows, **SHAPES.get(data, {})), path)
    return str(path / "*.parquet" if path.is_dir() else path)


def dataset_file(case: Case, rows: int) -> str:
    settings = {"name": "events", "source": source(case.data, rows), "unit": case.unit, "columns": COLUMNS}
    path = WORK_FOLDER / "sweep.yaml"
    path.write_text(json.dumps({**settings, "budget": {"epsilon": 100, "delta": 1e-4}}))
    return str(path)


def best_seconds(commands: list[list[str]], repeats: int) -> list[float]:
    """The commands take turns, each in an empty folder."""
    seconds = [[] for _ in commands]
    for _ in range(repeats):
        for own, command in zip(seconds, commands, strict=True):
            with tempfile.TemporaryDirectory(dir=WORK_FOLDER) as folder:
                own.append(measure(command, Path(folder), WORK_FOLDER / "sweep.log", 600).seconds)
    return [min(own) for own in seconds]


def query_command(dataset: str, sql: str) -> list[str]:
    return [PLB, "query", dataset, sql, "--epsilon", "1", "--delta", "1e-6", "--out", "out.parquet"]


def time_case(case: Case, rows: int, repeats: int) -> str:
    dataset, view = dataset_file(case, rows), f"CREATE VIEW events AS FROM '{source(case.data, rows)}'"
    library, floor = [sys.executable, "-c", LIBRARY, dataset, case.sql], [sys.executable, "-c", FLOOR, view, case.floor]
    command, library, floor = best_seconds([query_command(dataset, case.sql), library, floor], repeats)
    return f"{command:.2f} / {library:.2f} / {floor:.2f} | {command / floor:.1f}"


def time_job(rows: int, repeats: int) -> str:
    """Ten queries with different groupings, together and apart."""
    groupings = ["site", "month", "age", "site, month", "site, age", "month, age", "age // 10", "amount > 50"]
    groupings += ["site, amount > 50", "month, age // 10"]
    queries = {
        f"q{i}": f"SELECT {by}, COUNT(*) n, AVG(amount) m FROM events GROUP BY ALL" for i, by in enumerate(groupings)
    }
    dataset, job = dataset_file(USERS, rows), WORK_FOLDER / "sweep-job.yaml"
    job.write_text(json.dumps({"dataset": dataset, "budget": {"epsilon": 1}, "queries": queries}))
    commands = [[PLB, "run", str(job), "--out", "."], *(query_command(dataset, sql) for sql in queries.values())]
    together, *apart = best_seconds(commands, repeats)
    return f"A job of ten queries on {rows:,} rows takes {together:.1f} s, and the ten apart take {sum(apart):.1f} s."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=count, nargs="+", default=[1_000, 1_000_000, 10_000_000])
    parser.add_argument("--only", nargs="+", default=[""], help="run the cases whose names hold one of these")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    WORK_FOLDER.mkdir(exist_ok=True)
    (imports,) = best_seconds([[sys.executable, "-c", "import polars, duckdb"]], 5)
    print(f"Seconds for `plb query` / the library / DuckDB. Importing Polars and DuckDB takes {imports:.2f} s.\n")
    print("| Query | " + " | ".join(f"{rows:,} rows | Ratio" for rows in arguments.rows) + " |")
    print("|---" * (1 + 2 * len(arguments.rows)) + "|")
    for case in CASES:
        if any(part in case.name for part in arguments.only):
            figures = [time_case(case, rows, arguments.repeats) for rows in arguments.rows]
            print(f"| {case.name} | {' | '.join(figures)} |", flush=True)
    if any(part in "job" for part in arguments.only):
        print(f"\n{time_job(max(arguments.rows), arguments.repeats)}")


if __name__ == "__main__":
    main()
