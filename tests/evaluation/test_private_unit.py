"""Only the dataset file says who is protected: no evaluation or comparison can alter the unit or the period."""

import json

import polars as pl
import pytest

import plb_engine as plb
from evaluation.prediction_tables import evaluate
from plb_engine.errors import InputError

ROWS = pl.DataFrame({"sample_id": range(60)}).with_columns(
    person=pl.col("sample_id") // 3,
    day=pl.date(2026, 1 + pl.col("sample_id") % 2, 1 + pl.col("sample_id") % 20),
    target=pl.col("sample_id") % 2,
    prediction=0.4,
    _unit=pl.col("sample_id") / 100,
)
DATASET = {
    "name": "scores",
    "source": "a.csv",
    "unit": {"column": "person", "per": "p"},
    "budget": {"epsilon": 10, "delta": 1e-5},
    "columns": {"day": {"type": "date", "bounds": ["2026-01-01", "2026-02-28"]}, "target": {"values": [0, 1]}},
    "slices": {"p": "Start", "start": "date_trunc('month', day)", "late": "day > DATE '2026-02-01'"},
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scores.yaml").write_text(json.dumps(DATASET))
    ROWS.write_csv("a.csv")
    ROWS.write_csv("b.csv")


def compare(**options):
    return plb.compare("a.csv", "b.csv", dataset="scores.yaml", epsilon=1, **options)


@pytest.mark.parametrize("name", ["p", "P", "start", "START", "Day", "person", "Person"])
def test_a_slice_cannot_take_a_name_that_the_unit_uses(tmp_path, name):
    privacy = {"mode": "dp", "dataset": "scores.yaml", "epsilon": 1}
    with pytest.raises(InputError, match="`unit` uses"):
        compare(slices={name: "day"})
    with pytest.raises(InputError, match="`unit` uses"):
        evaluate(tmp_path, ROWS, privacy=privacy, input={"slices": {name: "day"}})
    assert not plb.Ledger.default().exists


@pytest.mark.parametrize("name", ["person", "PERSON", "__unit"])
def test_predictions_cannot_stand_in_for_the_unit(name):
    with pytest.raises(InputError, match=r"`unit` uses|reserved"):
        compare(prediction_columns=[name])


def test_other_slices_leave_the_scope_bound_to_the_dataset_s_periods():
    compare(slices={"late": "day > DATE '2026-01-10'"}, slice_columns=["p"])
    assert plb.Dataset.from_yaml("scores.yaml").query("SELECT COUNT(*) FROM scores", 1).table.height == 1
