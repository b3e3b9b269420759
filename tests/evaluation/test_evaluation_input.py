import json

import polars as pl
import pytest

from evaluation.prediction_tables import MULTICLASS, evaluate, found, table
from plb_engine.errors import InputError

HEADER = "sample_id,target,prediction,split\n"
GOOD = HEADER + "a,0,0.25,train\nb,1,0.75,test\nc,1,0.2,test\n"


@pytest.mark.parametrize(
    ("row", "given", "message"),
    [
        ("a,1,0.5,test", {}, "`sample_id` has a duplicate sample id in data row 4"),
        (" ,1,0.5,test", {}, "blank sample id"),
        ("d,1,1.0001,test", {}, r"`prediction` has a probability outside \[0, 1\]"),
        ("d,1,SECRET,test", {}, "`prediction` has text that is no number"),
        ("d,1,0.5,SECRET", {"split_column": "split"}, "`split` has an unknown split value"),
        ("d,SECRET,0.5,test", {"class_labels": [0, 1]}, "label outside `class_labels`"),
        ("d,SECRET,0.5,test", {}, "over two labels"),
        ("d,2.5,inf,test", {}, "not finite"),
        ("", {"target_column": "targte"}, "Did you mean `target`"),
        ("", {"prediction_column": "Target"}, "two roles"),
        ("", {"sample_id_column": "id", "require_sample_id": True}, "no column `id`"),
        ("", {"slices": {"x": "SUM(target)"}}, "slice x"),
        ("", {"slice_colums": ["split"]}, "Did you mean `slice_columns`"),
    ],
)
def test_bad_input_is_refused_by_name_and_quotes_no_cell(tmp_path, row, given, message):
    with pytest.raises(InputError, match=message) as refusal:
        evaluate(tmp_path, GOOD + row, input=given)
    assert "SECRET" not in str(refusal.value)
    assert not (tmp_path / "reports").exists()


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"privacy": {"mode": "dp", "epsilon": 8, "sensitivity": 1}}, "`dataset`.*metric_perturbation"),
        ({"privacy": {"mode": "dp", "epsilon": 8, "seed": 13}}, "`dataset`.*metric_perturbation"),
        ({"privacy": {"dataset": "dataset.yaml", "epsilon": 1}}, "mode: dp"),
        ({"privacy": {"mode": "metric_perturbation", "epsilon": 0}}, "above 0"),
        ({"privacy": {"risk_policy": {"max_attack_auc": 1.5}}}, "from 0 to 1"),
        ({"privacy": {"risk_policy": {"require_attack": "yes"}}}, "true or false"),
        ({"privacy": {"risk_policy": {"max_auc": 0.6}}}, "unknown key"),
        ({"privacy": {"attack": "shadow"}}, "no attack"),
        ({"uncertainty": {"resamples": 99}}, "at least 100"),
        ({"evaluation": {"metrics": ["rmse"]}}, "not a metric of a classification"),
        ({"report": {"json": "rows.csv"}}, "overwrite an input"),
        ({"audit": {"path": "study.yaml"}}, "overwrite an input"),
        ({"report": {"json": "same", "markdown": "same"}}, "Two outputs"),
    ],
)
def test_bad_configs_are_refused(tmp_path, sections, message):
    with pytest.raises(InputError, match=message):
        evaluate(tmp_path, GOOD, **sections)
    assert (tmp_path / "rows.csv").read_text() == GOOD


def test_the_summary_names_the_positive_class(tmp_path):
    assert "probability of control" in evaluate(tmp_path, "target,prediction\ncase,0.9\ncontrol,0.2\n").summary


def test_multiclass_rows_must_sum_to_one(tmp_path):
    with pytest.raises(InputError, match="do not sum to 1"):
        evaluate(tmp_path, table("multiclass").with_columns(pl.col("p0") / 2), input=MULTICLASS)


@pytest.mark.parametrize(
    "text",
    [
        "Scores\n\nSample ID;Target;Prediction\na;0;0,25\nb;1;0,75\n;;\nc;1;0,2\n",
        "target,prediction\nFALSE,.25\nTrue,7.5e-1\ntrue, 0.2\n",
        "target,prediction\n0.0,0.25\n1.0,0.75\n1,0.2\n",
        "target,prediction\nNo,0.25\nyes,0.75\nYES ,0.2\n",
    ],
)
def test_other_spellings_give_the_same_metrics(tmp_path, text):
    outcome = evaluate(tmp_path, text)
    assert found(outcome)["metrics"] == pytest.approx({"accuracy": 2 / 3, "f1": 2 / 3, "auroc": 0.5})
    assert not outcome.warnings


def test_incomplete_rows_are_counted_and_warned_of(tmp_path):
    outcome = evaluate(tmp_path, GOOD + "d,,0.5,test\ne,1,NA,test\nf,0,0.1,\n", input={"slice_columns": ["split"]})
    assert found(outcome)["sample_counts"] == {"n_samples": 4, "n_dropped": 2}
    assert found(outcome)["slices"]["split"]["<NA>"]["n"] == 1
    assert "2 rows" in outcome.warnings[0]


def test_the_second_label_is_positive(tmp_path):
    outcome = evaluate(tmp_path, HEADER + "a,0,0.9,in\nb,1,0.1,in\n", input={"class_labels": [1, 0]})
    assert found(outcome)["metrics"]["auroc"] == 1


@pytest.mark.parametrize("declared", [{"values": [0, 1]}, {"values": [False, True]}, {"type": "int", "bounds": [0, 1]}])
def test_exact_and_private_evaluation_read_a_table_alike(tmp_path, declared):
    rows = "target;prediction;site\n" + "true;0,9;north\n0;0,1;North\n1;0.2;north\nFALSE;0,25;south\n" * 250
    columns = {"target": declared, "site": {"values": ["north", "south"]}}
    settings = {"name": "t", "source": "rows.csv", "unit": "row", "budget": {"epsilon": 1e7}, "columns": columns}
    (tmp_path / "d.yaml").write_text(json.dumps(settings))
    for privacy in ({"mode": "none"}, {"mode": "dp", "dataset": "d.yaml", "epsilon": 1e6}):
        sections = {"input": {"slice_columns": ["site"]}, "evaluation": {"metrics": ["accuracy"]}, "privacy": privacy}
        sites = found(evaluate(tmp_path, rows, **sections))["slices"]["site"]
        accuracies = {site: sites[site]["metrics"]["accuracy"] for site in ("north", "south")}
        assert accuracies == pytest.approx({"north": 2 / 3, "south": 1}, abs=0.01)
        with pytest.raises(InputError, match="decimal"):
            evaluate(tmp_path, rows + "1;1,000;north\n", **sections)
