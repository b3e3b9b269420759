"""TPC-H on its raw tables, protecting customers: time beside DuckDB, and the error at epsilon 1e6 and 1.

Write the tables first, with `tpchgen-cli parquet -s 1 --output-dir FOLDER`.
"""

import argparse
import os
import re
import tempfile
import time
import warnings
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

import plb_engine as plb

QUERIES = dict(re.findall(r"-- Q(\d+)\n([^;]+);", Path(__file__).with_name("tpch_queries.sql").read_text()))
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


def dataset(folder: Path) -> plb.Dataset:
    via = {"column": "l_orderkey", "table": "orders", "key": "o_orderkey"}
    tables = {"orders": {"unit": "o_custkey", "columns": ORDERS}, "lineitem": {"via": via, "columns": LINES}}
    tables |= {name: {"public": True, "columns": columns} for name, columns in LOOKUPS.items()}
    return plb.Dataset(
        str(folder / "customer.parquet"),
        name="customer",
        unit="c_custkey",
        contribution={"max_rows": 1},
        budget={"epsilon": 1e9, "delta": 1e-2},
        columns=CUSTOMER,
        tables={name: {"source": str(folder / f"{name}.parquet"), **table} for name, table in tables.items()},
    )


def errors(result: plb.Result, truth: pl.DataFrame) -> np.ndarray:
    """Relative errors in DuckDB's rows that the result has too."""
    table = result.table.select(pl.exclude("^.*_(low|high)$"))
    truth = truth.rename(dict(zip(truth.columns, table.columns, strict=True)))
    keys = result.details["keys"]
    exact = truth.cast({key: table[key].dtype for key in keys})
    both = exact.join(table, on=keys) if keys else exact.join(table, how="cross")
    ratios = (pl.col(f"{name}_right") / pl.col(name).cast(pl.Float64) for name in table.columns if name not in keys)
    return np.abs(both.select(ratios).to_numpy() - 1)


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("queries", nargs="*", default=list(QUERIES))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    data, slowdowns = dataset(arguments.folder), []
    for path in arguments.folder.glob("*.parquet"):
        duckdb.read_parquet(str(path)).create_view(path.stem)
    print("| Query | DuckDB, CPU s | Ours | Ratio | Rows matched | Worst error at 1e6 | Median error at 1 |")
    print("|---" * 7 + "|")
    for name in arguments.queries:
        sql = QUERIES[name]
        truth, theirs = timed(lambda sql=sql: duckdb.sql(sql).pl())
        try:
            sharp = errors(data.query(sql, 1e6, 1e-6), truth)
        except plb.InputError as refusal:
            print(f"| Q{name} | {theirs:.2f} | refused: {refusal.reason} |")
            continue
        result, ours = timed(lambda sql=sql: data.query(sql, 1, 1e-6))
        slowdowns.append(ours / theirs)
        worst, usual = np.nanmax(sharp, initial=0), np.nanmedian(errors(result, truth))
        figures = f"{len(sharp)} of {truth.height} | {worst:.3%} | {usual:.2%}"
        print(f"| Q{name} | {theirs:.2f} | {ours:.2f} | {ours / theirs:.1f} | {figures} |", flush=True)
    print(f"\nThe median ratio is {np.median(slowdowns):.1f}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["PLB_HOME"] = home
        main()
