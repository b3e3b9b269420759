"""The automatic bound on people against the best fixed bound in hindsight, on small and odd tables.

The hindsight error is calculated from the true data, with the whole budget for one count and the better noise family.
"""

import argparse
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
import polars as pl

from plb_engine.accounting.gaussian import largest_mu_squared
from plb_engine.dataset.loading import build_dataset
from plb_engine.dataset.sources import unreadable_column
from plb_engine.execution.partition import Partition
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.uncharged import uncharged_context
from plb_engine.noise.source import NoiseSource
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.plan import plan_job
from plb_sql.facts import UNIT

EPSILON, DELTA = Fraction(1), Fraction(1, 10**6)
Activity = Callable[[np.random.Generator, int], np.ndarray]
ACTIVITIES: dict[str, Activity] = {
    "lognormal": lambda rng, n: rng.poisson(6 * rng.lognormal(0, 1, n)),
    "one row each": lambda rng, n: np.ones(n, int),
    "up to five": lambda rng, n: rng.choice([1, 2, 3, 4, 5], n, p=[0.05, 0.05, 0.6, 0.05, 0.25]),
    "geometric": lambda rng, n: rng.geometric(0.25, n),
    "pareto": lambda rng, n: (rng.pareto(2.0, n) * 4 + 1).astype(int),
    "two kinds": lambda rng, n: rng.poisson(np.where(rng.random(n) < 0.05, 100, 3)),
    "one giant": lambda rng, n: np.append(rng.poisson(6 * rng.lognormal(0, 1, n)), 200_000),
}


class OnePartition:
    def __init__(self, rows: pl.DataFrame) -> None:
        self.partition = Partition({"t": rows.with_columns(pl.lit(False).alias(unreadable_column("cell")))})

    def total(self, task, *args):
        return task(self.partition, *args)


def make_rows(activity: Activity, people: int, cells: int, habit: str) -> pl.DataFrame:
    """People `roam` over the cells, `stay` in one, or `cluster`: heavy people keep to a tenth of the cells."""
    rng = np.random.default_rng(people + cells)
    counts = activity(rng, people)
    person = np.repeat(np.arange(len(counts)), counts)
    weights = np.arange(1, cells + 1) ** -0.7
    cell = rng.choice(cells, len(person), p=weights / weights.sum())
    if habit == "stay":
        cell = cell[(np.cumsum(counts) - counts)[person]]
    if habit == "cluster":
        cell = np.where(counts[person] > np.quantile(counts, 0.95), rng.integers(0, cells, len(cell)) // 10 * 10, cell)
    return pl.DataFrame({UNIT: person, "cell": cell})


def hindsight_error(rows: pl.DataFrame, cells: int) -> float:
    pairs = rows.group_by(UNIT, "cell").len()
    person, cell, count = (column.to_numpy().astype(int) for column in pairs)
    errors = []
    for norm, multiplier in ((1, math.sqrt(2) / EPSILON), (2, largest_mu_squared(EPSILON, DELTA) ** -0.5)):
        length = (np.bincount(person, count**norm) ** (1 / norm))[person]
        for bound in np.geomspace(1, length.max(), 60):
            lost = np.bincount(cell, count * np.maximum(1 - bound / length, 0), cells)
            errors.append(math.sqrt(np.mean(lost**2) + (multiplier * bound) ** 2))
    return min(errors)


def automatic_error(rows: pl.DataFrame, cells: int, runs: int) -> tuple[float, float]:
    """The root mean squared error, and the share of intervals that hold the truth."""
    columns = {"cell": {"type": "int", "bounds": [0, max(cells - 1, 1)]}}
    settings = {"name": "t", "source": "t.csv", "unit": "id", "budget": {"epsilon": 1}, "columns": columns}
    spec = build_dataset(settings)
    sql = "SELECT COUNT(*) AS n FROM t" + " GROUP BY cell" * (cells > 1)
    plan, data = plan_job(spec, [QueryBatch.compile(spec, {"q": sql})], EPSILON, DELTA), OnePartition(rows)
    truth = np.bincount(rows["cell"], minlength=cells)
    tables = [
        plan.run(uncharged_context(data, plan.cost, Draws(NoiseSource())))["q"].table.to_numpy()[:cells].T
        for _ in range(runs)
    ]
    value, low, high = np.stack(tables, axis=1)
    return math.sqrt(np.mean((value - truth) ** 2.0)), float(np.mean((low <= truth) & (truth <= high)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, nargs="+", default=[3_000, 50_000])
    parser.add_argument("--runs", type=int, default=30)
    arguments = parser.parse_args()
    groupings = [(1, "roam"), (12, "roam"), (12, "stay"), (600, "roam"), (600, "stay"), (600, "cluster")]
    print("Error against hindsight (intervals that hold the truth)\n")
    print("| People | Rows a person | " + " | ".join(f"{cells} {habit}" for cells, habit in groupings) + " |")
    print("|---" * (2 + len(groupings)) + "|")
    for people in arguments.people:
        for name, activity in ACTIVITIES.items():
            figures = []
            for cells, habit in groupings:
                rows = make_rows(activity, people, cells, habit)
                error, coverage = automatic_error(rows, cells, arguments.runs * (4 if cells == 1 else 1))
                figures.append(f"{error / hindsight_error(rows, cells):.2f} ({coverage:.0%})")
            print(f"| {people:,} | {name} | " + " | ".join(figures) + " |", flush=True)


if __name__ == "__main__":
    main()
