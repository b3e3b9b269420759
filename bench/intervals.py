"""How often each aggregate's 95% interval holds the exact answer, on the RAND panel."""

import argparse
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np

from plb_engine.dataset.loading import load_dataset
from plb_engine.dataset.sources import open_source
from plb_engine.execution.loading import load
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.uncharged import uncharged_context
from plb_engine.noise.source import NoiseSource
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.plan import plan_job

FOLDER = Path(__file__).parents[1] / "data" / "health"
VISITS, SPENDING = "clamp(doctor_visits, 0, 20)", "clamp(medical_spending, 0, 2000)"
DECILES = [tenths / 10 for tenths in range(1, 10)]
AGGREGATES = [
    "COUNT(*)",
    "COUNT_IF(doctor_visits > 5)",
    "COUNT(DISTINCT person)",
    f"COUNT(DISTINCT floor({SPENDING}))",
    f"SUM({SPENDING})",
    f"AVG({SPENDING})",
    f"SUM({SPENDING}) / SUM({VISITS})",
    f"STDDEV({VISITS})",
    f"VAR_POP({SPENDING})",
    f"COVAR_SAMP({SPENDING}, {VISITS})",
    f"CORR({SPENDING}, {VISITS})",
    f"REGR_SLOPE({SPENDING}, {VISITS})",
    f"REGR_INTERCEPT({SPENDING}, {VISITS})",
    f"MEDIAN({SPENDING})",
    f"MEDIAN({VISITS})",
    f"QUANTILE_CONT({SPENDING}, 0.9)",
    f"QUANTILE_CONT(age, {DECILES})",
    f"MAX({SPENDING})",
]


def measure(spec, sql: str, truth: np.ndarray, epsilon: float, runs: int) -> str:
    plan = plan_job(spec, [QueryBatch.compile(spec, {"q": sql})], epsilon, 1e-6)
    sources = {name: open_source(table) for name, table in spec.tables.items()}
    with load(plan.reading(sources), lambda *_: None) as data:
        tables = [
            plan.run(uncharged_context(data, plan.cost, Draws(NoiseSource())))["q"].table.head(len(truth))
            for _ in range(runs)
        ]
    value, low, high = np.moveaxis(np.array(tables, float).reshape(runs, *truth.shape, 3), -1, 0)
    low, high = np.nan_to_num(low, nan=-np.inf), np.nan_to_num(high, nan=np.inf)
    held = np.mean((low <= truth) & (truth <= high))
    return f"{held:.0%} | {np.nanmedian(np.abs(value / truth - 1)):.1%} | {np.median((high - low) / truth / 2):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epsilon", type=float, default=1)
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--by", default="plan", help="a category, or nothing for one cell")
    arguments = parser.parse_args()
    declared = load_dataset(FOLDER / "dataset.yaml")
    automatic = replace(declared, tables={"health": replace(declared.main, max_rows=None)})
    duckdb.read_csv(FOLDER / "rand_hie.csv").create_view("health")
    duckdb.sql("CREATE MACRO clamp(x, low, high) AS least(greatest(x, low), high)")
    grouping = f" GROUP BY {arguments.by} ORDER BY {arguments.by}" * bool(arguments.by)
    print(
        "| Aggregate | Held, `max_rows: 5` | Median error | Half-width | Held, automatic | Median error | Half-width |"
    )
    print("|---" * 7 + "|")
    for aggregate in AGGREGATES:
        sql = f"SELECT {aggregate} AS x FROM health{grouping}"
        truth = np.array(duckdb.sql(sql).fetchall(), float)
        figures = [measure(spec, sql, truth, arguments.epsilon, arguments.runs) for spec in (declared, automatic)]
        print(f"| `{aggregate}` | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
