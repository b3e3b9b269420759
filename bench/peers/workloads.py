"""The four workloads, shared by every driver. Peers import this in their own environments: standard library only."""

import sys
from dataclasses import dataclass

EPSILON = 1.0
DELTA = 1e-6
RHO = 0.024355  # The largest zCDP budget that implies (EPSILON, DELTA).
SITES = [f"site_{number:02}" for number in range(50)]
MONTHS = list(range(1, 13))
AMOUNT_BOUNDS = (0.0, 200.0)

# The peers need limits on each person. plb is given none.
GROUPS_PER_PERSON = 8
ROWS_PER_GROUP = 3


@dataclass(frozen=True)
class Workload:
    name: str
    per_person: bool
    keys: tuple[str, ...]
    aggregates: dict[str, str]  # Output column to SQL. The peers' drivers use the same column names.

    @property
    def sql(self) -> str:
        columns = [*self.keys, *(f"{sql} AS {name}" for name, sql in self.aggregates.items())]
        return f"SELECT {', '.join(columns)} FROM events GROUP BY {', '.join(self.keys)}"


_TOTALS = {"n": "COUNT(*)", "total": "SUM(amount)", "mean": "AVG(amount)"}
ROWS = Workload("ROWS", False, ("site", "month"), _TOTALS)
USERS = Workload("USERS", True, ("site", "month"), _TOTALS)
KEYS = Workload("KEYS", True, ("product",), {"users": "COUNT(DISTINCT user_id)"})
MEDIAN = Workload("MEDIAN", False, ("site",), {"median": "MEDIAN(amount)"})
WORKLOADS = {workload.name: workload for workload in (ROWS, USERS, KEYS, MEDIAN)}


def driver_arguments() -> tuple[Workload, str, str]:
    """Every driver is run as: DRIVER WORKLOAD SOURCE.parquet OUT.parquet."""
    name, source, out = sys.argv[1:]
    return WORKLOADS[name], source, out
