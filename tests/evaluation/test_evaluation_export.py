import json
from pathlib import Path
from typing import get_args

import polars as pl
import pytest

from evaluation.prediction_tables import POLICY, evaluate, export_text, exported, found, private, table
from plb_engine.evaluation.comparing import compare
from plb_engine.evaluation.running import run_evaluation
from plb_engine.evaluation.tasks import ALL_METRICS, Task
from plb_engine.release.formats.evaluation_export import ByMetric, MetricName, TaskType
from plb_engine.release.gate import judge
from plb_engine.release.policy import Policy
from plb_engine.release.receipts import sealed

MARK = "zq9marker7xk2"
BY_SITE = {"input": {"slice_columns": ["site"]}, "release": POLICY | {"slices": {"site": ["a", "b", "c"]}}}


def test_the_files_keep_the_formats_names(tmp_path):
    outcome = evaluate(tmp_path, table("regression"), project="demo", release=POLICY)
    receipt = ["json", "md", "shareable.html", "shareable.json", "shareable.release-audit.json"]
    ends = ["audit.jsonl", "prediction_eval.json", "prediction_eval.md", "predictions_manifest.json"]
    names = {f"demo_{end}" for end in [*ends, *(f"predictions_receipt.{each}" for each in receipt)]} | {
        "study_report.html"
    }
    assert {file.name for file in (tmp_path / "reports").iterdir()} == {file.name for file in outcome.files} == names
    assert exported(outcome)["evaluation"]["metrics"] == found(outcome)["metrics"]
    assert exported(outcome)["privacy"]["mechanism"] == {"mode": "none", "formal_dp": False, "guarantee_level": "none"}


@pytest.mark.parametrize("mode", ["none", "metric_perturbation", "dp"])
def test_no_name_label_or_rare_key_reaches_an_export(tmp_path, mode):
    rows = table("classification", 2000).with_columns(
        pl.format(MARK + "{}", "sample_id").alias("sample_id"),
        pl.format(MARK + "{}", "target").alias(f"{MARK}_y"),
        pl.when(sample_id=0).then(pl.lit(MARK)).otherwise("site").alias("site"),
    )
    folder = tmp_path / MARK
    folder.mkdir()
    columns = {f"{MARK}_y": {"values": [MARK + "0", MARK + "1"]}, "site": {"values": ["a", "b", "c"]}}
    formal = private(folder, "classification", 20, name=MARK, unit=f"{MARK}_unit", columns=columns)
    outcome = evaluate(
        folder,
        rows.rename({"prediction": f"{MARK}_p", "person": f"{MARK}_unit"}),
        project=MARK,
        input={"target_column": f"{MARK}_y", "prediction_column": f"{MARK}_p", "split_column": "split"}
        | {"slice_columns": ["site"], "slices": {MARK: f"site = '{MARK}'"} if mode != "dp" else {MARK: "site = 'a'"}},
        privacy=formal if mode == "dp" else {"mode": mode},
        benchmark={"id": MARK, "version": MARK},
        report={"signing_secret": "hush-hush"},
        release=BY_SITE["release"],
    )
    assert MARK not in export_text(outcome)
    assert not any("hush-hush" in file.read_text() for file in outcome.files)


def planted(value):
    """Every way to put the marker in place of one value, or under one new key."""
    yield MARK
    if isinstance(value, dict):
        yield value | {MARK: 1}
        yield from (value | {key: each} for key, child in value.items() for each in planted(child))


def test_a_marker_in_any_field_of_a_receipt_is_dropped_or_blocks(tmp_path):
    uncertainty = {"enabled": True, "resamples": 100, "include_slices": True}
    receipt = evaluate(tmp_path, table("regression"), uncertainty=uncertainty, **BY_SITE).receipt
    policy = Policy("study", True, require_privacy_audit=False, slices={"site": ("a", "b", "c")})
    exports = [judge(sealed(receipt | {"shareable": each}), policy)[1] for each in planted(receipt["shareable"])]
    assert 50 < exports.count(None) < len(exports) - 50
    assert MARK not in json.dumps(exports)


@pytest.mark.parametrize(
    ("labels", "least", "is_shown"),
    [("abc", 5, True), ("ab", 5, False), ("abcd", 5, False), ("abc", 100, False)],
    ids=["whole", "unexpected", "missing", "small"],
)
def test_an_exact_partition_goes_whole_or_not_at_all(tmp_path, labels, least, is_shown):
    policy = POLICY | {"slices": {"site": list(labels)}, "min_cell_size": least}
    outcome = evaluate(tmp_path, table("regression"), input={"slice_columns": ["site", "split"]}, release=policy)
    slices = exported(outcome)["evaluation"]["slices"]
    assert {column: list(cells) for column, cells in slices.items()} == ({"site": list("abc")} if is_shown else {})


@pytest.mark.parametrize(
    ("metric", "positives", "rows_each", "is_shown"),
    [
        ("recall", 1, 1, False),
        ("recall", 25, 1, True),
        ("recall", 25, 2, False),
        ("f1", 3, 1, False),
        ("auroc", 100, 1, False),
        ("accuracy", 3, 1, True),
    ],
)
def test_an_exact_class_of_a_few_people_keeps_its_partition_back(tmp_path, metric, positives, rows_each, is_shown):
    rows = table("classification", 300).with_columns(site=pl.Series(["a"] * 200 + ["b"] * 100))
    is_positive = (pl.int_range(300) >= 300 - positives).cast(pl.Int64)
    rows = rows.with_columns(target=pl.when(site="b").then(is_positive).otherwise("target"))
    rows = rows.with_columns(person=pl.int_range(300) // rows_each)
    policy = POLICY | {"min_cell_size": 20, "slices": {"site": ["a", "b"]}}
    settings = {"input": {"slice_columns": ["site"], "unit_column": "person"}, "evaluation": {"metrics": [metric]}}
    assert bool(exported(evaluate(tmp_path, rows, release=policy, **settings))["evaluation"]["slices"]) == is_shown
    files = {"report": tmp_path / "c.md", "json_report": tmp_path / "c.json", "release_policy": policy | {"id": "c"}}
    compared = compare(rows, rows, metric=metric, unit="person", slice_columns=["site"], resamples=100, **files)
    assert bool(exported(compared)["slices"]) == is_shown


def test_thresholds_count_people_where_they_are_known(tmp_path):
    outcome = evaluate(tmp_path, table("regression", people=10), input={"unit_column": "person"}, release=POLICY)
    assert outcome.decision.reason == "insufficient_counts"


def test_perturbed_metrics_leave_alone_and_never_with_a_seed(tmp_path):
    rows, noise = table("regression"), {"mode": "metric_perturbation"}
    outcome = evaluate(tmp_path, rows, privacy=noise, uncertainty={"enabled": True}, **BY_SITE)
    shared = exported(outcome)["evaluation"]
    assert (shared["slices"], shared["uncertainty"]) == ({}, {"status": "withheld_metric_basis_mismatch"})
    assert not any(repr(value) in export_text(outcome) for value in outcome.receipt["local"]["exact_metrics"].values())
    assert "no privacy guarantee" in outcome.summary
    second_draw = evaluate(tmp_path, rows, privacy=noise, **BY_SITE)
    assert second_draw.decision.reason == "changed_repeated_release_requires_review"
    seeded = evaluate(tmp_path, rows, privacy=noise | {"seed": 13}, release=POLICY)
    assert (seeded.decision.reason, export_text(seeded)) == ("seeded_result_not_exportable", None)


@pytest.mark.parametrize(("name", "exit_code"), [("exact", 0), ("private", 0), ("blocked", 1)])
def test_the_examples_run(tmp_path, name, exit_code):
    outcome = run_evaluation(Path(__file__).parents[2] / "data" / "evaluation" / f"{name}.yaml", out=tmp_path)
    assert outcome.decision.exit_code == exit_code
    assert (export_text(outcome) is None) == bool(exit_code)


def test_every_task_and_metric_has_its_place_in_the_export():
    assert ALL_METRICS == get_args(MetricName) == ByMetric.__struct_fields__
    assert set(Task) == set(get_args(TaskType))
