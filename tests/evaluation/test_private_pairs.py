"""Whether a private comparison is free or refused depends on its two files, never on which rows they share."""

import json
from pathlib import Path

import polars as pl
import pytest

import plb_engine as plb
from plb_engine.dataset import pairing
from plb_engine.errors import InputError, RunFailure

IN_A, IN_B = [i for i in range(200) if i != 7], list(range(100, 200))
DATASET = {
    "name": "scores",
    "source": "a.csv",
    "unit": "person",
    "budget": {"epsilon": 10, "delta": 1e-5},
    "columns": {"target": {"values": [0, 1]}},
}


def write(path, ids, prediction="0.4"):
    ids = pl.DataFrame({"sample_id": ids})
    rows = ids.with_columns(person="sample_id", other_id="sample_id", target=pl.col("sample_id") % 2)
    rows.with_columns(prediction=pl.lit(prediction) if isinstance(prediction, str) else prediction).write_csv(path)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scores.yaml").write_text(json.dumps(DATASET))
    write("a.csv", IN_A)
    write("b.csv", IN_B)


def spent_after(*tables, dataset="scores.yaml", **options):
    plb.compare(*(tables or ("a.csv", "b.csv")), dataset=dataset, epsilon=1, **options)
    return plb.Dataset.from_yaml(dataset).balance().epsilon_spent


@pytest.mark.parametrize(
    ("path", "ids"),
    [("b.csv", [*IN_B, 7]), ("b.csv", [*IN_B, 8]), ("a.csv", IN_A[1:])],
    ids=["an id that a lacks", "an id that a has", "an unpaired row of a"],
)
def test_any_change_to_either_file_is_charged(path, ids):
    assert [spent_after(), spent_after()] == [1, 1]
    write(path, ids)
    assert spent_after() == 2


def test_another_id_column_or_order_is_charged_even_if_it_makes_the_same_pairs():
    assert [spent_after(), spent_after(sample_id_column="other_id"), spent_after("b.csv", "a.csv")] == [1, 2, 3]


@pytest.mark.parametrize("probe", [7, 8])
def test_a_misread_file_is_refused_whether_or_not_its_rows_are_paired(probe):
    write("b.csv", [probe], "no number")
    with pytest.raises(InputError, match="not readable") as raised:
        spent_after()
    assert "b.csv" in raised.value.place


@pytest.mark.parametrize("probe", [8, 9])
def test_one_odd_cell_is_not_refused_for_being_the_only_one_paired(probe):
    write("a.csv", IN_A, pl.when(sample_id=8).then(pl.lit("no number")).otherwise(pl.lit("0.4")))
    write("b.csv", [probe])
    assert spent_after() == 1


def test_a_second_scope_is_refused_on_either_file_whatever_is_paired():
    spent_after()
    write("c.csv", [8])
    Path("other.yaml").write_text(json.dumps(DATASET | {"name": "other", "source": "c.csv"}))
    with pytest.raises(InputError, match="already have a budget"):
        spent_after("c.csv", "b.csv", dataset="other.yaml")


def test_a_file_that_changes_while_it_is_read_is_refused(monkeypatch):
    def rewriting(place):
        write("a.csv", IN_A[::-1])
        return reading(place)

    reading = pairing.reading
    monkeypatch.setattr(pairing, "reading", rewriting)
    with pytest.raises(RunFailure, match="changed while"):
        spent_after()
