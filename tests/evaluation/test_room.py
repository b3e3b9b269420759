import re

import polars as pl
import pytest

from evaluation.prediction_tables import evaluate, found, private, table
from plb_engine.api import Dataset
from plb_engine.errors import InputError
from plb_engine.evaluation import slice_expressions
from plb_engine.evaluation.comparing import compare

GROWN = "replace(lpad(CAST(sample_id AS VARCHAR), 900, 'x'), 'x', 'yyyyyyyyyy')"


def megabytes_asked(run):
    with pytest.raises(InputError, match="--memory allows 300MB") as refusal:
        run()
    return int(re.search(r"about ([\d,]+)MB", str(refusal.value))[1].replace(",", ""))


def test_what_cannot_fit_is_refused_first_and_long_cells_count(tmp_path):
    ids = pl.int_range(1_000_000, eager=True)
    rows = pl.DataFrame({"sample_id": ids, "person": ids, "target": 1.5, "prediction": 2.5, "note": "n" * 200})
    path = tmp_path / "rows.parquet"
    rows.write_parquet(path)

    def exact(given=(), **sections):
        given = {"path": str(path), **dict(given)}
        return megabytes_asked(lambda: evaluate(tmp_path, None, {"memory": "300MB"}, input=given, **sections))

    def paired(**columns):
        private(tmp_path, "regression", 1, columns={"target": {"type": "float"}, **columns})
        files = {"report": tmp_path / "r.md", "json_report": tmp_path / "r.json", "dataset": tmp_path / "dataset.yaml"}
        return megabytes_asked(lambda: compare(path, path, epsilon=1, memory="300MB", **files))

    assert exact() + 50 < exact(evaluation={"metrics": ["spearman"]})
    assert exact() + 200 < exact({"slices": {"long": "length(note) > 9"}})
    assert paired() + 200 < paired(note={"type": "text"})
    assert Dataset.from_yaml(tmp_path / "dataset.yaml").balance().epsilon_spent == 0


def test_an_exact_slice_makes_long_text_a_few_rows_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(slice_expressions, "_BYTES_A_BATCH", 1_000_000)
    rows = table("regression", 1100)
    slices = found(evaluate(tmp_path, rows, input={"slices": {"size": f"length({GROWN})"}}))["slices"]["size"]
    assert {label: cell["n"] for label, cell in slices.items()} == {"8964": 100, "8973": 900, "8982": 90, "8991": 10}


@pytest.mark.parametrize("is_private", [False, True])
def test_a_slice_has_sql_s_limit_on_text(tmp_path, is_private):
    twice = "replace(lpad(CAST(age AS VARCHAR), 900, 'x'), 'x', 'yyyyyyyyyyyyyyyyyyyy')"
    privacy = private(tmp_path, "regression", 1e6) if is_private else {}
    outcome = evaluate(tmp_path, table("regression"), input={"slices": {"cut": f"{twice} IS NULL"}}, privacy=privacy)
    assert found(outcome)["slices"]["cut"]["true"]["n"] == 300
    assert any("leaves out any unit" in note for note in outcome.receipt["local"]["notes"]) == is_private
