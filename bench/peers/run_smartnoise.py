"""SmartNoise SQL, on DuckDB in place of its much slower pandas reader. It has no median and no list of public keys."""

import duckdb
import pandas as pd
from snsql import Privacy
from snsql.sql.private_reader import PrivateReader
from snsql.sql.reader.base import SqlReader
from workloads import AMOUNT_BOUNDS, DELTA, EPSILON, GROUPS_PER_PERSON, KEYS, ROWS_PER_GROUP, Workload, driver_arguments


class DuckDBReader(SqlReader):
    def __init__(self) -> None:
        super().__init__("postgres")

    def execute(self, query: str, *_: object, accuracy: bool = False) -> list[tuple]:
        relation = duckdb.sql(query)
        return [tuple(relation.columns), *relation.fetchall()]


def private_query(sql: str, table: dict[str, object], noisy_columns: int) -> pd.DataFrame:
    # SmartNoise spends the stated budget on each noisy column, and half a delta more on the query.
    privacy = Privacy(epsilon=EPSILON / noisy_columns, delta=DELTA / (noisy_columns + 0.5))
    names, *rows = PrivateReader(DuckDBReader(), {"": {"": {"events": table}}}, privacy=privacy).execute(sql)
    return pd.DataFrame(rows, columns=names)


def people_by_product(events: duckdb.DuckDBPyRelation) -> pd.DataFrame:
    # max_ids limits rows, so a person's repeats of one product must not use it up.
    events.project("user_id, product").distinct().create_view("events")
    table = {
        "max_ids": GROUPS_PER_PERSON,
        "user_id": {"type": "int", "private_id": True},
        "product": {"type": "string"},
    }
    return private_query("SELECT product, COUNT(DISTINCT user_id) AS users FROM events GROUP BY product", table, 1)


def totals(events: duckdb.DuckDBPyRelation, workload: Workload) -> pd.DataFrame:
    # MONTH is a reserved word in its grammar.
    events.project("user_id, site, month AS month_number, amount").create_view("events")
    low, high = AMOUNT_BOUNDS
    # It cannot limit groups, so a person gets the same number of rows to place anywhere.
    unit = {"max_ids": GROUPS_PER_PERSON * ROWS_PER_GROUP} if workload.per_person else {"row_privacy": True}
    table = {
        **unit,
        "censor_dims": False,
        "user_id": {"type": "int", "private_id": workload.per_person},
        "site": {"type": "string"},
        "month_number": {"type": "int"},
        "amount": {"type": "float", "lower": low, "upper": high, "nullable": False},
    }
    sql = "SELECT site, month_number, COUNT(*) AS n, SUM(amount) AS total FROM events GROUP BY site, month_number"
    noisy = private_query(sql, table, 2).rename(columns={"month_number": "month"})
    return noisy.assign(mean=(noisy["total"] / noisy["n"].clip(lower=1)).clip(low, high))


def main() -> None:
    workload, source, out = driver_arguments()
    events = duckdb.read_parquet(source)
    (people_by_product(events) if workload is KEYS else totals(events, workload)).to_parquet(out)


if __name__ == "__main__":
    main()
