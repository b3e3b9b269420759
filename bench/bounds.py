"""How often intervals hold the exact answer in the three largest cells, and how wide they are, with automatic bounds.

A case is promised 90% if its tail is smooth and it has 3,000 people or more, or if 50 / epsilon people are at least
half as heavy as the heaviest. In the others, the result's sentence on people beyond the bound must be true.
Where heavy people gather in cells of their own, those cells are the ones judged.
"""

import argparse
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import duckdb
import numpy as np
import panels
import polars as pl

from plb_engine.dataset.loading import build_dataset
from plb_engine.dataset.sources import open_source
from plb_engine.execution.loading import load
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.uncharged import uncharged_context
from plb_engine.noise.source import NoiseSource
from plb_engine.queries.batch import QueryBatch
from plb_engine.queries.unit_total import unit_total
from plb_engine.runs.plan import plan_job

AGGREGATES = {"count": "COUNT(*)", "sum": "SUM(x)", "mean": "AVG(x)", "variance": "VAR_POP(x)", "median": "MEDIAN(x)"}
GROUPINGS = [(1, False), (4, False), (12, True), (100, False), (100, True)]


@dataclass(frozen=True)
class Case:
    table: str
    rows: pl.DataFrame
    epsilon: float
    aggregate: str
    is_gated: bool

    def measure(self, runs: int) -> dict[str, object]:
        cells, sizes = self.rows["cell"].max() + 1, self.rows["id"].value_counts()["count"].to_numpy()
        columns = {
            "cell": {"type": "int", "bounds": [0, max(cells - 1, 1)]},
            "x": {"type": "float", "bounds": [0, 100]},
        }
        spec = build_dataset(
            {"name": "t", "source": self.rows, "unit": "id", "budget": {"epsilon": 9}, "columns": columns}
        )
        sql = f"SELECT {AGGREGATES[self.aggregate]} AS y FROM t" + " GROUP BY cell ORDER BY cell" * (cells > 1)
        parts = [QueryBatch.compile(spec, {"q": sql}, counts_units=self.is_gated)]
        parts += [unit_total(spec, parts, period=None)] * self.is_gated
        plan = plan_job(spec, parts, self.epsilon, 1e-6)
        size = "COUNT(*) / COUNT(DISTINCT id)" if self.table == panels.GATHERED else "COUNT(*)"
        exact = f"SELECT cell, {AGGREGATES[self.aggregate]} FROM t GROUP BY cell ORDER BY {size} DESC LIMIT 3"
        largest, truth = np.array(duckdb.connect().register("t", self.rows).sql(exact).fetchall(), float).T
        with load(plan.reading({"t": open_source(spec.main)}), lambda *_: None) as data:
            answers = [plan.run(uncharged_context(data, plan.cost, Draws(NoiseSource())))["q"] for _ in range(runs)]
        value, low, high = np.array([each.table[largest.astype(int)].to_numpy() for each in answers], float).T
        low, high, truth = np.nan_to_num(low, nan=-np.inf), np.nan_to_num(high, nan=np.inf), truth[:, None]
        error = np.quantile(np.abs(value - truth), 0.95)
        is_smooth = self.table in panels.SMOOTH and len(sizes) >= 3000
        return {
            "table": self.table,
            "people": len(sizes),
            "cells": cells,
            "epsilon": self.epsilon,
            "aggregate": self.aggregate,
            "gated": self.is_gated,
            "promised": bool(is_smooth or np.sum(sizes >= sizes.max() / 2) >= 50 / self.epsilon),
            "held": np.mean((low <= truth) & (truth <= high)),
            "width": np.median(high - low) / 2 / error if error else math.nan,
            "error": error / np.abs(truth).mean(),
            "sentence": np.mean([self._is_true(each.details["bounding"][0]) for each in answers]),
        }

    def _is_true(self, bounding: dict) -> float:
        """For a count: whether no more people than it says have more rows in some cell than the bound."""
        if self.aggregate != "count":
            return math.nan
        beyond = self.rows.group_by("id", "cell").len().filter(pl.col("len") > bounding["bound"])["id"].n_unique()
        return beyond <= bounding["people_beyond"]


def cases(arguments: argparse.Namespace) -> Iterator[Case]:
    """Every table, size, budget and aggregate. Groupings and gates take turns, as all pairings would take hours."""
    rng = np.random.default_rng(arguments.seed)
    for name, epsilon, aggregate in itertools.product(arguments.tables, arguments.epsilons, arguments.aggregates):
        if name in panels.PANELS:
            yield Case(name, panels.real(name), epsilon, aggregate, bool(rng.integers(2)))
            continue
        for people in arguments.people:
            (cells, stay), is_gated = GROUPINGS[rng.integers(len(GROUPINGS))], bool(rng.integers(2))
            few = min(math.ceil(50 / epsilon), people // 2)
            if name == panels.GATHERED:
                few, cells = min(10 * few, people // 2), max(people // 25, 12)
            yield Case(name, panels.generated(name, people, few, cells, stay=stay), epsilon, aggregate, is_gated)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=[*panels.SHAPES, *panels.installed()])
    parser.add_argument("--people", type=int, nargs="+", default=[300, 3_000, 50_000])
    parser.add_argument("--epsilons", type=float, nargs="+", default=[0.3, 1, 3])
    parser.add_argument("--aggregates", nargs="+", default=list(AGGREGATES), choices=AGGREGATES)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0, help="of which groupings and gates are tried")
    parser.add_argument("--csv", help="a file for the figures of each case")
    arguments = parser.parse_args()
    results = pl.DataFrame(case.measure(arguments.runs) for case in cases(arguments)).fill_nan(None)
    if arguments.csv:
        results.write_csv(arguments.csv)
    is_promised = pl.col("promised")
    figures = {
        "promised cases": is_promised.sum(),
        "held": pl.col("held").filter(is_promised).mean(),
        "half-width / error": pl.col("width").median(),
        "error": pl.col("error").median(),
        "other cases": (~is_promised).sum(),
        "held in those": pl.col("held").filter(~is_promised).mean(),
        "sentence true": pl.col("sentence").mean(),
    }
    with pl.Config(tbl_formatting="MARKDOWN", tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200, float_precision=3):
        pl.Config.set_tbl_hide_column_data_types().set_tbl_hide_dataframe_shape()
        for key in ("table", "aggregate", "epsilon", "gated"):
            print(results.group_by(key, maintain_order=True).agg(**figures), end="\n\n")


if __name__ == "__main__":
    main()
