"""Model evaluation: the bootstrap's speed, the memory of a large run, and the error and coverage of private metrics.

python bench/evaluation.py speed | memory | private | gaps [--rows N] [--runs N]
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
METRICS = {"classification": ["accuracy", "auroc", "precision", "recall", "false_positive_rate", "calibration_error"]}
TARGETS = {
    "classification": {"values": [0, 1]},
    "regression": {"type": "float", "bounds": [0, 100]},
    "multiclass": {"values": [0, 1, 2]},
}


def predictions(task, person, skill=1.0, seed=0):
    random, rows = np.random.default_rng(seed), len(person)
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
    print("| Task | Loop, seconds | `plb run` | Library call |\n|---|---|---|---|")
    for task in options.tasks:
        predictions(task, np.arange(options.rows or 10**6)).write_parquet(folder / "rows.parquet")
        path = config(folder, task, "rows.parquet", uncertainty={"enabled": True})
        whole, started = run_command(path).seconds, time.perf_counter()
        run_evaluation(path)
        call, loop = time.perf_counter() - started, loop_seconds(task, folder / "rows.parquet")
        print(
            f"| {task} | {loop:.0f} | {whole:.1f} ({loop / whole:.0f}x) | {call:.1f} ({loop / call:.0f}x) |", flush=True
        )


def run_command(path):
    return measure(
        [str(Path(sys.executable).with_name("plb")), "run", str(path)], path.parent, path.parent / "log", 600
    )


def memory(folder, options):
    print("| Task | Peak GB | Seconds |\n|---|---|---|")
    for task in options.tasks:
        predictions(task, np.arange(options.rows or 10**7)).write_csv(folder / "rows.csv", float_precision=6)
        given, uncertainty = {"slice_columns": ["site"]}, {"enabled": True, "resamples": 100}
        usage = run_command(config(folder, task, "rows.csv", given, uncertainty=uncertainty))
        print(f"| {task} | {usage.peak_bytes / 1e9:.2f} | {usage.seconds:.0f} |", flush=True)


def private(folder, options):
    """People with one row each, and people with many, on whom the model does worse the more rows they have."""
    people = options.rows or 50_000
    counts = np.ceil(np.random.default_rng(1).lognormal(0.7, 1, people)).astype(int)
    print(
        "| Rows a person | Metric | Exact | Error | Radius | Held | Radius in slices | Held in slices |\n"
        + "|---" * 8
        + "|"
    )
    for task in options.tasks:
        for name, rows_each in (("one", np.ones(people, int)), ("many", counts)):
            person = np.repeat(np.arange(people), rows_each)
            predictions(task, person, rows_each[person] ** -0.1).write_parquet(folder / "rows.parquet")
            for metric, *figures in private_errors(folder, task, options).rows():
                shown = "{:.4f} | {:.4f} | {:.4f} | {:.0%} | {:.4f} | {:.0%}".format(*figures)
                print(f"| {name} | {metric} | {shown} |", flush=True)


def private_mode(folder, task):
    columns = {"target": TARGETS[task], "site": {"values": [0, 1, 2, 3]}}
    dataset = {"name": "bench", "source": "rows.parquet", "unit": "person", "columns": columns}
    (folder / "dataset.yaml").write_text(json.dumps(dataset | {"budget": {"epsilon": 1e5, "delta": 0.1}}))
    return {"mode": "dp", "dataset": "dataset.yaml", "epsilon": 1, "delta": 1e-6}


def by_site(folder, task, **sections):
    path = config(folder, task, "rows.parquet", {"slice_columns": ["site"]}, **sections)
    return run_evaluation(path, fresh=True).receipt["shareable"]["evaluation"]


def private_errors(folder, task, options):
    def cells(**sections):
        whole = by_site(folder, task, evaluation={"metrics": METRICS.get(task)}, **sections)
        return [(True, whole), *((False, cell) for cell in whole["slices"]["site"].values())]

    exact, mode = cells(), private_mode(folder, task)
    runs = pl.DataFrame(
        {"is_whole": is_whole, "metric": metric, "exact": truth["metrics"][metric], **interval}
        for _ in range(options.runs)
        for (is_whole, truth), (_, cell) in zip(exact, cells(privacy=mode), strict=False)
        for metric, interval in cell["uncertainty"]["metrics"].items()
    )
    radius, held = (pl.col("upper") - pl.col("lower")) / 2, pl.col("exact").is_between("lower", "upper")
    whole = pl.col("is_whole")
    return runs.group_by("metric", maintain_order=True).agg(
        pl.col("exact").first(),
        error=(pl.col("estimate") - pl.col("exact")).abs().filter(whole).quantile(0.9),
        radius=radius.filter(whole).median(),
        held=held.filter(whole).mean(),
        slice_radius=radius.filter(~whole).median(),
        slice_held=held.filter(~whole).mean(),
    )


def gaps(folder, options):
    """Sites are drawn by lot, so every true gap is zero."""
    names = ("selection_rate", "recall", "precision", "equalized_odds", "auroc", "calibration_error")
    print(f"| Mode | People | {' | '.join(names)} |\n" + "|---" * (len(names) + 2) + "|")
    exact, noisy = {"uncertainty": {"resamples": 200}}, {"privacy": private_mode(folder, "classification")}
    asked = {"gaps": True, "metrics": [*METRICS["classification"], "selection_rate"]}
    for mode, people, sections in (("exact", 600, exact), ("exact", 5000, exact), ("private", 20_000, noisy)):
        shown = []
        for seed in range(options.runs):
            predictions("classification", np.arange(people), seed=seed).write_parquet(folder / "rows.parquet")
            found = by_site(folder, "classification", evaluation=asked, **sections)["gaps"]["site"]
            shown.append([name in found and found[name]["lower"] > 0 for name in names])
        print(f"| {mode} | {people:,} | {' | '.join(f'{each:.0%}' for each in np.mean(shown, axis=0))} |", flush=True)


def main():
    parts = {part.__name__: part for part in (speed, memory, private, gaps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int, help="rows, or people for `private`")
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PLB_HOME"] = folder
        parts[options.part](Path(folder), options)


if __name__ == "__main__":
    main()
