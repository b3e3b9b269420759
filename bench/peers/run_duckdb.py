"""The floor: the exact answer on clamped amounts, with no privacy. It is also the truth that errors are taken from."""

import duckdb
from workloads import AMOUNT_BOUNDS, USERS, driver_arguments

# Whatever bounds people must first total each person's rows, so the floor does too. KEYS does so through DISTINCT.
PER_PERSON_FIRST = """
    SELECT site, month, SUM(n)::BIGINT AS n, SUM(total) AS total, SUM(total) / SUM(n) AS mean
    FROM (SELECT user_id, site, month, COUNT(*) AS n, SUM(amount) AS total FROM events GROUP BY ALL)
    GROUP BY ALL
"""


def main() -> None:
    workload, source, out = driver_arguments()
    low, high = AMOUNT_BOUNDS
    clamped = f"* REPLACE (LEAST(GREATEST(amount, {low}), {high}) AS amount)"
    duckdb.read_parquet(source).project(clamped).create_view("events")
    duckdb.sql(PER_PERSON_FIRST if workload is USERS else workload.sql).write_parquet(out)


if __name__ == "__main__":
    main()
