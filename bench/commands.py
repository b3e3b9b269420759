"""Time each command but `query`, and its Python twin, beside DuckDB doing the same totals without privacy."""

import argparse
import itertools
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from environments import WORK_FOLDER
from events import count
from measure import measure
from sweep import COLUMNS, PLB, USERS, best_seconds, by_person, source

from evaluation import TARGETS, predictions

FLOOR = "import sys, duckdb; [duckdb.sql(sql).write_parquet('out.parquet') for sql in sys.argv[1:]]"
LIFETIME = {"epsilon": 100, "delta": 1e-4}
POLICY = {"schema_version": "release-policy/v1", "id": "bench", "enabled": True, "require_privacy_audit": False}
QUERIES = [USERS, by_person("by age", "COUNT(*), AVG(amount)", "COUNT(*) t0, SUM(amount) t1", keys="age")]
CLOSED = ("site", "month", "age", "amount")
RESAMPLES = 100


@dataclass(frozen=True)
class Case:
    name: str
    command: str
    twin: str
    floor: tuple[str, ...]


def on(table: str, *queries: str) -> tuple[str, ...]:
    return tuple(f"WITH events AS ({table}) {sql}" for sql in queries)


def synthesis(mechanism: str, rows: int) -> Case:
    """The floor counts every pair of columns with each person weighed, and writes as many rows."""
    weighed = """SELECT site, month, age, floor(least(amount, 200) / 10) amount, least(1, 24 / n) weight
        FROM events JOIN (SELECT user_id, COUNT(*) n FROM events GROUP BY 1) USING (user_id)"""
    pairs = ", ".join(f"({a}, {b})" for a, b in itertools.combinations(CLOSED, 2))
    marginals = f"SELECT {', '.join(CLOSED)}, SUM(weight) FROM ({weighed}) GROUP BY GROUPING SETS ({pairs})"
    options = f"mechanism='{mechanism}', rows={rows}, out='out.parquet'"
    return Case(
        f"synth, {mechanism}",
        f"synth ../closed.yaml --epsilon 1 --delta 1e-6 --mechanism {mechanism} --rows {rows} --out out.parquet",
        f"Dataset.from_yaml('../closed.yaml').synthesize(1, 1e-6, {options})",
        on("FROM '../events.parquet'", marginals, f"SELECT {', '.join(CLOSED)} FROM events"),
    )


def scores(column: str) -> str:
    """What a classifier's metrics follow from: rows by class and score, for each person first."""
    each = f"SELECT person, site, target, round({column}, 3) score, COUNT(*) n FROM events GROUP BY ALL"
    return f"SELECT site, target, score, SUM(n) FROM ({each}) GROUP BY ALL"


def row_cases(rows: int) -> list[Case]:
    events, model = "FROM '../events.parquet'", "FROM '../a.parquet'"
    pair = "SELECT a.*, b.prediction other FROM '../a.parquet' a JOIN '../b.parquet' b USING (sample_id)"
    ranks = "SELECT target, SUM(r) FROM (SELECT target, RANK() OVER (ORDER BY {}) r FROM events) GROUP BY 1"
    paths, both = "'../a.parquet', '../b.parquet'", "compare ../a.parquet ../b.parquet"
    counts = "COUNT(DISTINCT user_id), COUNT(COLUMNS(*)), COUNT_IF(amount > 200), COUNT_IF(age > 95 OR month > 12)"
    return [
        Case(
            "run, two queries and a policy",
            "run ../job.yaml --out .",
            "Job.from_yaml('../job.yaml').run('.')",
            on(events, *(each.floor for each in QUERIES)),
        ),
        synthesis("mst", rows),
        synthesis("aim", rows),
        Case(
            "run, exact evaluation",
            "run ../exact.yaml --out .",
            "run_evaluation('../exact.yaml', out='.')",
            on(model, ranks.format("prediction"), ranks.format("site, prediction"), scores("prediction")),
        ),
        Case(
            "run, private evaluation",
            "run ../private.yaml --out .",
            "run_evaluation('../private.yaml', out='.')",
            on(model, scores("prediction")),
        ),
        Case(
            f"compare, exact, {RESAMPLES} resamples",
            f"{both} --unit person --resamples {RESAMPLES} --permutations 0",
            f"compare({paths}, unit='person', resamples={RESAMPLES}, permutations=0)",
            on(pair, ranks.format("prediction"), ranks.format("other")),
        ),
        Case(
            "compare, private",
            f"{both} --dataset ../scored.yaml --epsilon 1",
            f"compare({paths}, dataset='../scored.yaml', epsilon=1)",
            on(pair, scores("prediction"), scores("other")),
        ),
        Case(
            "check",
            "check ../events.yaml",
            "Dataset.from_yaml('../events.yaml').check()",
            on(events, f"SELECT {counts} FROM events"),
        ),
        Case(
            "init",
            "init ../events.parquet --unit user_id",
            "draft_dataset('../events.parquet', 'user_id')",
            on(events, "FROM (DESCRIBE events)"),
        ),
    ]


def write_inputs(folder: Path, rows: int) -> None:
    (folder / "events.parquet").symlink_to(source("plain", rows))
    person = np.random.default_rng(1).integers(max(rows // 10, 1), size=rows)
    for name, skill in (("a", 1.0), ("b", 0.9)):
        predictions("classification", person, skill).write_parquet(folder / f"{name}.parquet")
    events = {"name": "events", "source": "events.parquet", "unit": "user_id", "budget": LIFETIME}
    scored = {"target": TARGETS["classification"], "site": {"values": [0, 1, 2, 3]}}
    table = {"path": "a.parquet", "target_column": "target", "prediction_column": "prediction"}
    table |= {"slice_columns": ["site"]}
    mode = {"mode": "dp", "dataset": "scored.yaml", "epsilon": 1}
    queries = {f"q{position}": each.sql for position, each in enumerate(QUERIES)}
    documents = {
        "events": events | {"columns": COLUMNS},
        "closed": events | {"columns": {name: COLUMNS[name] for name in CLOSED}},
        "scored": events | {"source": "a.parquet", "unit": "person", "columns": scored},
        "job": {"dataset": "events.yaml", "budget": {"epsilon": 1}, "queries": queries, "release": POLICY},
        "exact": {"task": "predictions", "input": table | {"unit_column": "person"}},
        "private": {"task": "predictions", "input": table, "privacy": mode},
    }
    for name, document in documents.items():
        (folder / f"{name}.yaml").write_text(json.dumps(document))


def time_case(case: Case, folder: Path) -> str:
    twin = [sys.executable, "-c", f"import plb_engine; plb_engine.{case.twin}"]
    commands = [[PLB, *case.command.split()], twin, [sys.executable, "-c", FLOOR, *case.floor]]
    commands = [[word.replace("../", f"{folder}/") for word in each] for each in commands]
    command, library, floor = best_seconds(commands, 1)
    return f"{command:.2f} / {library:.2f} / {floor:.2f} | {command / floor:.1f}"


def time_rowless(folder: Path) -> str:
    """The commands that read no row, after one run in the same folder."""
    commands = {
        "run": "job.yaml --out .",
        "plan": "job.yaml",
        "release-check": "job_receipt.json --policy job.yaml",
        "verify": "job_receipt.shareable.json",
        "ledger show": "events.yaml",
    }
    _, *times = (
        f"`plb {name}` {measure([PLB, *name.split(), *rest.split()], folder, folder / 'log', 600).seconds:.2f} s"
        for name, rest in commands.items()
    )
    return f"Commands that read no row: {', '.join(times)}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=count, nargs="+", default=[1_000, 1_000_000, 10_000_000])
    parser.add_argument("--only", nargs="+", default=[""], help="run the cases whose names hold one of these")
    arguments = parser.parse_args()
    WORK_FOLDER.mkdir(exist_ok=True)
    figures: dict[str, list[str]] = {}
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory(dir=WORK_FOLDER) as name:
            write_inputs(Path(name), rows)
            for case in row_cases(rows):
                if any(part in case.name for part in arguments.only):
                    figures.setdefault(case.name, []).append(time_case(case, Path(name)))
            if rows == arguments.rows[0]:
                rowless = time_rowless(Path(name))
    print("Seconds for the command / the library / DuckDB.\n")
    print("| Command | " + " | ".join(f"{rows:,} rows | Ratio" for rows in arguments.rows) + " |")
    print("|---" * (1 + 2 * len(arguments.rows)) + "|")
    print(*(f"| {name} | {' | '.join(cells)} |" for name, cells in figures.items()), "", rowless, sep="\n")


if __name__ == "__main__":
    main()
