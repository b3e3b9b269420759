"""PipelineDP on its local backend: Laplace noise for rows, Gaussian noise for people."""

from collections.abc import Iterator
from itertools import product
from operator import itemgetter

import pipeline_dp as dp
import pyarrow as pa
import pyarrow.parquet as pq
from workloads import (
    AMOUNT_BOUNDS,
    DELTA,
    EPSILON,
    GROUPS_PER_PERSON,
    KEYS,
    MEDIAN,
    MONTHS,
    ROWS_PER_GROUP,
    SITES,
    USERS,
    Workload,
    driver_arguments,
)

FIELDS = {"n": "count", "total": "sum", "mean": "mean", "users": "privacy_id_count", "median": "percentile_50"}


def records(source: str, workload: Workload) -> Iterator[tuple]:
    """Each row as (person, amount, keys)."""
    for batch in pq.ParquetFile(source).iter_batches(columns=["user_id", "amount", *workload.keys]):
        columns = batch.to_pydict()
        keys = zip(*(columns[key] for key in workload.keys), strict=True)
        yield from zip(columns["user_id"], columns["amount"], keys, strict=True)


def parameters(workload: Workload) -> dp.AggregateParams:
    if workload is KEYS:
        # The count that selects a key is also the one released, so it is paid for once.
        measures = {"metrics": [dp.Metrics.PRIVACY_ID_COUNT], "post_aggregation_thresholding": True}
    else:
        totals = [dp.Metrics.COUNT, dp.Metrics.SUM, dp.Metrics.MEAN]
        metrics = [dp.Metrics.PERCENTILE(50)] if workload is MEDIAN else totals
        measures = {"metrics": metrics, "min_value": AMOUNT_BOUNDS[0], "max_value": AMOUNT_BOUNDS[1]}
    return dp.AggregateParams(
        noise_kind=dp.NoiseKind.GAUSSIAN if workload.per_person else dp.NoiseKind.LAPLACE,
        contribution_bounds_already_enforced=not workload.per_person,
        max_partitions_contributed=GROUPS_PER_PERSON if workload.per_person else 1,
        max_contributions_per_partition=ROWS_PER_GROUP if workload is USERS else 1,
        **measures,
    )


def public_keys(workload: Workload) -> list[tuple] | None:
    if workload is KEYS:
        return None
    return list(product(SITES) if workload is MEDIAN else product(SITES, MONTHS))


def main() -> None:
    workload, source, out = driver_arguments()
    # The PLD accountant is tighter for Gaussian noise, but cannot account for a threshold.
    accountant = (dp.PLDBudgetAccountant if workload is USERS else dp.NaiveBudgetAccountant)(EPSILON, DELTA)
    extractors = dp.DataExtractors(
        privacy_id_extractor=itemgetter(0) if workload.per_person else None,
        value_extractor=itemgetter(1),
        partition_extractor=itemgetter(2),
    )
    engine = dp.DPEngine(accountant, dp.LocalBackend())
    cells = engine.aggregate(records(source, workload), parameters(workload), extractors, public_keys(workload))
    accountant.compute_budgets()
    rows = [(*keys, *(getattr(cell, FIELDS[name]) for name in workload.aggregates)) for keys, cell in cells]
    names = [*workload.keys, *workload.aggregates]
    pq.write_table(pa.table({name: [row[place] for row in rows] for place, name in enumerate(names)}), out)


if __name__ == "__main__":
    main()
