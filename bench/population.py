"""How often intervals for the population hold its value, over fresh samples of its people."""

import argparse
from functools import cache
from itertools import product
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

from plb_engine.dataset.loading import build_dataset
from plb_engine.dataset.sources import open_source
from plb_engine.execution.loading import load
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.uncharged import uncharged_context
from plb_engine.noise.source import NoiseSource
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.plan import plan_job

POOL, NOISELESS = 200_000, 10**6
COLUMNS = {
    "x": {"type": "float", "bounds": [0, 100]},
    "w": {"type": "float", "bounds": [0, 10]},
    "arm": {"values": [0, 1]},
    "flip": {"values": [0, 1]},
}
TABLES = {
    "one row each": {"contribution": {"max_rows": 1}},
    "many rows, limit declared": {"contribution": {"max_rows": 8}},
    "many rows, long tail": {},
    "RAND panel": {},
}


def difference(aggregate: str, arm: str = "arm") -> str:
    return f"SELECT {aggregate} FILTER (WHERE {arm} = 1) - {aggregate} FILTER (WHERE {arm} = 0) FROM t"


TOTALS = {"count": "SELECT COUNT(*) FROM t WHERE x > 10", "sum": "SELECT SUM(x) FROM t"}
VALUES = {
    "mean": "SELECT AVG(x) FROM t",
    "rare rate": "SELECT AVG(CASE WHEN x > 60 THEN 1 ELSE 0 END) FROM t",
    "ratio of sums": "SELECT SUM(x) / SUM(w) FROM t",
    "weighted mean": "SELECT SUM(w * x) / SUM(w) FROM t",
    "mean of people's means": "SELECT AVG(m) FROM (SELECT id, AVG(x) AS m FROM t GROUP BY id)",
    "standard deviation": "SELECT STDDEV_POP(x) FROM t",
    "median": "SELECT MEDIAN(x) FROM t",
    "90th percentile": "SELECT QUANTILE_CONT(x, 0.9) FROM t",
}
COIN_TOSSES = {
    "means, by person": difference("AVG(x)"),
    "means, by row": difference("AVG(x)", "flip"),
    "counts, by person": difference("COUNT(*)"),
    "medians, by person": difference("MEDIAN(x)"),
    "medians, by row": difference("MEDIAN(x)", "flip"),
    "conversion, by person": "SELECT MAX(rate) FILTER (WHERE arm = 1) / MAX(rate) FILTER (WHERE arm = 0) - 1 FROM "
    "(SELECT arm, COUNT(DISTINCT id) FILTER (WHERE x > 10) / COUNT(DISTINCT id) AS rate FROM t GROUP BY arm)",
    "window, by row": "SELECT AVG(x) - LAG(AVG(x)) OVER (ORDER BY flip) FROM t GROUP BY flip QUALIFY flip = 1",
    "two subqueries, by row": "SELECT (SELECT AVG(x) FROM t WHERE flip = 1) - (SELECT AVG(x) FROM t WHERE flip = 0)",
}
QUERIES = TOTALS | VALUES | COIN_TOSSES


@cache
def population(table: str) -> pl.DataFrame:
    """People are numbered from 0. Values are skewed, and two thirds of the variance of their logs is the person's."""
    if table == "RAND panel":
        rows = pl.read_csv(Path(__file__).parents[1] / "data" / "health" / "rand_hie.csv", infer_schema_length=None)
        x, w = (pl.col("medical_spending") / 20).clip(0, 100), pl.col("doctor_visits").clip(0, 10).cast(pl.Float64)
        return rows.select(id=pl.col("person").rank("dense").cast(pl.Int64) - 1, x=x, w=w)
    random = np.random.default_rng(0)
    counts = {
        "one row each": np.ones(POOL, int),
        "many rows, limit declared": random.integers(1, 9, POOL),
        "many rows, long tail": random.poisson(3 * random.lognormal(0, 0.8, POOL)) + 1,
    }[table]
    ids = np.repeat(np.arange(POOL), counts)
    logs = 2 + 0.1 * np.log(counts)[ids] + random.normal(0, 0.8, POOL)[ids] + random.normal(0, 0.57, len(ids))
    return pl.DataFrame({"id": ids, "x": np.exp(logs).clip(0, 100), "w": random.gamma(3, 1, POOL).clip(0, 10)[ids]})


@cache
def truth(table: str, query: str, people: int) -> float:
    if query in COIN_TOSSES:
        return 0.0
    rows = population(table)
    [(value,)] = duckdb.from_arrow(rows.to_arrow()).query("t", QUERIES[query]).fetchall()
    return value * (people / rows["id"].n_unique() if query in TOTALS else 1)


def sample(table: str, people: int, random: np.random.Generator) -> pl.DataFrame:
    """About so many people, drawn with replacement; `arm` is a coin toss for each person, and `flip` for each row."""
    rows, size = population(table), random.poisson(people)
    drawn = pl.DataFrame({"id": random.integers(rows["id"].max() + 1, size=size), "arm": random.integers(2, size=size)})
    rows = drawn.with_row_index("new").join(rows, "id").with_columns(id="new").drop("new")
    return rows.with_columns(flip=random.integers(2, size=rows.height))


def intervals(table: str, rows: pl.DataFrame, sql: str, epsilons: list[float]) -> list[tuple[float, float]]:
    described = {"source": rows, "name": "t", "unit": "id", "columns": COLUMNS, "budget": {"epsilon": NOISELESS}}
    spec = build_dataset(described | TABLES[table])
    batch = QueryBatch.compile(spec, {"q": sql}, interval="population")
    plans = [plan_job(spec, [batch], epsilon, 0) for epsilon in epsilons]
    with load(plans[0].reading({"t": open_source(spec.main)}), lambda *_: None) as data:
        answers = [plan.run(uncharged_context(data, plan.cost, Draws(NoiseSource())))["q"] for plan in plans]
    ends = (answer.table.row(0)[-2:] for answer in answers)
    return [(-np.inf if low is None else low, np.inf if high is None else high) for low, high in ends]


def trials(arguments: argparse.Namespace) -> pl.DataFrame:
    found, random = [], np.random.default_rng()
    for table, people, _ in product(arguments.tables, arguments.people, range(arguments.runs)):
        for query in arguments.queries:
            rows, value = sample(table, people, random), truth(table, query, people)
            *noisy, exact = intervals(table, rows, QUERIES[query], [*arguments.epsilons, NOISELESS])
            for epsilon, (low, high) in zip([*arguments.epsilons, NOISELESS], [*noisy, exact], strict=True):
                case = {"table": table, "people": people, "query": query, "epsilon": float(epsilon)}
                found.append(case | {"held": low <= value <= high, "width": (high - low) / (exact[1] - exact[0])})
    return pl.DataFrame(found)


def show(found: pl.DataFrame, rows: str, columns: str, figure: pl.Expr) -> None:
    table = found.group_by(rows, columns, maintain_order=True).agg(figure).pivot(columns, index=rows)
    lines = [table.columns, ["---"] * table.width, *table.cast(pl.String).rows()]
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="samples for each table, size and query")
    parser.add_argument("--people", type=int, nargs="+", default=[300, 3_000, 50_000])
    parser.add_argument("--epsilons", type=float, nargs="+", default=[0.3, 1, 10])
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--queries", nargs="+", choices=QUERIES, default=list(QUERIES))
    arguments = parser.parse_args()
    found = trials(arguments).with_columns(pl.format("epsilon {}", "epsilon").str.strip_suffix(".0").alias("budget"))
    held = pl.format("{}%", (100 * pl.col("held").mean()).round(1))
    print("## Intervals that hold the population's value\n")
    for rows in ("people", "table"):
        show(found.filter(~pl.col("query").is_in(COIN_TOSSES)), rows, "budget", held)
    print("## Intervals of a coin toss's difference that hold zero\n")
    for rows in ("people", "table"):
        show(found.filter(pl.col("query").is_in(COIN_TOSSES)), rows, "budget", held)
    print("## Intervals that hold, by query\n")
    show(found, "query", "budget", held)
    most = max(arguments.people)
    print(f"## Median width over that with no noise, for {most:,} people at epsilon 1\n")
    show(found.filter(people=most, epsilon=1), "query", "table", pl.col("width").median().round(2))


if __name__ == "__main__":
    main()
