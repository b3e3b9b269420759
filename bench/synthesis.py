"""Time `plb synth` as a whole process, and score its rows against the real table.

    python bench/synthesis.py adult.yaml data/health/dataset.yaml --mechanisms aim mst

Each run has a throwaway ledger. The score is the mean total variation distance over all 1-, 2- and 3-way marginals,
with numbers cut into ten equal bins between their bounds. It is exact, so use public tables only.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measure import measure

from plb_engine.dataset.loading import load_dataset
from plb_engine.dataset.sources import open_source, scan
from plb_engine.dataset.spec import TableSpec
from plb_engine.execution.marginals import count_marginals

BINS = 10
TIMEOUT_SECONDS = 600


def coded(table: TableSpec) -> list[np.ndarray]:
    """Each declared column's cells, with 0 for NULL. Columns need `values` or `bounds`."""
    names = [name for name in table.columns if name != table.unit]
    frames = [each for shard in open_source(table).whole() for each in scan(shard, names, integer_units=False)]
    codes = []
    for column in pl.concat(frames).select(names).collect():
        cells, bounds = column.to_physical().cast(pl.Float64), table.columns[column.name].facts.bounds
        if bounds:
            low, high = pl.Series(bounds).to_physical()
            cells = ((cells - low) * BINS / (high - low or 1)).floor().clip(0, BINS - 1)
        codes.append((cells + 1).fill_null(0).cast(pl.Int32).to_numpy())
    return codes


def distances(real: list[np.ndarray], synthetic: list[np.ndarray]) -> list[float]:
    sizes = [int(max(a.max(), b.max())) + 1 for a, b in zip(real, synthetic, strict=True)]
    means = []
    for degree in (1, 2, 3):
        cliques = list(itertools.combinations(range(len(sizes)), degree))
        pairs = zip(count_marginals(real, sizes, cliques), count_marginals(synthetic, sizes, cliques), strict=True)
        means.append(statistics.mean(np.abs(a / a.sum() - b / b.sum()).sum() / 2 for a, b in pairs))
    return means


def run(dataset: Path, real: list[np.ndarray], mechanism: str, budget: list[str]) -> list[float]:
    """Seconds, peak MiB, and the three distances."""
    table = load_dataset(dataset).main
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [str(Path(sys.executable).with_name("plb")), "synth", str(dataset.absolute()), *budget]
        usage = measure(
            [*command, "--mechanism", mechanism, "--out", "out.csv"], folder, folder / "log", TIMEOUT_SECONDS
        )
        synthetic = coded(TableSpec(table.name, ("out.csv",), table.columns, table.unit, folder=folder))
    return [usage.seconds, usage.peak_bytes / 2**20, *distances(real, synthetic)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="+", type=Path, help="dataset files")
    parser.add_argument("--mechanisms", nargs="+", default=["aim", "mst", "independent"])
    parser.add_argument("--epsilon", default="1")
    parser.add_argument("--delta", default="1e-6")
    parser.add_argument("--runs", type=int, default=3, help="each figure is the median of so many")
    options = parser.parse_args()
    budget = ["--epsilon", options.epsilon, "--delta", options.delta]
    print("| Table | Mechanism | Seconds | MiB | 1-way | 2-way | 3-way |\n|---|---|---|---|---|---|---|")
    for dataset in options.datasets:
        table = load_dataset(dataset).main
        real = coded(table)
        for mechanism in options.mechanisms:
            runs = [run(dataset, real, mechanism, budget) for _ in range(options.runs)]
            seconds, memory, *errors = np.median(runs, axis=0)
            figures = " | ".join(f"{error:.3f}" for error in errors)
            print(f"| {table.name} | {mechanism} | {seconds:.1f} | {memory:.0f} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
