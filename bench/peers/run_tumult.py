"""Tumult Analytics on a local Spark that listens on loopback only. Needs Java 17."""

import os
import sys
from itertools import product

import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from tmlt import analytics as tumult
from workloads import (
    AMOUNT_BOUNDS,
    DELTA,
    EPSILON,
    GROUPS_PER_PERSON,
    KEYS,
    MEDIAN,
    MONTHS,
    RHO,
    ROWS_PER_GROUP,
    SITES,
    Workload,
    driver_arguments,
)

LOOPBACK = "127.0.0.1"


def start_spark() -> SparkSession:
    os.environ["SPARK_LOCAL_IP"] = LOOPBACK
    os.environ["PYSPARK_PYTHON"] = sys.executable
    return (
        SparkSession.builder.master("local[*]")
        .config("spark.driver.bindAddress", LOOPBACK)
        .config("spark.driver.host", LOOPBACK)
        .config("spark.ui.enabled", False)
        .config("spark.driver.memory", "8g")
        .config("spark.sql.execution.arrow.pyspark.enabled", True)
        .config("spark.sql.shuffle.partitions", 2 * os.cpu_count())  # The default of 200 suits a cluster.
        .getOrCreate()
    )


def open_session(events: DataFrame, workload: Workload, budget: tumult.PrivacyBudget) -> tumult.Session:
    change = tumult.AddRowsWithID("user_id") if workload.per_person else tumult.AddOneRow()
    return tumult.Session.from_dataframe(budget, "events", events, protected_change=change)


def bounded_people(key: str, rows: int) -> tumult.QueryBuilder:
    query = tumult.QueryBuilder("events").enforce(tumult.MaxGroupsPerID(key, GROUPS_PER_PERSON))
    return query.enforce(tumult.MaxRowsPerGroupPerID(key, rows))


def people_by_product(events: DataFrame) -> pd.DataFrame:
    tumult.Config().features.auto_partition_selection.enable()
    budget = tumult.ApproxDPBudget(EPSILON, DELTA)  # Choosing keys is not offered under zCDP.
    query = bounded_people("product", 1).groupby(["product"]).count(name="users")
    return open_session(events.select("user_id", "product"), KEYS, budget).evaluate(query, budget).toPandas()


def medians(events: DataFrame) -> pd.DataFrame:
    budget = tumult.PureDPBudget(EPSILON)
    groups = tumult.QueryBuilder("events").groupby(tumult.KeySet.from_dict({"site": SITES}))
    query = groups.median("amount", *AMOUNT_BOUNDS, name="median")
    return open_session(events.select("site", "amount"), MEDIAN, budget).evaluate(query, budget).toPandas()


def totals(events: DataFrame, workload: Workload) -> pd.DataFrame:
    # Limits on people take a single grouping column, so the two keys are joined into one.
    cells = pd.DataFrame(product(SITES, MONTHS), columns=["site", "month"])
    cells["cell"] = cells["site"] + "/" + cells["month"].astype(str)
    events = events.selectExpr("user_id", "amount", "concat(site, '/', month) AS cell")
    if workload.per_person:
        query, budget, amount = bounded_people("cell", ROWS_PER_GROUP), tumult.RhoZCDPBudget, RHO
    else:
        query, budget, amount = tumult.QueryBuilder("events"), tumult.PureDPBudget, EPSILON
    session = open_session(events, workload, budget(amount))
    groups = query.groupby(tumult.KeySet.from_dict({"cell": cells["cell"].tolist()}))
    for aggregate in (groups.count(name="n"), groups.sum("amount", *AMOUNT_BOUNDS, name="total")):
        cells = cells.merge(session.evaluate(aggregate, budget(amount / 2)).toPandas(), on="cell")
    return cells.drop(columns="cell").assign(mean=(cells["total"] / cells["n"].clip(lower=1)).clip(*AMOUNT_BOUNDS))


def answer(events: DataFrame, workload: Workload) -> pd.DataFrame:
    if workload is KEYS:
        return people_by_product(events)
    return medians(events) if workload is MEDIAN else totals(events, workload)


def main() -> None:
    workload, source, out = driver_arguments()
    answer(start_spark().read.parquet(source), workload).to_parquet(out)


if __name__ == "__main__":
    main()
