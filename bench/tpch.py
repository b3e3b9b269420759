"""TPC-H on its raw tables, protecting customers: time beside DuckDB, and the error at epsilon 1e6 and 1.

Write the tables with `tpchgen-cli parquet -s 1 --output-dir TABLES`. The queries belong to the Transaction Processing
Performance Council and are not shipped: put each in a file named by its number, as `1.sql` or `q01.sql`.
"""

import argparse
import json
import os
import re
import sys
import tempfile
import warnings
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
from environments import WORK_FOLDER
from sweep import FLOOR, best_seconds, query_command

import plb_engine as plb

NUMBERS = (1, 4, 5, 6, 7, 8, 9, 12, 13, 14, 17, 19, 21, 22)
"""The others name customers or orders, read public tables alone, or are decided by single rows."""
INT, TEXT, FLOAT = {"type": "int"}, {"type": "text"}, {"type": "float"}
DAY = {"type": "date", "bounds": ["1992-01-01", "1998-12-31"]}


def number(low: float, high: float) -> dict:
    return {"type": "float", "bounds": [low, high]}


def among(values: str) -> dict:
    return {"values": values.split(",")}


CUSTOMER = {"c_nationkey": {"type": "int", "bounds": [0, 24]}, "c_phone": TEXT, "c_acctbal": number(-1000, 10_000)}
ORDERS = {
    "o_orderkey": INT,
    "o_orderdate": DAY,
    "o_orderstatus": among("F,O,P"),
    "o_orderpriority": among("1-URGENT,2-HIGH,3-MEDIUM,4-NOT SPECIFIED,5-LOW"),
    "o_comment": TEXT,
}
LINES = {
    **dict.fromkeys(("l_orderkey", "l_partkey", "l_suppkey"), INT),
    **dict.fromkeys(("l_shipdate", "l_commitdate", "l_receiptdate"), DAY),
    "l_quantity": number(1, 50),
    "l_extendedprice": number(0, 105_000),
    "l_discount": number(0, 0.1),
    "l_tax": number(0, 0.08),
    "l_returnflag": among("A,N,R"),
    "l_linestatus": among("F,O"),
    "l_shipmode": among("AIR,AIR REG,FOB,MAIL,RAIL,REG AIR,SHIP,TRUCK"),
    "l_shipinstruct": among("COLLECT COD,DELIVER IN PERSON,NONE,TAKE BACK RETURN"),
}
LOOKUPS = {
    "part": {"p_partkey": INT, "p_size": INT, **dict.fromkeys(("p_name", "p_brand", "p_type", "p_container"), TEXT)},
    "supplier": {"s_suppkey": INT, "s_nationkey": INT, "s_name": TEXT},
    "partsupp": {"ps_partkey": INT, "ps_suppkey": INT, "ps_supplycost": FLOAT},
    "nation": {"n_nationkey": INT, "n_regionkey": INT, "n_name": TEXT},
    "region": {"r_regionkey": INT, "r_name": TEXT},
}


def dataset_file(folder: Path) -> str:
    via = {"column": "l_orderkey", "table": "orders", "key": "o_orderkey"}
    tables = {"orders": {"unit": "o_custkey", "columns": ORDERS}, "lineitem": {"via": via, "columns": LINES}}
    tables |= {name: {"public": True, "columns": columns} for name, columns in LOOKUPS.items()}
    settings = {
        "name": "customer",
        "source": str(folder / "customer.parquet"),
        "unit": "c_custkey",
        "contribution": {"max_rows": 1},
        "budget": {"epsilon": 1e9, "delta": 1e-2},
        "columns": CUSTOMER,
        "tables": {name: {"source": str(folder / f"{name}.parquet"), **table} for name, table in tables.items()},
    }
    path = WORK_FOLDER / "tpch.yaml"
    path.write_text(json.dumps(settings))
    return str(path)


def errors(result: plb.Result, truth: pl.DataFrame) -> np.ndarray:
    """Relative errors in DuckDB's rows that the result has too. A missing value is wholly wrong."""
    table = result.table.select(pl.exclude("^.*_(low|high)$"))
    truth = truth.rename(dict(zip(truth.columns, table.columns, strict=True)))
    keys = result.details["keys"]
    exact = truth.cast({key: table[key].dtype for key in keys})
    both = exact.join(table, on=keys) if keys else exact.join(table, how="cross")
    ratios = (pl.col(f"{name}_right") / pl.col(name).cast(pl.Float64) for name in table.columns if name not in keys)
    return np.abs(both.select(ratios).fill_null(0).to_numpy() - 1)


def accuracy(data: plb.Dataset, sql: str, views: str) -> str:
    truth = duckdb.connect().execute(views).sql(sql).pl()
    sharp, noisy = (errors(data.query(sql, epsilon, 1e-6), truth) for epsilon in (1e6, 1))
    usual = f"{np.median(noisy):.2%}" if noisy.size else "no row in common"
    return f"{len(sharp)} of {truth.height} | {sharp.max(initial=0):.3%} | {usual}"


def timed(command: list[str]) -> tuple[float, float]:
    """Its seconds, and its CPU seconds."""
    start = os.times()
    (seconds,), end = best_seconds([command], 1), os.times()
    return seconds, end.children_user + end.children_system - start.children_user - start.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("queries", type=Path)
    parser.add_argument("--only", type=int, nargs="+", default=NUMBERS)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    WORK_FOLDER.mkdir(exist_ok=True)
    folder, ratios = arguments.tables.resolve(), []
    dataset = dataset_file(folder)
    files = {int(re.sub(r"\D", "", path.stem) or 0): path for path in arguments.queries.glob("*.sql")}
    print("| Query | Seconds | Ratio | CPU seconds | Ratio | Rows in common | Worst error at 1e6 | Median error at 1 |")
    print("|---" * 8 + "|")
    for number in arguments.only:
        sql = files[number].read_text()
        used = (path for path in folder.glob("*.parquet") if re.search(rf"\b{path.stem}\b", sql, re.IGNORECASE))
        views = "; ".join(f"CREATE VIEW {path.stem} AS FROM '{path}'" for path in used)
        commands = [query_command(dataset, sql), [sys.executable, "-c", FLOOR, views, sql]]
        ours, theirs = np.min([list(map(timed, commands)) for _ in range(arguments.repeats)], axis=0)
        ratios.append(ours / theirs)
        times = " | ".join(f"{a:.2f} / {b:.2f} | {a / b:.1f}" for a, b in zip(ours, theirs, strict=True))
        figures = accuracy(plb.Dataset.from_yaml(dataset), sql, views)
        print(f"| Q{number} | {times} | {figures} |", flush=True)
    print("\nThe median ratio is {:.1f} in time, and {:.1f} in CPU time.".format(*np.median(ratios, axis=0)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["PLB_HOME"] = home
        main()
