"""OpenDP, through its Polars API: Laplace noise for rows, Gaussian noise for people."""

import secrets

import opendp.prelude as dp
import polars as pl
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

RHO_AT_HALF_DELTA = 0.022936  # Implies (EPSILON, DELTA / 2). The threshold on keys takes the other half.
LONGEST_GROUP = 10**7  # OpenDP sums only under a public limit on a group's rows.


def open_query(events: pl.LazyFrame, person: str | None, loss: object) -> dp.polars.LazyFrameQuery:
    unit = dp.unit_of(contributions=1, identifier=person)
    margin = dp.polars.Margin(max_length=LONGEST_GROUP)
    return dp.Context.compositor(events, unit, loss, split_evenly_over=1, margins=[margin]).query()


def bounded_people(events: pl.LazyFrame, workload: Workload) -> dp.polars.LazyFrameQuery:
    keys = list(workload.keys)
    if workload is KEYS:
        loss, rows = dp.loss_of(rho=RHO_AT_HALF_DELTA, delta=DELTA / 2), 1
    else:
        loss, rows = dp.loss_of(rho=RHO), ROWS_PER_GROUP
    # Version 0.16.0 cannot sample groups, so a salted hash ranks them. It also keeps one group fewer than it is told.
    ranked = events.with_columns(rank=pl.struct("user_id", *keys).hash(secrets.randbits(63)))
    query = open_query(ranked, "user_id", loss).truncate_per_group(rows, by=keys)
    return query.truncate_num_groups(GROUPS_PER_PERSON + 1, by=["rank", *keys], keep="first")


def answer(events: pl.LazyFrame, workload: Workload) -> pl.DataFrame:
    if workload.per_person:
        query = bounded_people(events, workload)
    else:
        query = open_query(events, None, dp.loss_of(epsilon=EPSILON))
    groups = query.group_by(list(workload.keys))
    if workload is KEYS:
        return groups.agg(dp.len(signed=True).alias("users")).release().collect()
    low, high = AMOUNT_BOUNDS
    sites = pl.DataFrame({"site": SITES})
    if workload is MEDIAN:
        tenths = [step / 10 for step in range(int(low * 10), int(high * 10) + 1)]
        return groups.agg(pl.col("amount").dp.median(tenths).alias("median")).with_keys(sites).release().collect()
    cells = sites.join(pl.Series("month", MONTHS, pl.Int32).to_frame(), how="cross")
    # A sum of floats gets far more noise than one of whole cents, and dp.mean would pay for both totals again.
    cents = (pl.col("amount") * 100 + 0.5).cast(int).dp.sum((int(low * 100), int(high * 100)))
    noisy = groups.agg(dp.len(signed=True).alias("n"), cents.alias("total")).with_keys(cells).release().collect()
    total = pl.col("total") / 100
    return noisy.with_columns(total, mean=(total / pl.col("n").clip(1)).clip(low, high))


def main() -> None:
    workload, source, out = driver_arguments()
    dp.enable_features("contrib")
    answer(pl.scan_parquet(source), workload).write_parquet(out)


if __name__ == "__main__":
    main()
