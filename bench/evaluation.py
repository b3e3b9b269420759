"""Model evaluation: the bootstrap's speed, the memory of a large run, and the error and coverage of private metrics.

python bench/evaluation.py speed | memory | private [--rows N] [--runs N]
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from measure import measure

from plb_engine.evaluation.running import run_evaluation

TASKS = ("classification", "regression", "multiclass")
RESAMPLES, LOOP_RESAMPLES = 1000, 10
TARGETS = {
    "classification": {"values": [0, 1]},
    "regression": {"type": "float", "bounds": [0, 100]},
    "multiclass": {"values": [0, 1, 2]},
}


def predictions(task, person, skill=1.0):
    random, rows = np.random.default_rng(0), len(person)
    if task == "regression":
        target = random.normal(50, 12, rows).clip(0, 100)
        columns = {"prediction": target + random.normal(0, 6 / skill, rows)}
    elif task == "classification":
        target = (random.random(rows) < 0.2).astype(np.int8)
        columns = {"prediction": 1 / (1 + np.exp(2 - random.normal(1.4 * target * skill, 1, rows)))}
    else:
        target = random.integers(3, size=rows)
        odds = np.exp(random.normal(np.eye(3)[target].T * skill, 1))
        columns = {f"p{label}": column for label, column in enumerate(odds / odds.sum(axis=0))}
    site = random.integers(4, size=rows, dtype=np.int8)
    return pl.DataFrame({"sample_id": np.arange(rows), "person": person, "site": site, "target": target, **columns})


def config(folder, task, source, given=None, **sections):
    several = {"prediction_columns": ["p0", "p1", "p2"], "class_labels": [0, 1, 2]}
    columns = several if task == "multiclass" else {"prediction_column": "prediction"}
    table = {"path": source, "target_column": "target", **columns, **(given or {})}
    (folder / "config.yaml").write_text(json.dumps({"task": "predictions", "input": table, **sections}))
    return folder / "config.yaml"


def loop_seconds(task, path):
    """A pandas and scikit-learn loop, timed over a few resamples and scaled to all of them."""
    import pandas as pd
    from sklearn import metrics as sk

    frame = pd.read_parquet(path).drop(columns=["sample_id", "person", "site"])
    started = time.perf_counter()
    for _ in range(LOOP_RESAMPLES):
        rows = frame.sample(frac=1, replace=True)
        target, score = rows["target"], rows.drop(columns="target").squeeze().to_numpy()
        if task == "regression":
            sk.mean_absolute_error(target, score), sk.root_mean_squared_error(target, score), sk.r2_score(target, score)
        elif task == "classification":
            sk.accuracy_score(target, score >= 0.5), sk.f1_score(target, score >= 0.5), sk.roc_auc_score(target, score)
        else:
            guess = score.argmax(axis=1)
            sk.accuracy_score(target, guess), [sk.f1_score(target, guess, average=a) for a in ("macro", "weighted")]
            sk.log_loss(target, score), sk.roc_auc_score(target, score, multi_class="ovr")
    return (time.perf_counter() - started) * RESAMPLES / LOOP_RESAMPLES


def speed(folder, options):
    for task in options.tasks:
        predictions(task, np.arange(options.rows or 10**6)).write_parquet(folder / "rows.parquet")
        path = config(folder, task, "rows.parquet", uncertainty={"enabled": True})
        whole, started = run_command(path).seconds, time.perf_counter()
        run_evaluation(path)
        call, loop = time.perf_counter() - started, loop_seconds(task, folder / "rows.parquet")
        ours = f"plb run {whole:.1f} s ({loop / whole:.0f}x), library call {call:.1f} s ({loop / call:.0f}x)"
        print(f"{task}: loop {loop:.0f} s, {ours}", flush=True)


def run_command(path):
    return measure(
        [str(Path(sys.executable).with_name("plb")), "run", str(path)], path.parent, path.parent / "log", 600
    )


def memory(folder, options):
    for task in options.tasks:
        predictions(task, np.arange(options.rows or 10**7)).write_csv(folder / "rows.csv", float_precision=6)
        given, uncertainty = {"slice_columns": ["site"]}, {"enabled": True, "resamples": 100}
        usage = run_command(config(folder, task, "rows.csv", given, uncertainty=uncertainty))
        print(f"{task}: {usage.peak_bytes / 1e9:.2f} GB, {usage.seconds:.0f} s", flush=True)


def private(folder, options):
    """People with one row each, and people with many, on whom the model does worse the more rows they have."""
    people = options.rows or 50_000
    counts = np.ceil(np.random.default_rng(1).lognormal(0.7, 1, people)).astype(int)
    for task in options.tasks:
        for name, rows_each in (("one row each", np.ones(people, int)), ("many rows each", counts)):
            person = np.repeat(np.arange(people), rows_each)
            predictions(task, person, rows_each[person] ** -0.1).write_parquet(folder / "rows.parquet")
            columns = {"target": TARGETS[task], "site": {"values": [0, 1, 2, 3]}}
            dataset = {"name": "bench", "source": "rows.parquet", "unit": "person", "columns": columns}
            (folder / "dataset.yaml").write_text(json.dumps(dataset | {"budget": {"epsilon": 1e5, "delta": 0.1}}))
            print(f"{task}, {name}\n{private_errors(folder, task, options)}", flush=True)


def private_errors(folder, task, options):
    def cells(**sections):
        path = config(folder, task, "rows.parquet", {"slice_columns": ["site"] * options.slices}, **sections)
        whole = run_evaluation(path, fresh=True).receipt["shareable"]["evaluation"]
        return [("overall", whole), *(("slices", cell) for cell in whole["slices"].get("site", {}).values())]

    exact, mode = cells(), {"mode": "dp", "dataset": "dataset.yaml", "epsilon": 1, "delta": 1e-6}
    runs = pl.DataFrame(
        {"of": kind, "metric": metric, "exact": truth["metrics"][metric], **interval}
        for _ in range(options.runs)
        for (kind, truth), (_, cell) in zip(exact, cells(privacy=mode), strict=False)
        for metric, interval in cell["uncertainty"]["metrics"].items()
    )
    with pl.Config(tbl_rows=20, float_precision=4, tbl_hide_dataframe_shape=True, tbl_formatting="NOTHING"):
        return str(
            runs.group_by("of", "metric", maintain_order=True).agg(
                pl.col("exact").mean(),
                error_90=(pl.col("estimate") - pl.col("exact")).abs().quantile(0.9),
                radius=((pl.col("upper") - pl.col("lower")) / 2).median(),
                coverage=pl.col("exact").is_between("lower", "upper").mean(),
            )
        )


def main():
    parts = {part.__name__: part for part in (speed, memory, private)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int, help="rows, or people for `private`")
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--slices", action="store_true", help="also measure four slices privately")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PLB_HOME"] = folder
        parts[options.part](Path(folder), options)


if __name__ == "__main__":
    main()
