"""Generated prediction tables, scikit-learn's answers for them, and configs that evaluate them."""

import json
import math
import warnings

import numpy as np
import polars as pl
from scipy.stats import spearmanr
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from plb_engine.evaluation.running import run_evaluation

POLICY = {"schema_version": "release-policy/v1", "id": "study", "enabled": True, "require_privacy_audit": False}
CLASSES = ["cat", "dog", "owl"]
MULTICLASS = {"prediction_column": None, "prediction_columns": ["p0", "p1", "p2"], "class_labels": CLASSES}
TARGETS = {
    "classification": {"values": [0, 1]},
    "regression": {"type": "float", "bounds": [0, 100]},
    "multiclass": {"values": CLASSES},
}


def table(task, rows=300, *, seed=0, digits=12, people=None):
    random = np.random.default_rng(seed)
    if task == "regression":
        target = random.normal(50, 12, rows).clip(0, 100).round(digits)
        own = {"target": target, "prediction": (target + random.normal(1, 6, rows)).round(digits)}
    elif task == "classification":
        target = (random.random(rows) < 0.3).astype(int)
        own = {"target": target, "prediction": (1 / (1 + np.exp(1 - random.normal(1.4 * target, 1)))).round(digits)}
    else:
        target = random.integers(3, size=rows)
        odds = np.ceil(np.exp(random.normal(np.eye(3)[target], 1)) * 10.0**digits)
        own = {"target": np.array(CLASSES)[target], **{f"p{i}": odds[:, i] / odds.sum(axis=1) for i in range(3)}}
    return pl.DataFrame(
        {
            "sample_id": np.arange(rows),
            "person": random.integers(people, size=rows) if people else np.arange(rows),
            "site": random.choice(["a", "b", "c"], rows),
            "age": random.integers(18, 90, rows),
            "split": random.choice(["train", "test"], rows),
            **own,
        }
    )


def reference(task, rows):
    target = rows["target"].to_numpy()
    with warnings.catch_warnings(action="ignore"):
        if task == "regression":
            guess = rows["prediction"].to_numpy()
            return {
                "mae": sk.mean_absolute_error(target, guess),
                "rmse": sk.root_mean_squared_error(target, guess),
                "r2": sk.r2_score(target, guess),
                "spearman": spearmanr(target, guess).statistic,
            }
        if task == "classification":
            score = rows["prediction"].to_numpy()
            return {
                "accuracy": sk.accuracy_score(target, score >= 0.5),
                "f1": sk.f1_score(target, score >= 0.5, zero_division=0),
                "auroc": sk.roc_auc_score(target, score),
                "log_loss": sk.log_loss(target, score, labels=[0, 1]),
                "precision": sk.precision_score(target, score >= 0.5, zero_division=np.nan),
                "recall": sk.recall_score(target, score >= 0.5, zero_division=np.nan),
                "false_positive_rate": 1 - sk.recall_score(1 - target, score < 0.5, zero_division=np.nan),
                "selection_rate": np.mean(score >= 0.5),
                "brier": sk.brier_score_loss(target, score, labels=[0, 1]),
                "calibration_error": calibration_error(target, score),
            }
        scores = rows.select("p0", "p1", "p2").to_numpy()
        guess, has_all = np.array(CLASSES)[scores.argmax(axis=1)], set(target) == set(CLASSES)
        return {
            "accuracy": sk.accuracy_score(target, guess),
            "macro_f1": sk.f1_score(target, guess, labels=CLASSES, average="macro", zero_division=0),
            "weighted_f1": sk.f1_score(target, guess, labels=CLASSES, average="weighted", zero_division=0),
            "log_loss": sk.log_loss(target, scores, labels=CLASSES),
            "macro_auroc_ovr": sk.roc_auc_score(target, scores, multi_class="ovr") if has_all else math.nan,
            "macro_precision": sk.precision_score(target, guess, labels=CLASSES, average="macro", zero_division=0),
            "macro_recall": sk.recall_score(target, guess, labels=CLASSES, average="macro", zero_division=0),
            "calibration_error": calibration_error(target == guess, scores.max(axis=1)),
        }


def calibration_error(came_true, score):
    observed, forecast = calibration_curve(came_true, score, n_bins=10, pos_label=1)
    sizes = np.unique(np.digitize(score, np.linspace(0, 1, 11)[1:-1], right=True), return_counts=True)[1]
    return np.average(np.abs(observed - forecast), weights=sizes)


def as_json(metrics):
    return {name: None if math.isnan(value) else float(value) for name, value in metrics.items()}


def write_config(folder, rows, **sections):
    """`rows` is a frame, or the text of a CSV file."""
    folder.mkdir(exist_ok=True)
    if rows is not None:
        (folder / "rows.csv").write_text(rows if isinstance(rows, str) else rows.write_csv())
    columns = MULTICLASS if "p0" in getattr(rows, "columns", ()) else {"prediction_column": "prediction"}
    given = {"path": "rows.csv", "target_column": "target", **columns, **sections.pop("input", {})}
    (folder / "study.yaml").write_text(json.dumps({"task": "predictions", "input": given, **sections}))
    return folder / "study.yaml"


def evaluate(folder, rows, options=None, **sections):
    return run_evaluation(write_config(folder, rows, **sections), **options or {})


def private(folder, task, epsilon, **settings):
    """Write a dataset file, and return the `privacy` section that uses it."""
    columns = {"target": TARGETS[task], "site": {"values": ["a", "b", "c"]}, "age": {"type": "int", "bounds": [18, 90]}}
    dataset = {"name": "scores", "source": "rows.csv", "unit": "person", "columns": columns}
    (folder / "dataset.yaml").write_text(json.dumps(dataset | {"budget": {"epsilon": 1e9, "delta": 0.5}} | settings))
    return {"mode": "dp", "dataset": "dataset.yaml", "epsilon": epsilon, "delta": 1e-6}


def found(outcome):
    return outcome.receipt["shareable"]["evaluation"]


def attack(outcome):
    return outcome.receipt["shareable"]["privacy"]["audits"]["membership_inference"]


def export_text(outcome):
    exports = [file for file in outcome.files if file.name.endswith(".shareable.json")]
    return exports[0].read_text() if exports else None


def exported(outcome):
    return json.loads(export_text(outcome))["shareable"]
