"""Rows that are units are totalled as they are read, if the job knows what it will ask; and memory is checked first."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from plb_engine import Dataset, EngineBug, InputError, compare, run_evaluation
from plb_engine.accounting.spend import Norm
from plb_engine.execution import health, measures
from plb_engine.execution.buckets import Buckets
from plb_engine.execution.loading import load
from plb_engine.execution.scanning import Reading
from plb_engine.execution.streaming import Streamed
from plb_engine.runs.options import no_progress
from plb_engine.runs.source_state import SourceState
from scale.visits import COUNT, FIXED, ON_ONE_TABLE, charges, dataset, plan_of, totals_of, use_small_pieces


def reading_of(plan):
    return plan.reading(SourceState(plan.spec).sources)


@pytest.mark.parametrize("rows", [6000, 1, 0])
def test_a_stream_gives_the_totals_of_kept_rows_and_keeps_none(tables, monkeypatch, spill_base, rows):
    plan = plan_of(dataset({"visits": tables["visits"].head(rows)}, "row"), FIXED)
    with monkeypatch.context() as patch:
        patch.setattr(Reading, "streamed", lambda *_: None)
        expected = totals_of(plan)
    use_small_pieces(monkeypatch, rows=700)
    monkeypatch.delattr(Buckets, "add")
    assert totals_of(plan) == expected


@pytest.mark.parametrize("norm", Norm)
def test_patterns_of_flags_stand_for_their_rows(files, norm):
    wanted = reading_of(plan_of(dataset(files, "row"), FIXED))
    flags = wanted.foreseen.flags["visits"]
    with load(wanted, no_progress) as streamed, load(replace(wanted, foreseen=None), no_progress) as kept:
        assert isinstance(streamed, Streamed)
        for asked in (flags, flags[::-2], flags[1:2]):
            for task, *rest in ((health.count_flagged_people, norm), (health.total_flag_shares,)):
                totals = [data.total(task, "visits", asked, *rest) for data in (streamed, kept)]
                np.testing.assert_array_equal(*totals)
                assert totals[0].any()


def test_a_stream_answers_nothing_else(files):
    wanted = reading_of(plan_of(dataset(files, "row"), {"count": COUNT}))
    (measure,) = wanted.foreseen.measures
    with load(wanted, no_progress) as data:
        for call in (
            (measures.count_units, measure.rows),
            (measures.total_limited, replace(measure, groups=(measures.Group(pl.lit(True)),)), {}),
            (health.total_flag_shares, "visits", [pl.col("amount") > 1]),
        ):
            with pytest.raises(EngineBug):
                data.total(*call)


@pytest.mark.parametrize("name", ["keys", "median", "unbounded"])
def test_rows_are_kept_for_a_step_that_noise_decides(files, name):
    assert reading_of(plan_of(dataset(files, "row"), {**FIXED, name: ON_ONE_TABLE[name]})).foreseen is None


def test_people_who_are_said_to_have_one_row_are_still_bounded():
    rows = pl.DataFrame({"person": [1] * 500 + [2], "x": 1})
    columns = {"x": {"type": "int", "bounds": [0, 1]}}
    data = Dataset(
        rows, name="t", unit="person", contribution={"max_rows": 1}, budget={"epsilon": 1e9}, columns=columns
    )
    assert data.query("SELECT SUM(x) FROM t", 1e6).table.item(0, 0) == 2


def test_cells_that_cannot_fit_are_refused_with_their_size():
    columns = {name: {"type": "int", "bounds": [1, 2999]} for name in "ab"}
    data = Dataset(pl.DataFrame({"a": [1], "b": [1]}), name="t", unit="row", budget={"epsilon": 9}, columns=columns)
    with pytest.raises(InputError, match=r"needs about 2,\d\d0MB, and --memory allows 500MB"):
        data.query("SELECT a, b, COUNT(*) FROM t GROUP BY ALL", 1, memory="500MB")
    assert charges(data) == 0


def test_predictions_that_cannot_fit_are_refused_with_their_size(tmp_path):
    path = tmp_path / "scores.parquet"
    pl.select(sample_id=pl.int_range(2_000_000), target=1, prediction=0.5).write_parquet(path)
    config = {
        "task": "predictions",
        "input": {"path": str(path), "target_column": "target", "prediction_column": "prediction"},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"needs about [4-9]\d0MB"):
        run_evaluation(tmp_path / "config.yaml", memory="350MB")
    with pytest.raises(InputError, match=r"needs about [5-9]\d0MB"):
        compare(path, path, report=tmp_path / "a.md", json_report=tmp_path / "a.json", memory="500MB")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT COUNT(*) FROM (SELECT person, MAX(n) FROM t JOIN many ON n < x GROUP BY person)",
        "SELECT COUNT(DISTINCT person) FROM t GROUP BY CUBE(x > 1, x > 2, x > 3, x > 4, x > 5, x > 6)",
    ],
)
def test_partitions_shrink_where_rows_multiply(sql):
    many = {"source": pl.DataFrame({"n": range(64)}), "public": True, "columns": {"n": {"type": "int"}}}
    rows, columns = pl.DataFrame({"person": [1], "x": [1]}), {"x": {"type": "int"}}
    data = Dataset(rows, name="t", unit="person", budget={"epsilon": 9}, columns=columns, tables={"many": many})
    plain, grown = (
        reading_of(plan_of(data, {"q": each})).sizes(400 * 10**6, 2) for each in ("SELECT COUNT(x) FROM t", sql)
    )
    assert grown.partition_rows * 64 <= plain.partition_rows * 1.1
    assert grown.shard_rows > plain.shard_rows * 0.9
