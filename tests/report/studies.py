"""Runs whose pages are hard to lay out."""

import json

import polars as pl

from jobs.project import POLICY
from plb_engine.evaluation.comparing import compare
from plb_engine.evaluation.running import run_evaluation

SITES = ["north", "south", "west", "Llanfairpwllgwyngyllgogerychwyrndrobwllllantysiliogogogoch", "東京都千代田区霞が関"]


def many_tables(shop):
    """Nine tables: among them a long one of five series, a wide one of long numbers, and one of nothing but noise."""
    row = pl.int_range(6000, eager=True)
    shop.write_rows(pl.DataFrame({"site": SITES * 1200, "week": row // 5 % 30, "amount": row * 1e5, "refund": row * 0}))
    columns = {"site": {"values": SITES}, "week": {"type": "int", "bounds": [0, 29]}}
    columns |= {"amount": {"type": "float", "bounds": [0, 6e8]}, "refund": {"type": "float", "bounds": [0, 1e9]}}
    shop.write_dataset(columns=columns, unit="row")
    queries = {
        f"from {week}": f"SELECT site, COUNT(*) AS n FROM shop WHERE week >= {week} GROUP BY 1" for week in range(6)
    }
    queries |= {
        "noisy": "SELECT site, SUM(refund) AS back FROM shop GROUP BY site",
        "wide": "SELECT site, COUNT(*) AS n, SUM(amount) AS total, AVG(amount) AS mean FROM shop GROUP BY site",
        "long": "SELECT week, site, COUNT(*) AS n FROM shop GROUP BY ALL",
    }
    shop.write_job(queries=queries, budget={"epsilon": 9}, release=POLICY | {"include_input_schema": True})
    shop.run()


def predictions(path, skill):
    """The model is sure only of its training rows."""
    row = pl.int_range(400, eager=True)
    target, is_member = row % 2, row // 2 % 2
    pl.DataFrame(
        {
            "sample_id": row,
            "target": target,
            "prediction": 0.45 + row % 7 / 70 + skill * (target - 0.5) * (0.1 + 0.7 * is_member),
            "split": is_member.replace_strict({0: "test", 1: "train"}),
            "ward": pl.Series(["east", "west"] * 200).sort(),
            "marker_group": ["marker_a"] * 100 + ["marker_b"] * 300,
        }
    ).write_csv(path)
    return path


def failed_audit(folder):
    source = {"path": str(predictions(folder / "scores.csv", 1)), "split_column": "split", "slice_columns": ["ward"]}
    source |= {"target_column": "target", "prediction_column": "prediction"}
    config = {"task": "predictions", "project": "study", "input": source, "release": POLICY}
    (folder / "study.yaml").write_text(json.dumps(config | {"privacy": {"risk_policy": {"max_attack_auc": 0.6}}}))
    run_evaluation(folder / "study.yaml")
    return folder / "reports/study_report.html"


def comparison(folder):
    """The local page and the shareable one."""
    (folder / "policy.yaml").write_text(json.dumps(POLICY | {"id": "pair", "slices": {"ward": ["east", "west"]}}))
    compare(
        predictions(folder / "marker_new.csv", 1),
        predictions(folder / "marker_old.csv", 0),
        slice_columns=["ward", "marker_group"],
        resamples=100,
        permutations=0,
        release_policy=folder / "policy.yaml",
        report=folder / "pair.md",
        json_report=folder / "pair.json",
    )
    return folder / "pair_report.html", folder / "pair.shareable.html"
