"""Time `plb synth` as a whole process, and score its rows against the real table.

    python bench/synthesis.py adult.yaml data/health/dataset.yaml --mechanisms aim mst

Each run has a throwaway ledger. The score is the mean total variation distance over all 1-, 2- and 3-way marginals,
with numbers cut into ten equal bins between their bounds. It is exact, so use public tables only.
A number in place of a file stands for a made-up table of so many columns, of which the first 20 are scored.
"""

import argparse
import itertools
import json
import resource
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

BINS, SCORED_COLUMNS = 10, 20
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
    real, synthetic = real[:SCORED_COLUMNS], synthetic[:SCORED_COLUMNS]
    sizes = [int(max(a.max(), b.max())) + 1 for a, b in zip(real, synthetic, strict=True)]
    means = []
    for degree in (1, 2, 3):
        cliques = list(itertools.combinations(range(len(sizes)), degree))
        pairs = zip(count_marginals(real, sizes, cliques), count_marginals(synthetic, sizes, cliques), strict=True)
        means.append(statistics.mean(np.abs(a / a.sum() - b / b.sum()).sum() / 2 for a, b in pairs))
    return means


def tree_of_columns(columns: int, rows: int = 20_000) -> list[np.ndarray]:
    """Each column has six labels, and copies an earlier one in 60% of the rows."""
    rng = np.random.default_rng(0)
    codes = [rng.integers(6, size=rows)]
    for at in range(1, columns):
        codes.append(np.where(rng.random(rows) < 0.6, codes[rng.integers(at)], rng.integers(6, size=rows)))
    return codes


def of_labels(name: str, codes: list[np.ndarray], folder: Path) -> Path:
    """A dataset file in which these codes are categories."""
    frame = pl.DataFrame({f"c{at}": each for at, each in enumerate(codes)})
    frame.write_parquet(folder / "rows.parquet")
    columns = {each.name: {"values": each.unique().sort().to_list()} for each in frame}
    settings = {"name": name, "source": "rows.parquet", "unit": "row", "budget": {"epsilon": 1e7, "delta": 0.1}}
    (folder / "labels.yaml").write_text(json.dumps({**settings, "columns": columns}))
    return folder / "labels.yaml"


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(dataset: Path, real: list[np.ndarray], mechanism: str, budget: list[str]) -> list[float]:
    """CPU seconds, peak MiB, and the three distances."""
    table = load_dataset(dataset).main
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [str(Path(sys.executable).with_name("plb")), "synth", str(dataset.absolute()), *budget]
        before = cpu_seconds()
        usage = measure(
            [*command, "--mechanism", mechanism, "--out", "out.csv"], folder, folder / "log", TIMEOUT_SECONDS
        )
        synthetic = coded(TableSpec(table.name, ("out.csv",), table.columns, table.unit, folder=folder))
    return [cpu_seconds() - before, usage.peak_bytes / 2**20, *distances(real, synthetic)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="+", type=Path, help="dataset files")
    parser.add_argument("--mechanisms", nargs="+", default=["aim", "mst", "independent"])
    parser.add_argument("--epsilon", nargs="+", default=["1"])
    parser.add_argument("--discretised", action="store_true", help="cut numbers into the ten bins beforehand")
    parser.add_argument("--delta", default="1e-6")
    parser.add_argument("--runs", type=int, default=3, help="each figure is the median of so many")
    options = parser.parse_args()
    print("| Table | Mechanism | Epsilon | CPU seconds | MiB | 1-way | 2-way | 3-way |\n" + "|---" * 8 + "|")
    for dataset in options.datasets:
        with tempfile.TemporaryDirectory() as folder:
            if dataset.name.isdigit():
                dataset = of_labels(f"{dataset} columns", tree_of_columns(int(dataset.name)), Path(folder))
            elif options.discretised:
                table = load_dataset(dataset).main
                dataset = of_labels(f"{table.name}, discretised", coded(table), Path(folder))
            table = load_dataset(dataset).main
            real = coded(table)
            for mechanism, epsilon in itertools.product(options.mechanisms, options.epsilon):
                budget = ["--epsilon", epsilon, "--delta", options.delta]
                runs = [run(dataset, real, mechanism, budget) for _ in range(options.runs)]
                seconds, memory, *errors = np.median(runs, axis=0)
                figures = [f"{seconds:.1f}", f"{memory:.0f}", *(f"{error:.3f}" for error in errors)]
                print("|", " | ".join([table.name, mechanism, epsilon, *figures]), "|", flush=True)


if __name__ == "__main__":
    main()
