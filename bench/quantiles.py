"""How often quantiles' 95% intervals hold, and their median half-width over the 95th percentile of the error."""

import argparse
import itertools
from pathlib import Path

import numpy as np
import polars as pl

from plb_engine import Dataset
from plb_engine.dataset.sources import open_source
from plb_engine.execution.loading import load
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.uncharged import uncharged_context
from plb_engine.noise.source import NoiseSource
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.plan import plan_job

PANEL = Path(__file__).parents[1] / "data" / "health" / "rand_hie.csv"
QUANTILES = {"median": [0.5], "0.95": [0.95], "deciles": [tenths / 10 for tenths in range(1, 10)]}
SIZES = {
    "row": lambda random, people: np.ones(people, int),
    "limited": lambda random, people: random.integers(1, 6, people),
    "automatic": lambda random, people: np.ceil(random.lognormal(1, 1, people)).astype(int),
}
VALUES = {
    "normal": lambda random, sizes: random.normal(500, 100, len(sizes)),
    "skewed": lambda random, sizes: random.lognormal(3, 1, len(sizes)),
    "tied": lambda random, sizes: random.geometric(0.15, len(sizes)) * 1.0,
    "by weight": lambda random, sizes: random.normal(300, 50, len(sizes)) + 80 * np.log(sizes),
}


def generated(unit: str, shape: str, people: int) -> pl.DataFrame:
    random = np.random.default_rng(people)
    sizes = SIZES[unit](random, people)
    values = VALUES[shape](random, np.repeat(sizes, sizes)).clip(0, 1000)
    return pl.DataFrame({"id": np.repeat(np.arange(people), sizes), "x": values})


def measure(rows: pl.DataFrame, unit: str, shares: list[float], epsilon: float, runs: int) -> str:
    """The coverage, the half-width over the error, and that error. Each is the median over the quantiles."""
    spec = Dataset(
        rows,
        name="t",
        unit="row" if unit == "row" else "id",
        budget={"epsilon": 100, "delta": 1e-3},
        columns={"x": {"type": "float", "bounds": [0, 1000]}},
        **({"contribution": {"max_rows": 5}} if unit == "limited" else {}),
    ).spec
    plan = plan_job(spec, [QueryBatch.compile(spec, {"q": f"SELECT QUANTILE_CONT(x, {shares}) FROM t"})], epsilon, 1e-6)
    with load(plan.reading({"t": open_source(spec.main)}), lambda *_: None) as data:
        answers = [plan.run(uncharged_context(data, plan.cost, Draws(NoiseSource())))["q"] for _ in range(runs)]
    value, low, high = np.array([each.table.row(0) for each in answers]).reshape(runs, -1, 3).T
    truth = np.quantile(rows["x"], shares)[:, None]
    error, width = np.quantile(np.abs(value - truth), 0.95, axis=1), np.median(high - low, axis=1) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where(width <= 0.001, 0, width / error)  # One step of the grid is no width.
    return f"{np.mean((low <= truth) & (truth <= high)):.0%}, {np.median(ratio):.1f}x of {np.median(error):.2g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--units", nargs="+", default=list(SIZES))
    parser.add_argument("--shapes", nargs="+", default=[*VALUES, "panel"])
    parser.add_argument("--sizes", nargs="+", default=["300:1", "3000:0.3", "3000:3", "50000:1"], help="people:epsilon")
    arguments = parser.parse_args()
    panel = pl.read_csv(PANEL).select(id="person", x=pl.col("medical_spending").clip(0, 1000))
    print(f"| Unit | Values | People | Epsilon | {' | '.join(QUANTILES)} |\n" + "|---" * 7 + "|")
    for unit, shape, size in itertools.product(arguments.units, arguments.shapes, arguments.sizes):
        people, epsilon = int(size.split(":")[0]), float(size.split(":")[1])
        if shape == "panel":
            rows = panel.filter(pl.col("id").is_in(panel["id"].unique().sort().shuffle(0).head(people).implode()))
        else:
            rows = generated(unit, shape, people)
        figures = " | ".join(measure(rows, unit, shares, epsilon, arguments.runs) for shares in QUANTILES.values())
        print(f"| {unit} | {shape} | {rows['id'].n_unique():,} | {epsilon:g} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
